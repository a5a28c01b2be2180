// Polling and paging, which keep the views up to date.

const refreshTimeout = 15_000;

// poll calls refresh at once and then after each pause, until signal is aborted. It shows any error in the element
// problem, which may be null. The function that it returns cancels the current refresh and starts another.
export function poll(signal, problem, refresh, pause = 1000) {
  let current, timer;
  async function run() {
    clearTimeout(timer);
    current?.abort();
    if (signal.aborted) return;
    const mine = current = new AbortController();
    let failure = '';
    try {
      await refresh(AbortSignal.any([signal, mine.signal, AbortSignal.timeout(refreshTimeout)]));
    } catch (error) {
      failure = error.message;
    }
    if (mine.signal.aborted || signal.aborted) return;
    if (problem) problem.textContent = failure;
    timer = setTimeout(runIfVisible, pause);
  }
  // A hidden tab sends no requests.
  function runIfVisible() {
    if (document.hidden) timer = setTimeout(runIfVisible, pause);
    else run();
  }
  run();
  return run;
}

// Pages tracks the position in a paged list. The API gives only a "next" cursor, so Pages keeps the earlier cursors for going back.
export class Pages {
  #afters = [''];
  next = '';

  get after() { return this.#afters.at(-1); }
  get number() { return this.#afters.length; }

  turn(forward) {
    if (forward && this.next) this.#afters.push(this.next);
    if (!forward && this.number > 1) this.#afters.pop();
    this.next = '';
  }
}
