// The cluster view: the members, this node's traffic, the log, and the origins that need attention.
import { node } from './api.js';
import { chart } from './chart.js';
import { badge, card, el, definitionList, note, problemLine, show, table } from './dom.js';
import { approximate, count, duration, number, size, time } from './format.js';
import { poll } from './poll.js';

export function clusterView(signal) {
  const [charts, members, log, origins] = Array.from({ length: 4 }, () => el('div', {}));
  const problem = problemLine();
  charts.className = 'charts';
  poll(signal, null, () => show(charts,
    chart('Messages a second on this node', { received: 'received', sent: 'delivered' }, approximate, 10),
    chart('Messages a second into the log', { logged: 'all', late: 'late' }, approximate, 10),
    chart('Time to acknowledge', { p50: 'median', p99: '99th percentile' }, duration, 0.001)));
  poll(signal, null, async signal => show(members, memberTable(await node.get('v1/members', {}, signal))));
  poll(signal, problem, async signal => {
    const [status, all] = await Promise.all([node.get('v1/status', {}, signal), node.get('v1/origins', {}, signal)]);
    show(log, logSummary(status));
    show(origins, originTable(all.origins));
  });
  return {
    element: el('div', { class: 'stack' }, problem, charts,
      el('div', { class: 'columns uneven' }, el('div', { class: 'stack' }, card('Members', members), card('Origins and gaps', origins)), card('Log', log))),
  };
}

function memberTable({ leader, members }) {
  const tones = { ready: 'good', island: 'warn' };
  return [
    table(['Node', 'State', 'Address', 'Clients#', 'Position#', 'Lag#', 'Unshipped#'], members.map(m => [
      `${m.node} ${m.address}`, [el('b', {}, m.node), m.node === leader && badge('leader', 'accent'), !m.voter && badge('no vote')],
      [badge(m.state.replace('-', ' '), tones[m.state] ?? 'bad'), el('span', { class: 'note' }, m.state === 'silent' && m.local_ack ? 'may be an island' : m.problem)],
      m.address, number(m.connections), number(m.position), number(m.lag), number(m.unshipped),
    ]), 'This node has not yet found its cluster.'),
    members.length > 0 && !leader && note('This node knows no leader.'),
  ];
}

function logSummary({ position, sessions, term, retention: r, origin_log: own }) {
  return definitionList([
    ['Messages logged', number(position)],
    ['Sessions', number(sessions)],
    ['Size', `${size(r.log_bytes)} of ${size(r.size_bytes)}`],
    ['Kept for', duration(r.age_seconds)],
    ['Replays reach', r.floor_time ? `back to ${time(r.floor_time)}` : 'the first message'],
    ['Carried over', `${size(r.carried_owed_bytes)} owed, ${size(r.carried_value_bytes)} of values`],
    ['Lost to retention', r.lost ? badge(number(r.lost), 'bad') : '0'],
    ['Unshipped here', number(own.unshipped), own.unshipped > 0 && `, the oldest for ${duration(own.oldest_seconds)}`],
    r.holding_tombstones.length && ['Holding tombstones', r.holding_tombstones.join(', ')],
    ['Raft term', number(term)],
  ]);
}

function ranges(list) {
  const shown = list.slice(0, 4).map(({ first, last }) => first === last ? first : `${first}–${last}`);
  return list.length ? badge(shown.join(', ') + (list.length > 4 ? ', …' : ''), 'bad') : 'none';
}

function originTable(origins) {
  const open = origins.filter(o => !o.sealed || o.lost.length).sort((a, b) => b.gaps.length - a.gaps.length || a.node.localeCompare(b.node));
  const stateOf = o => o.sealed ? badge('sealed') : o.alive ? badge('alive', 'good') : badge('silent', 'bad');
  return [
    table(['Origin', 'State', 'Gaps', 'Lost', 'Held#', 'Applied#', 'Duplicates#'], open.map(o => [
      o.incarnation, el('code', {}, `${o.node}/${o.incarnation}`), stateOf(o), ranges(o.gaps), ranges(o.lost), number(o.held), number(o.applied), number(o.duplicates),
    ]), 'No running node has written anything yet.'),
    open.length < origins.length && note(`And ${count(origins.length - open.length, 'earlier run')}, sealed with nothing lost.`),
  ];
}
