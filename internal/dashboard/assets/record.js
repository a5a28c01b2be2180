// The details of one topic: its retained value and its history. Each is fetched again only when it has changed.
import { node } from './api.js';
import { badge, el, note, table } from './dom.js';
import { count, number, size, time } from './format.js';
import { decode, flagBadges, nodeOf, preview, fullPayload } from './payload.js';

const historyLength = 200;

export function watchRecord(topic) {
  let value, history;
  return async signal => {
    const { retention } = await node.get('v1/status', {}, signal);
    const isPruned = history?.messages.some(m => m.position <= retention.floor_position);
    // Fetch the history first, so that the value is never older than the history.
    if (!history || isPruned || await hasGrown(topic, history, signal)) history = await fetchHistory(topic, signal);
    const [first] = (await node.read('v1/topics', { prefix: topic, limit: 1 }, signal)).topics;
    const listed = first?.name === topic ? first : {};
    if (listed.value?.version !== value?.version) value = listed.value && await fetchValue(topic, signal);
    return [
      el('h3', {}, 'Retained value'), drawValue(value, listed),
      // A rule in style.css applies the "late only" filter.
      el('h3', {}, 'History', el('label', {}, el('input', { type: 'checkbox', name: 'late-only' }), ' late only')), drawHistory(history, value),
      retention.floor_time && !history.isTruncated && note(`Retention has dropped what was logged up to ${time(retention.floor_time)}.`),
    ];
  };
}

async function fetchValue(topic, signal) {
  const response = await node.request('v1/record', { topic, stale: true }, { signal });
  const start = new Uint8Array(await response.arrayBuffer());
  return { start, length: start.length, version: response.headers.get('ETag').split('"')[1] };
}

// hasGrown also returns true after an error, such as for a token that retention has passed. The history is then fetched again.
function hasGrown(topic, history, signal) {
  return node.read('v1/history', { topic, from: history.token }, signal).then(page => page.messages.length > 0, () => true);
}

// fetchHistory asks for fewer messages until they fit one page, so that large ones do not flood the tab.
async function fetchHistory(topic, signal) {
  for (let last = historyLength; ;) {
    const page = await node.read('v1/history', { topic, last }, signal);
    if (!page.next || last === 1) {
      return { token: page.token, isTruncated: page.messages.length === last, messages: page.messages.reverse().map(m => ({ ...m, payload: decode(m.payload) })) };
    }
    last = Math.max(1, Math.min(page.messages.length, last >> 1));
  }
}

function drawValue(value, { unreadable }) {
  if (unreadable) return note(badge('unreadable', 'bad'), 'This node cannot read it. Its log says why.');
  return value ? el('div', { class: 'value' }, fullPayload(value), note(`${size(value.length)}, version ${value.version}`)) : note('None.');
}

function drawHistory({ messages, isTruncated }, value) {
  const late = messages.filter(m => m.late).length;
  return [
    messages.length > 0 && note(`${isTruncated ? 'The newest ' : ''}${count(messages.length, 'message')}, by version. `,
      late > 0 && `${number(late)} came late: they sit where they were written, and have a higher position than their neighbours.`),
    table(['Position#', 'Logged', 'From', '', 'Payload'], messages.map(m => [
      m.position, number(m.position), time(m.time), nodeOf(m),
      flagBadges(m.version === value?.version ? { late: m.late } : m).concat(m.version === value?.version && badge('the value', 'accent')),
      preview(m.payload),
    ]), 'The log has no message of this topic.'),
  ];
}
