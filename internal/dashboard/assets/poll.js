// Keeping what is shown up to date.

const refreshTimeout = 15_000;

// poll runs refresh now and after each pause, until signal ends, and writes its failure into
// problem. The function that it returns drops the run under way and starts another.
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
  // A tab that nobody looks at costs the node nothing.
  function runIfVisible() {
    if (document.hidden) timer = setTimeout(runIfVisible, pause);
    else run();
  }
  run();
  return run;
}

// Pages walks a list that has only "next", and remembers the way back.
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
