// The demo's replacement for the dashboard's start.js. It adds the demo's panel above the dashboard.
import { Node, node } from './api.js';
import { start, stateOf } from './app.js';
import { badge, el, linkTo, note, onAction, problemLine, show } from './dom.js';
import { number, time } from './format.js';
import { parse } from './metrics.js';
import { decode, preview } from './payload.js';
import { poll } from './poll.js';

const demo = new Node();
const baseOf = name => `nodes/${name}/`;
const [problem, panel] = [problemLine(), el('div', { class: 'demo' })];

// fetchNode returns what the panel shows of a node, or undefined if the node is down or still starting.
async function fetchNode({ node: name, running }, topic, signal) {
  if (!running) return undefined;
  const one = new Node(baseOf(name));
  try {
    const [status, { topics }, metrics] = await Promise.all([
      one.get('v1/status', {}, signal),
      one.read('v1/topics', { prefix: topic, limit: 1 }, signal),
      one.request('metrics', {}, { signal }).then(response => response.text()),
    ]);
    return { status, value: topics[0]?.value, late: parse(metrics).values.get('late_messages_total') };
  } catch {
    return undefined;
  }
}

function drawNode(n, fetched, topic) {
  const isShown = node.base === baseOf(n.node);
  const button = (action, label, disabled) => el('button', { 'data-action': action, 'data-name': n.node, disabled }, label);
  return el('section', { class: `card node${isShown ? ' shown' : ''}${n.cut ? ' cut' : ''}`, 'data-node': n.node },
    el('h2', {}, n.node, fetched ? stateOf(fetched.status) : badge(n.running ? 'starting' : 'down', 'bad'),
      n.cut && badge('cut off', 'bad'), fetched?.status.leader === n.node && badge('leader', 'accent'), el('span', { class: 'note' }, n.mqtt)),
    el('div', { class: 'controls' },
      n.running ? button('kill', 'Kill') : button('start', 'Start'),
      n.cut ? button('heal', 'Heal') : button('cut', 'Cut off'),
      button('show', isShown ? 'Shown below' : 'Show below', isShown || !n.running)),
    el('p', { class: 'devices' }, n.devices.map(name => linkTo('sessions', name, badge(name)))),
    fetched && [
      el('p', {}, 'Its record of ', linkTo('topics', topic)),
      el('p', { class: 'record' }, fetched.value && preview(decode(fetched.value.preview))),
      note('Late since it started ', fetched.late ? badge(number(fetched.late), 'warn') : '0',
        fetched.status.island && [' · to ship ', badge(number(fetched.status.origin_log.unshipped), 'warn')]),
    ]);
}

const hint = el('p', { class: 'note hint' },
  el('b', {}, 'Kill'), ' a node, and its devices resume their sessions on the others. ',
  el('b', {}, 'Cut one off'), ' for ten seconds and heal it: its gateway\'s reports arrive late, and the record keeps the newer value.');

const refresh = poll(new AbortController().signal, problem, async signal => {
  const { nodes, events, topic } = await demo.get('demo', {}, signal).catch(() => Promise.reject(new Error('The demo has ended.')));
  const fetched = await Promise.all(nodes.map(n => fetchNode(n, topic, signal)));
  signal.throwIfAborted();
  const up = nodes.filter(n => n.running).map(n => baseOf(n.node));
  if (up.length && !up.includes(node.base)) node.switchTo(up[0]);
  show(panel, nodes.map((n, i) => drawNode(n, fetched[i], topic)),
    el('section', { class: 'card story' }, el('div', {},
      events.length ? events.map(event => el('p', {}, el('span', { class: 'note' }, time(event.time)), ' ', event.text)) : note('Nothing has gone wrong yet.'))));
});

onAction(panel, async (action, name) => {
  try {
    if (action === 'show') node.switchTo(baseOf(name));
    else await demo.request(`demo/${name}/${action}`, {}, { method: 'POST' });
    refresh();
  } catch (error) {
    problem.textContent = error.message;
  }
});

document.head.append(el('link', { rel: 'stylesheet', href: 'dashboard/demo.css' }));
document.querySelector('#warnings').before(el('aside', { 'aria-label': 'Demo' }, hint, problem, panel));
node.base = baseOf('n1');
start();
