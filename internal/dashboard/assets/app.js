// The page's entry point. It switches between the views, shows the node's status in the header, and asks for the admin token.
import { node } from './api.js';
import { badge, el, show } from './dom.js';
import { clusterView } from './cluster.js';
import { duration, number } from './format.js';
import { groupsView } from './groups.js';
import { liveView } from './live.js';
import { sample } from './metrics.js';
import { poll } from './poll.js';
import { sessionsView } from './sessions.js';
import { topicsView } from './topics.js';

// A view is a function that takes a signal, which is aborted when the view is left. It returns { element, open }, where
// the optional open(name) shows one of its items.
const views = new Map([
  ['cluster', clusterView], ['topics', topicsView], ['sessions', sessionsView], ['groups', groupsView], ['live', liveView],
]);

const main = document.querySelector('main');
const signIn = document.querySelector('#sign-in');
// A status request never waits for the cluster, so a node that takes this long is hung or unreachable.
const statusTimeout = 4000;
let running, shown;

export function start() {
  addEventListener('hashchange', route);
  node.addEventListener('switch', restart);
  node.addEventListener('unauthorized', askForToken);
  signIn.addEventListener('submit', event => {
    event.preventDefault();
    node.token = signIn.token.value.trim();
    signIn.reset();
    restart();
  });
  restart();
}

function restart() {
  running?.abort();
  running = new AbortController();
  signIn.hidden = true;
  shown = null;
  watchNode(running.signal);
  sample(running.signal);
  route();
}

function askForToken() {
  if (!signIn.hidden) return;
  running.abort();
  main.replaceChildren();
  show(document.querySelector('#node'));
  show(document.querySelector('#warnings'));
  signIn.querySelector('.problem').textContent = node.token ? 'The node does not accept that token.' : '';
  node.token = '';
  signIn.hidden = false;
  signIn.token.focus();
}

function route() {
  if (running.signal.aborted) return;
  const [wanted, query] = location.hash.slice(1).split('?');
  const name = views.has(wanted) ? wanted : 'cluster';
  if (shown?.name !== name) {
    shown?.controller.abort();
    const controller = new AbortController();
    shown = { name, controller, ...views.get(name)(AbortSignal.any([running.signal, controller.signal])) };
    main.replaceChildren(shown.element);
    for (const link of document.querySelectorAll('nav a')) link.ariaCurrent = link.hash === '#' + name ? 'page' : null;
  }
  shown.open?.(new URLSearchParams(query).get('open'));
}

export function stateOf(status) {
  if (status.island) return badge('island', 'warn');
  return status.ready ? badge('ready', 'good') : badge('not ready', 'bad');
}

function warningsOf(status) {
  return [
    status.problem && `Not ready: ${status.problem}.`,
    status.island && `This node is an island. It serves its own clients, and has ${number(status.origin_log.unshipped)} entries to ship when its link returns. ` +
      'Sessions, groups and histories are shown as the cluster last knew them, without what has happened here since.',
    status.damage && `Damage: ${status.damage}`,
    status.reload_problem && `The last reload failed: ${status.reload_problem}`,
    status.clock_offset_seconds && `This node's clock is ${duration(Math.abs(status.clock_offset_seconds))} ${status.clock_offset_seconds > 0 ? 'ahead of' : 'behind'} the cluster's.`,
  ].filter(Boolean);
}

function watchNode(running) {
  const [line, warnings] = [document.querySelector('#node'), document.querySelector('#warnings')];
  const warn = texts => show(warnings, texts.map(text => el('p', { class: 'problem' }, text)));
  poll(running, null, async signal => {
    try {
      const status = await node.get('v1/status', {}, AbortSignal.any([signal, AbortSignal.timeout(statusTimeout)]));
      document.title = `${status.node} · BraidMQ`;
      show(line, el('b', {}, status.node), stateOf(status), el('span', { class: 'note' }, `--ack ${status.ack} · ${status.release}`));
      warn(warningsOf(status));
    } catch (error) {
      if (running.aborted) return;
      show(line, badge(error.status ? 'unavailable' : 'the node does not answer', 'bad'));
      warn([`${error.message} What is shown may be out of date.`]);
    }
  });
}
