// The frame: which view is shown, the line about the node, and signing in.
import { node } from './api.js';
import { badge, el, show } from './dom.js';
import { clusterView } from './cluster.js';
import { groupsView } from './groups.js';
import { liveView } from './live.js';
import { sample } from './metrics.js';
import { poll } from './poll.js';
import { sessionsView } from './sessions.js';
import { topicsView } from './topics.js';

// A view is given a signal that ends with it. It returns its element and, if it has items, how to open one.
const views = new Map([
  ['cluster', clusterView], ['topics', topicsView], ['sessions', sessionsView], ['groups', groupsView], ['live', liveView],
]);

const main = document.querySelector('main');
const signIn = document.querySelector('#sign-in');
let running, shown;

export function start() {
  addEventListener('hashchange', route);
  node.addEventListener('switch', restart);
  node.addEventListener('unauthorized', askForToken);
  signIn.addEventListener('submit', event => {
    event.preventDefault();
    node.token = signIn.token.value.trim();
    signIn.reset();
    restart();
  });
  restart();
}

function restart() {
  running?.abort();
  running = new AbortController();
  signIn.hidden = true;
  shown = null;
  watchNode(running.signal);
  sample(running.signal);
  route();
}

function askForToken() {
  if (!signIn.hidden) return;
  running.abort();
  main.replaceChildren();
  show(document.querySelector('#node'));
  signIn.querySelector('.problem').textContent = node.token ? 'The node does not accept that token.' : '';
  node.token = '';
  signIn.hidden = false;
  signIn.token.focus();
}

function route() {
  if (running.signal.aborted) return;
  const [wanted, query] = location.hash.slice(1).split('?');
  const name = views.has(wanted) ? wanted : 'cluster';
  if (shown?.name !== name) {
    shown?.leaving.abort();
    const leaving = new AbortController();
    shown = { name, leaving, ...views.get(name)(AbortSignal.any([running.signal, leaving.signal])) };
    main.replaceChildren(shown.element);
    for (const link of document.querySelectorAll('nav a')) link.ariaCurrent = link.hash === '#' + name ? 'page' : null;
  }
  shown.open?.(new URLSearchParams(query).get('open'));
}

export function stateOf(status) {
  if (status.island) return badge('island', 'warn');
  return status.ready ? badge('ready', 'good') : badge('not ready', 'bad');
}

function watchNode(signal) {
  const line = document.querySelector('#node');
  poll(signal, null, async signal => {
    try {
      const status = await node.get('v1/status', {}, signal);
      document.title = `${status.node} · BraidMQ`;
      show(line, el('b', {}, status.node), stateOf(status), el('span', { class: 'note' }, `--ack ${status.ack} · ${status.release}`));
    } catch {
      if (!signal.aborted) show(line, badge('the node does not answer', 'bad'));
    }
  });
}
