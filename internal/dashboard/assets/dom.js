// Helpers that build the page. Strings only ever become text nodes and attribute values, never markup.

export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  return fill(element, attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...children.flat(Infinity).filter(child => child !== false && child !== undefined && child !== ''));
  return element;
}

// show updates parent to have these children. It keeps the elements that have not changed, so that a refresh does not
// lose a selection, the focus, or the button that is being clicked.
export function show(parent, ...children) {
  reconcile(parent, el('div', {}, children));
}

function reconcile(old, wanted) {
  const children = [...wanted.childNodes];
  // A row with a key keeps its element, even if rows are added or removed around it.
  const keys = new Set(children.map(keyOf));
  const kept = new Map();
  for (const present of [...old.children].filter(child => keyOf(child) !== undefined)) {
    if (keys.has(keyOf(present))) kept.set(keyOf(present), present);
    else present.remove();
  }
  children.forEach((child, i) => {
    if (keyOf(child) !== keyOf(old.childNodes[i]) || !old.childNodes[i]) old.insertBefore(kept.get(keyOf(child)) ?? child, old.childNodes[i] ?? null);
    const present = old.childNodes[i];
    if (present.isEqualNode(child)) return;
    if (present.nodeName !== child.nodeName || !child.attributes) return present.replaceWith(child);
    for (const name of present.getAttributeNames()) if (!child.hasAttribute(name)) present.removeAttribute(name);
    for (const { name, value } of child.attributes) present.setAttribute(name, value);
    reconcile(present, child);
  });
  while (old.childNodes.length > children.length) old.lastChild.remove();
}

const keyOf = child => child?.dataset?.key;

// onAction handles clicks on the buttons under root that have data-action. It listens on root, because show may replace the buttons.
export function onAction(root, handle) {
  root.addEventListener('click', event => {
    const button = event.target.closest('[data-action]');
    if (button) handle(button.dataset.action, button.dataset.name);
  });
}

// An emoji is matched as a whole, so that the zero-width joiners in it are not escaped.
const invisible = /(\p{RGI_Emoji})|[\p{Cc}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}]|^\s|\s$/gv;

// userText returns an element for text that a user supplied. It escapes characters that are invisible or that change
// the text's direction, except those in allowed.
export function userText(text, maxLength = 160, allowed = '') {
  const cut = text.length > maxLength ? text.slice(0, maxLength).toWellFormed() + '…' : text;
  const escape = (c, emoji) => emoji || allowed.includes(c) ? c : `\\u{${c.codePointAt(0).toString(16)}}`;
  return el('bdi', {}, /^[!-~]*$/.test(cut) ? cut : cut.replace(invisible, escape));
}

export const badge = (text, tone = '', title) => el('span', { class: `badge ${tone}`, title }, text);
export const note = (...children) => el('p', { class: 'note' }, children);
export const problemLine = () => el('p', { class: 'problem', role: 'alert' });
export const card = (title, ...children) => el('section', { class: 'card' }, el('h2', {}, title), children);

export function linkTo(view, name, label = userText(name)) {
  return el('a', { href: `#${view}?${new URLSearchParams({ open: name })}` }, label);
}

// A heading that ends in # marks a column of numbers. Each row is an array of its key, followed by its cells.
export function table(headings, rows, whenEmpty) {
  if (!rows.length && whenEmpty) return note(whenEmpty);
  return el('div', { class: 'wide' }, el('table', {},
    el('thead', {}, el('tr', {}, headings.map(heading => el('th', { class: columnClass(heading) }, heading.replace('#', ''))))),
    el('tbody', {}, rows.map(row => tableRow(headings, row)))));
}

export function tableRow(headings, [key, ...cells]) {
  return el('tr', { 'data-key': key }, cells.map((cell, i) => el('td', { class: columnClass(headings[i]) }, cell)));
}

const columnClass = heading => heading.endsWith('#') && 'figure';

export function definitionList(pairs) {
  return el('dl', {}, pairs.filter(Boolean).map(([name, ...value]) => [el('dt', {}, name), el('dd', {}, value)]));
}

export function pager(pages, name = '') {
  return (pages.number > 1 || pages.next !== '') && el('div', { class: 'pager' },
    el('button', { 'data-action': 'previous', 'data-name': name, disabled: pages.number === 1 }, 'Previous'),
    `page ${pages.number}`,
    el('button', { 'data-action': 'next', 'data-name': name, disabled: !pages.next }, 'Next'));
}

export function searchBox(label) {
  return el('input', { type: 'search', name: 'search', placeholder: label, 'aria-label': label, autocomplete: 'off', spellcheck: 'false' });
}
