// The groups view: the shared groups, and which member holds each lane.
import { node } from './api.js';
import { detail, list, pageSize, sideBySide } from './listdetail.js';
import { badge, el, definitionList, linkTo, note, searchBox, table } from './dom.js';
import { count, number } from './format.js';

const share = '$share/';

export function groupsView(signal) {
  const search = searchBox('Group name starts with…');
  return sideBySide(
    list(signal, {
      title: 'Shared groups', route: 'v1/groups', key: 'groups', controls: [search],
      query: () => ({ prefix: search.value.startsWith('$') ? search.value : share + search.value }),
      draw: groups => table(['Group', 'Subscribers#', 'Serving#', 'Lost#'], groups.map(g => [
        g.group, [linkTo('groups', g.group), g.ordered && badge('ordered')],
        number(g.subscribers), g.holders ? number(g.holders) : badge('nobody', 'warn'), g.lost ? badge(number(g.lost), 'bad') : '0',
      ]), 'No group matches. A group begins when a client subscribes to $share/name/filter.'),
    }),
    detail(signal, 'Pick a group to see its members and their lanes.',
      group => async signal => describe(await node.read('v1/group', { group }, signal))));
}

const colourOf = member => member === undefined ? 'free' : `line-${member % 6}`;

function describe(g) {
  const sum = (field, lanes) => number(lanes.reduce((total, lane) => total + lane[field], 0));
  const lanesOf = index => g.lanes.filter(lane => lane.member === index);
  const label = n => n > 99 ? '99+' : n || '';
  return [
    definitionList([
      ['Owed', `${g.owed_more ? 'At least ' : ''}${count(g.owed, 'message')} waiting, ${sum('in_flight', g.lanes)} sent and not acknowledged, as last committed.`],
      ['Order', g.ordered ? 'Each topic stays in one lane.' : 'None: messages are spread over the lanes.'],
      g.carried && ['Carried over', count(g.carried, 'message')],
      g.lost && ['Lost', badge(number(g.lost), 'bad')],
    ]),
    el('h3', {}, 'Members'),
    table(['Client', 'Node', 'Lanes#', 'Waiting#', 'In flight#'], g.members.slice(0, pageSize).map((m, index) => [
      m.client, [el('span', { class: `key ${colourOf(index)}` }, linkTo('sessions', m.client)), m.stalled && badge('stalled', 'bad'), m.leaving && badge('leaving')],
      m.node, number(m.lanes), sum('owed', lanesOf(index)), sum('in_flight', lanesOf(index)),
    ]), 'No member is connected. The backlog waits for one.'),
    g.members.length > pageSize && note(`And ${number(g.members.length - pageSize)} more.`),
    el('h3', {}, 'Lanes'),
    el('div', { class: 'lanes' }, g.lanes.map((lane, i) => el('span', {
      class: `${colourOf(lane.member)}${lane.moving ? ' moving' : ''}`,
      title: `Lane ${i}: ${g.members[lane.member]?.client.slice(0, 100) ?? 'free'}. Cursor ${lane.cursor}, ${lane.in_flight} in flight, ${lane.owed} waiting.`,
    }, label(lane.owed + lane.in_flight)))),
    note('A lane has the colour of its holder, and counts its messages that are waiting or in flight. A pale one is being handed over.'),
  ];
}
