// Formatting of numbers, sizes, durations and times.

const exact = new Intl.NumberFormat('en');
const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const number = n => n === undefined ? '–' : exact.format(n);
export const approximate = n => compact.format(n);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function duration(seconds) {
  const [unit, length] = [['d', 86400], ['h', 3600], ['min', 60], ['s', 1]].find(([, length]) => seconds >= length) ?? ['ms', 0.001];
  return `${+(seconds / length).toPrecision(3)} ${unit}`;
}

const clock = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });
const calendar = new Intl.DateTimeFormat('en-CA');

// time formats a timestamp in the browser's time zone, with the date unless it is today.
export function time(text) {
  const then = new Date(text);
  return (then.toDateString() === new Date().toDateString() ? '' : calendar.format(then) + ' ') + clock.format(then);
}
