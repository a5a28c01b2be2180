// A reader for the server-sent events of /v1/stream. It does not use EventSource, which cannot send the admin token.
import { node } from './api.js';

const retryPause = 1000;
// The node sends a keep-alive every five seconds.
const silenceTimeout = 12_000;

// follow streams a filter's messages to listener. After a failure it resumes from its last token, so nothing is
// skipped, but it gives up on a 4xx status. A hidden tab closes its stream, since a browser allows only six connections
// to a node across all its tabs.
export async function follow(filter, signal, listener) {
  const resume = { from: undefined };
  for (; !signal.aborted; await new Promise(resolve => setTimeout(resolve, retryPause))) {
    if (document.hidden) continue;
    const attempt = new AbortController();
    let watchdog;
    function resetWatchdog() {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => attempt.abort(), silenceTimeout);
      if (document.hidden && resume.from) attempt.abort();
    }
    try {
      resetWatchdog();
      const response = await node.request('v1/stream', { filter, from: resume.from, stale: true }, { signal: AbortSignal.any([signal, attempt.signal]) });
      listener.state('');
      await read(response, resume, listener, resetWatchdog);
    } catch (error) {
      const isFinal = error.status < 500;
      if (!signal.aborted && (isFinal || !document.hidden)) listener.state(isFinal ? error.message : `${error.message} Trying again.`);
      if (isFinal) return;
    } finally {
      clearTimeout(watchdog);
      attempt.abort();
    }
  }
}

async function read(response, resume, listener, resetWatchdog) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = '', id; ;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error('The stream has ended or fallen silent.');
    const lines = value.split('\n');
    lines[0] = rest + lines[0];
    rest = lines.pop();
    const events = [];
    for (const line of lines) {
      if (line.startsWith('id: ')) id = line.slice(4);
      else if (line.startsWith('data: {"error"')) {
        listener.events(events);
        throw new Error(JSON.parse(line.slice(6)).error + '.');
      } else {
        if (line.startsWith('data: ')) events.push(line.slice(6));
        resume.from = id ?? resume.from; // The event with this id is now complete.
      }
    }
    listener.events(events);
    resetWatchdog();
  }
}
