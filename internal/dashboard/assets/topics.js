// The topics view: a tree of the topics. Only the open branches are fetched, one page of each.
import { node } from './api.js';
import { detail, pageSize, sideBySide } from './listdetail.js';
import { badge, card, el, linkTo, note, onAction, pager, problemLine, searchBox, show, userText } from './dom.js';
import { decode, preview } from './payload.js';
import { Pages, poll } from './poll.js';
import { watchRecord } from './record.js';

export function topicsView(signal) {
  const [search, problem, tree] = [searchBox('Topic starts with…'), problemLine(), el('div', { class: 'tree' })];
  // open maps the prefix of each open branch, and of the root, to its paging state.
  const open = new Map([['', new Pages()]]);
  let top = '';

  async function level(prefix, signal) {
    const pages = open.get(prefix);
    const page = await node.read('v1/topics', { prefix, after: pages.after, limit: pageSize }, signal);
    pages.next = page.next ?? '';
    const levelOf = topic => prefix === top ? topic.name : topic.name.slice(prefix.length);
    const rows = await Promise.all(page.topics.map(async topic => el('li', { 'data-key': topic.name }, topic.branch ? [
      el('button', { class: 'branch', 'data-action': 'toggle', 'data-name': topic.name, 'aria-expanded': String(open.has(topic.name)) }, userText(levelOf(topic))),
      open.has(topic.name) && await level(topic.name, signal),
    ] : leaf(topic, levelOf(topic)))));
    return [rows.length ? el('ul', {}, rows) : note(prefix ? 'No topic starts with that.' : 'Nothing has been published yet.'), pager(pages, prefix)];
  }

  const refresh = poll(signal, problem, async signal => show(tree, await level(top, signal)), 2000);
  search.addEventListener('input', () => {
    open.clear();
    open.set(top = search.value, new Pages());
    refresh();
  });
  onAction(tree, (action, prefix) => {
    if (action !== 'toggle') open.get(prefix)?.turn(action === 'next');
    else if (!open.delete(prefix)) open.set(prefix, new Pages());
    refresh();
  });
  return sideBySide(
    card('Topics', el('div', { class: 'controls' }, search), problem, tree),
    detail(signal, 'Pick a topic to see its retained value and its history.', watchRecord));
}

function leaf({ name, value, unreadable }, label) {
  return el('div', { class: 'leaf' },
    linkTo('topics', name, label ? userText(label) : el('i', {}, 'empty level')),
    value && preview({ ...decode(value.preview), length: value.size }),
    unreadable && badge('unreadable', 'bad'));
}
