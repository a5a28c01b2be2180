// Reads /v1/stream. EventSource would, but it cannot send the admin token.
import { node } from './api.js';

const retryPause = 1000;

// follow resumes from its last token after a failure, so nothing is skipped. It gives up on a
// refusal that another try would only repeat.
export async function follow(filter, signal, listener) {
  const place = { from: undefined };
  while (!signal.aborted) {
    try {
      const response = await node.request('v1/stream', { filter, from: place.from, stale: true }, { signal });
      listener.state('');
      await read(response, place, listener);
    } catch (error) {
      if (signal.aborted) return;
      const isFinal = error.status < 500;
      listener.state(isFinal ? error.message : `${error.message} Trying again.`);
      if (isFinal) return;
    }
    await new Promise(resolve => setTimeout(resolve, retryPause));
  }
}

async function read(response, place, listener) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = '', id; ;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error('The stream has ended.');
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
        place.from = id ?? place.from; // only now has its event come whole
      }
    }
    listener.events(events);
  }
}
