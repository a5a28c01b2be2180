// Rates and latencies, computed from the differences between scrapes of /metrics. Sampling goes on whichever view is shown.
import { node } from './api.js';
import { poll } from './poll.js';

export const spanSeconds = 120;

// Each point has its time in the field at, and the rates and latencies since the previous point.
export const points = [];

export function sample(signal) {
  let latest;
  points.length = 0;
  poll(signal, null, async signal => {
    const previous = latest;
    latest = null;
    try {
      latest = parse(await (await node.request('metrics', {}, { signal })).text());
    } finally { // A failed scrape leaves a gap in the charts.
      const at = Date.now() / 1000;
      points.push({ at, ...previous && latest && between(previous, latest) });
      while (points[0].at < at - spanSeconds) points.shift();
    }
  });
}

// parse sums each BraidMQ metric over its labels, but keeps a histogram's buckets apart.
export function parse(text) {
  const scrape = { at: Date.now() / 1000, values: new Map(), buckets: new Map() };
  for (const [, name, labels, value] of text.matchAll(/^braidmq_(\w+)(\{.*\})? (\S+)$/gm)) {
    const bound = labels?.match(/[{,]le="([^"]+)"/)?.[1];
    if (bound) {
      if (!scrape.buckets.has(name)) scrape.buckets.set(name, []);
      scrape.buckets.get(name).push({ bound: bound === '+Inf' ? Infinity : +bound, count: +value });
    } else {
      scrape.values.set(name, (scrape.values.get(name) ?? 0) + +value);
    }
  }
  scrape.started = text.match(/^process_start_time_seconds (\S+)$/m)?.[1];
  return scrape;
}

function between(then, now) {
  const seconds = now.at - then.at;
  if (seconds <= 0 || seconds > 10 || then.started !== now.started) return {};
  const rate = name => Math.max(0, now.values.get(name) - then.values.get(name)) / seconds;
  const acks = now.buckets.get('ack_seconds_bucket').map(({ bound, count }, i) => ({ bound, count: count - then.buckets.get('ack_seconds_bucket')[i].count }));
  return {
    received: rate('messages_received_total'), sent: rate('messages_sent_total'),
    logged: rate('position'), late: rate('late_messages_total'),
    p50: quantile(acks, 0.5), p99: quantile(acks, 0.99),
  };
}

// quantile assumes that the samples are spread evenly within their bucket, as Prometheus does.
function quantile(buckets, fraction) {
  const rank = buckets.at(-1).count * fraction;
  if (rank <= 0) return undefined;
  const i = buckets.findIndex(bucket => bucket.count >= rank);
  const [below, bucket] = [buckets[i - 1] ?? { bound: 0, count: 0 }, buckets[i]];
  if (bucket.bound === Infinity) return below.bound;
  return below.bound + (bucket.bound - below.bound) * (rank - below.count) / (bucket.count - below.count);
}
