// The layout that the sessions, groups and topics views share: a searchable list, with the details of one item beside it.
import { node } from './api.js';
import { card, el, note, onAction, pager, problemLine, show, userText } from './dom.js';
import { Pages, poll } from './poll.js';

export const pageSize = 100;

// detail returns a panel that shows one item and keeps it up to date. watch(name) returns the function that fetches and
// draws the item.
export function detail(signal, hint, watch) {
  const element = el('section', { class: 'card detail' });
  let closing;
  function open(name) {
    closing?.abort();
    closing = new AbortController();
    if (!name) return element.replaceChildren(note(hint));
    const [problem, body, draw] = [problemLine(), el('div', {}), watch(name)];
    element.replaceChildren(el('h2', { class: 'name' }, userText(name, 2000)), problem, body);
    element.scrollIntoView({ block: 'nearest' });
    poll(AbortSignal.any([signal, closing.signal]), problem, async signal => {
      try {
        show(body, await draw(signal));
      } catch (error) {
        if (error.status === 404) show(body);
        throw error;
      }
    });
  }
  return { element, open };
}

// list returns a paged list of the items that the API's route returns under key. query() turns the controls' values
// into parameters.
export function list(signal, { title, route, key, controls, query, draw }) {
  const [problem, body] = [problemLine(), el('div', {})];
  const element = card(title, el('div', { class: 'controls' }, controls), problem, body);
  let pages = new Pages();
  const refresh = poll(signal, problem, async signal => {
    const page = await node.read(route, { ...query(), after: pages.after, limit: pageSize }, signal);
    pages.next = page.next ?? '';
    show(body, page[key].length || !page.next ? draw(page[key]) : note('None so far: the next page looks further.'), pager(pages));
  }, 2000);
  element.addEventListener('input', () => {
    pages = new Pages();
    refresh();
  });
  onAction(body, action => {
    pages.turn(action === 'next');
    refresh();
  });
  return element;
}

export function sideBySide(listing, item) {
  return { element: el('div', { class: 'columns' }, listing, item.element), open: item.open };
}
