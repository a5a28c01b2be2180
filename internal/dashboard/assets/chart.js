// A line chart of the last minutes.
import { el, svg } from './dom.js';
import { points, spanSeconds } from './metrics.js';

// chart draws one line for each entry of lines, which maps a field of the points to its label. The scale reaches at least minTop.
export function chart(title, lines, format, minTop) {
  const fields = Object.keys(lines);
  const top = roundUp(Math.max(minTop, ...points.flatMap(point => fields.map(field => point[field] ?? 0))));
  return el('section', { class: 'card chart' },
    el('h2', {}, title),
    el('p', { class: 'legend' }, fields.map((field, i) => {
      const value = points.at(-1)?.[field];
      return el('span', { class: `key line-${i}` }, lines[field], ' ', el('b', { 'data-figure': field }, value === undefined ? '–' : format(value)));
    })),
    el('div', { class: 'plot' },
      el('div', { class: 'scale' }, [top, top / 2, 0].map(value => el('span', {}, value ? format(value) : '0'))),
      svg('svg', { viewBox: `0 0 ${spanSeconds} 100`, preserveAspectRatio: 'none', role: 'img', 'aria-label': title },
        svg('path', { class: 'grid', d: [0, 50, 100].map(y => `M0 ${y}H${spanSeconds}`).join('') }),
        fields.map((field, i) => svg('path', { class: `line-${i}`, d: path(field, top) })))),
    el('p', { class: 'axis' }, el('span', {}, `${spanSeconds / 60} min ago`), el('span', {}, 'now')));
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map(step => step * power).find(round => round >= value);
}

// path returns the SVG path for one field. It has a gap where a point lacks that field, and a dot for an isolated point.
function path(field, top) {
  const now = Date.now() / 1000;
  const visible = points.filter(point => now - point.at <= spanSeconds);
  return visible.map((point, i) => {
    if (point[field] === undefined) return '';
    const xy = `${(spanSeconds - now + point.at).toFixed(1)} ${(100 - 100 * point[field] / top).toFixed(1)}`;
    return visible[i - 1]?.[field] === undefined ? `M${xy}h0` : `L${xy}`;
  }).join('');
}
