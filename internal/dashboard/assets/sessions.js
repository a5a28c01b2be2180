// The sessions view: where each client is connected, why it last disconnected, what it is owed and what it has lost.
import { node } from './api.js';
import { detail, list, pageSize, sideBySide } from './listdetail.js';
import { badge, el, definitionList, linkTo, note, searchBox, table, userText } from './dom.js';
import { count, duration, number, size, time } from './format.js';

const disconnectReasons = {
  'disconnected': 'It said goodbye with DISCONNECT.',
  'dropped': 'Its socket closed without a DISCONNECT.',
  'timed-out': 'Its keep-alive ran out.',
  'taken-over': 'Another connection came with its client id or its producer, as when it moves before its old one has ended.',
  'not-allowed': 'Its credentials or rights no longer held.',
  'over-limit': 'It went over a limit, or retention overtook it.',
  'rejected': 'It broke the protocol or could not be served. That node\'s log has the cause.',
  'node-stopped': 'Its node was stopped.',
  'node-unavailable': 'Its node turned it away, such as for want of a quorum.',
  'node-lost': 'Its node died or fell silent.',
};

const neverExpires = 2 ** 32 - 1;

export function sessionsView(signal) {
  const search = searchBox('Client id starts with…');
  const state = el('select', { 'aria-label': 'State' },
    el('option', { value: '' }, 'all'), el('option', {}, 'connected'), el('option', {}, 'offline'));
  return sideBySide(
    list(signal, {
      title: 'Sessions', route: 'v1/sessions', key: 'sessions', controls: [search, state],
      query: () => ({ prefix: search.value, state: state.value }),
      draw: sessions => table(['Client', 'State', 'Node', 'Since', 'Last left', 'Lost#'], sessions.map(s => [
        s.client, linkTo('sessions', s.client), stateOf(s), s.node, time(s.since), s.last_left ?? '', lost(s.lost),
      ]), 'No session matches.'),
    }),
    detail(signal, 'Pick a session to see where it is, why it last left, what it is owed and what it has lost.',
      client => async signal => describe(await node.read('v1/session', { client }, signal))));
}

const stateOf = s => s.node_lost ? badge('node lost', 'warn') : badge(s.state, s.state === 'connected' ? 'good' : '');
const isShared = subscription => subscription.filter.startsWith('$share/');
const lost = n => n ? badge(number(n), 'bad') : '0';

function where(s) {
  if (s.node_lost) return `It connected to ${s.node} at ${time(s.since)}. That node has been declared lost, and may be an island.`;
  return s.state === 'connected' ? `On ${s.node} since ${time(s.since)}.` : `It left ${s.node} at ${time(s.since)}.`;
}

function owed(s) {
  if (s.owed === undefined) return 'Only its connection knows, since the session ends with it.';
  return `${s.owed_more ? 'At least ' : ''}${count(s.owed, 'message')} waiting, ${number(s.in_flight)} in flight` +
    (s.subscriptions.some(isShared) ? ', not counting its groups.' : '.') +
    (s.carried ? ` ${count(s.carried, 'message')} (${size(s.carried_bytes)}) carried over beyond the log.` : '');
}

function ends(s) {
  if (s.expires) return `At ${time(s.expires)}, unless it returns.`;
  return { 0: 'With its connection.', [neverExpires]: 'Never.' }[s.expiry_seconds] ?? `${duration(s.expiry_seconds)} after it leaves.`;
}

function describe(s) {
  const filterOf = sub => isShared(sub) ? linkTo('groups', sub.filter) : userText(sub.filter);
  return [
    definitionList([
      ['Where', stateOf(s), where(s)],
      ['Last left', s.last_left ? [badge(s.last_left), disconnectReasons[s.last_left]] : 'This session has never left.'],
      ['Owed', owed(s)],
      ['Lost', s.lost ? [lost(s.lost), 'Retention dropped these owed messages, and the client has not yet been told.'] : 'Nothing that it has not been told of.'],
      ['Session ends', ends(s)],
      s.will && ['Will', linkTo('topics', s.will.topic), s.will.due ? `, due at ${time(s.will.due)}` : s.will.delay_seconds > 0 && `, after ${duration(s.will.delay_seconds)}`],
      s.owner && ['User', userText(s.owner)],
      s.producer && ['Producer', userText(s.producer)],
      s.cursor !== undefined && ['Served up to', `position ${number(s.cursor)}`],
    ]),
    el('h3', {}, 'Subscriptions'),
    table(['Filter', 'QoS#', 'From position#'], s.subscriptions.slice(0, pageSize).map(sub => [sub.filter, filterOf(sub), sub.qos, number(sub.start)]), 'None.'),
    s.subscriptions.length > pageSize && note(`And ${number(s.subscriptions.length - pageSize)} more: braidmq session show lists them all.`),
  ];
}
