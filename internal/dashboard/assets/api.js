// The client for the HTTP API of the node that the page shows.

export class Node extends EventTarget {
  // base is relative, so that the page also works under a proxy's path.
  constructor(base = '') {
    super();
    this.base = base;
  }

  get token() { return sessionStorage.getItem('token') ?? ''; }
  set token(token) { sessionStorage.setItem('token', token); }

  switchTo(base) {
    this.base = base;
    this.dispatchEvent(new Event('switch'));
  }

  async request(route, params, options) {
    const headers = this.token ? { Authorization: 'Bearer ' + this.token } : {};
    let response;
    try {
      response = await fetch(this.base + route + queryOf(params), { ...options, headers, cache: 'no-store' });
    } catch (cause) {
      throw new Error('The node does not answer.', { cause });
    }
    if (response.ok) return response;
    if (response.status === 401) this.dispatchEvent(new Event('unauthorized'));
    const body = await response.json().catch(() => ({}));
    throw Object.assign(new Error(body.error ?? `The answer has status ${response.status}.`), { status: response.status });
  }

  async get(route, params, signal) {
    return (await this.request(route, params, { signal })).json();
  }

  // read is get with stale=true. Such a read needs no commit, and works on a node that is cut off.
  read(route, params, signal) {
    return this.get(route, { ...params, stale: true }, signal);
  }
}

export const node = new Node();

// queryOf avoids URLSearchParams, which writes a space as +. The API would take that for a mistyped wildcard.
function queryOf(params) {
  const pairs = Object.entries(params).filter(([, value]) => value !== '' && value !== undefined);
  return pairs.length ? '?' + pairs.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join('&') : '';
}
