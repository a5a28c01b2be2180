// The live view: a tail of the messages that match a filter, and a form to publish from.
import { node } from './api.js';
import { card, el, linkTo, note, problemLine, show, table, tableRow } from './dom.js';
import { count, number, time } from './format.js';
import { decode, flagBadges, nodeOf, preview } from './payload.js';
import { follow } from './stream.js';

const tailLength = 200;
const headings = ['Position#', 'Logged', 'From', 'Topic', '', 'Payload'];
// This is longer than the ten seconds for which the node waits for a quorum.
const publishTimeout = 20_000;

export function liveView(signal) {
  return { element: el('div', { class: 'columns uneven' }, tail(signal), publishBox()) };
}

function tail(signal) {
  const filter = el('input', { name: 'filter', value: '#', 'aria-label': 'Filter', required: true, spellcheck: 'false' });
  const pause = el('button', { type: 'button', name: 'pause' }, 'Pause');
  const form = el('form', { class: 'controls' }, filter, el('button', { class: 'primary' }, 'Follow'), pause);
  const [problem, summary, rows] = [problemLine(), note(), table(headings, [])];
  const body = rows.querySelector('tbody');
  // Events stay unparsed until they are drawn, since in a flood most are never drawn.
  let following, events, seen, isPaused, isOpen;

  function draw() {
    if (isPaused) return;
    body.prepend(...events.splice(0).reverse().map(event => {
      const m = typeof event === 'string' ? parse(event) : event;
      return tableRow(headings, [m.position, number(m.position), time(m.time), nodeOf(m), linkTo('topics', m.topic), flagBadges(m), preview(m.payload)]);
    }));
    while (body.children.length > tailLength) body.lastChild.remove();
    rows.hidden = seen === 0;
    if (seen === 0) show(summary, isOpen ? 'Waiting for messages.' : 'Not following.');
    else show(summary, `${count(seen, 'message')} so far`, seen > tailLength && `; the last ${tailLength} are shown`, '.');
  }
  function setPaused(paused) {
    isPaused = paused;
    pause.textContent = paused ? 'Resume' : 'Pause';
  }
  function begin() {
    following?.abort();
    following = new AbortController();
    [events, seen, isOpen] = [[], 0, false];
    body.replaceChildren();
    setPaused(false);
    draw();
    follow(filter.value, AbortSignal.any([signal, following.signal]), {
      events(more) {
        seen += more.length;
        events = events.concat(more.slice(-tailLength).map(text => text.length > 64 * 1024 ? parse(text) : text)).slice(-tailLength);
      },
      state(failure) {
        isOpen = !failure;
        problem.textContent = failure;
      },
    });
  }

  form.addEventListener('submit', event => {
    event.preventDefault();
    begin();
  });
  pause.addEventListener('click', () => setPaused(!isPaused));
  const drawing = setInterval(draw, 500);
  signal.addEventListener('abort', () => clearInterval(drawing));
  begin();
  return card('Live tail', form, problem, el('div', { class: 'tail' }, summary, rows));
}

function parse(text) {
  const message = JSON.parse(text);
  return { ...message, payload: decode(message.payload) };
}

const encodings = {
  text: text => new TextEncoder().encode(text),
  hex(text) {
    const digits = text.replace(/\s/g, '');
    if (!/^[0-9a-f]*$/i.test(digits) || digits.length % 2) throw new Error('Hex is pairs of the digits 0-9 and a-f, such as 00 ff 10.');
    return Uint8Array.from(digits.match(/../g) ?? [], pair => parseInt(pair, 16));
  },
};

function publishBox() {
  const [problem, receipt] = [problemLine(), el('p', { class: 'note receipt', role: 'status' })];
  const send = el('button', { class: 'primary' }, 'Publish');
  const form = el('form', { class: 'stack publish' },
    el('label', {}, 'Topic', el('input', { name: 'topic', required: true, spellcheck: 'false' })),
    el('label', {}, 'Payload', el('textarea', { name: 'payload', rows: 5, spellcheck: 'false' })),
    el('div', { class: 'controls' },
      el('select', { name: 'format', 'aria-label': 'The payload is' }, Object.keys(encodings).map(name => el('option', {}, name))),
      el('select', { name: 'qos', 'aria-label': 'QoS' }, el('option', { value: 1 }, 'QoS 1'), el('option', { value: 0 }, 'QoS 0')),
      el('label', {}, el('input', { type: 'checkbox', name: 'retain' }), ' retain'),
      send));
  form.addEventListener('submit', async event => {
    event.preventDefault();
    const { topic, payload, format, qos, retain } = form.elements;
    problem.textContent = receipt.textContent = '';
    send.disabled = true;
    try {
      const body = encodings[format.value](payload.value);
      const response = await node.request('v1/publish', { topic: topic.value, qos: qos.value, retain: retain.checked }, { method: 'POST', body, signal: AbortSignal.timeout(publishTimeout) });
      const { position } = await response.json();
      receipt.textContent = position ? `Acknowledged by a quorum, at position ${number(position)}.` : 'Acknowledged from this node\'s disk.';
    } catch (error) {
      problem.textContent = error.cause ? 'The node did not answer, so the message may or may not have been published.' : error.message;
    }
    send.disabled = false;
  });
  return card('Publish', form, problem, receipt);
}
