// Building the page. Strings only ever become text nodes and attribute values.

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

// show makes parent's children equal to these, and leaves alone what already is, so that a
// refresh does not take away a selection, the focus, or the button under a click.
export function show(parent, ...children) {
  reconcile(parent, el('div', {}, children));
}

function reconcile(old, wanted) {
  const children = [...wanted.childNodes];
  // A row with a key stays the same element, whatever comes or goes around it.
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

// onAction handles the buttons under root that have data-action, which show may have replaced.
export function onAction(root, handle) {
  root.addEventListener('click', event => {
    const button = event.target.closest('[data-action]');
    if (button) handle(button.dataset.action, button.dataset.name);
  });
}

// An emoji is matched whole, so that the joiners in it are spared.
const invisible = /(\p{RGI_Emoji})|[\p{Cc}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}]|^\s|\s$/gv;

// words is users' text. What would hide in it, or turn its neighbours round, is spelled out.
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

// A heading that ends in # is over a column of figures. A row is its key, and then its cells.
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
