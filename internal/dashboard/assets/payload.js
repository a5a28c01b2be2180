// Display of payloads, which may be any bytes, and of a message's flags and origin.
import { badge, el, userText } from './dom.js';
import { size } from './format.js';

const previewBytes = 120;
const fullPayloadBytes = 16 * 1024;

// decode returns a base64 payload's length and its first bytes. It decodes little more than is ever shown.
export function decode(base64) {
  const start = Uint8Array.from(atob(base64.slice(0, fullPayloadBytes / 2 * 4)), c => c.charCodeAt(0));
  return { start, length: base64.length / 4 * 3 - base64.slice(-2).replace(/[^=]/g, '').length };
}

// asText returns null for bytes that are not UTF-8, or that contain control characters.
function asText(bytes, isTruncated) {
  try {
    const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes, { stream: isTruncated });
    return /[\0-\x08\x0b\x0c\x0e-\x1f\x7f]/.test(text) ? null : text;
  } catch {
    return null;
  }
}

const hex = bytes => Array.from(bytes, b => b.toString(16).padStart(2, '0')).join(' ');

export function preview({ start, length }) {
  if (length === 0) return el('span', { class: 'note' }, 'empty');
  const text = asText(start.subarray(0, previewBytes), length > previewBytes);
  const maxLength = text === null ? 16 : previewBytes;
  return el('span', { class: 'payload' },
    text === null ? [badge('binary'), el('code', {}, hex(start.subarray(0, maxLength)))] : el('code', {}, userText(text.replace(/\r?\n|\t/g, ' '), previewBytes, ' ')),
    length > maxLength && el('span', { class: 'note' }, `… ${size(length)}`));
}

function dump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const line = bytes.subarray(at, at + 16);
    const letters = Array.from(line, b => b >= 0x20 && b < 0x7f ? String.fromCharCode(b) : '.').join('');
    lines.push(`${at.toString(16).padStart(4, '0')}  ${hex(line).padEnd(47)}  ${letters}`);
  }
  return lines.join('\n');
}

export function fullPayload({ start, length }) {
  const bytes = start.subarray(0, fullPayloadBytes);
  const text = asText(bytes, length > fullPayloadBytes);
  return [
    el('pre', { class: text === null && 'dump' }, text === null ? dump(bytes) : userText(text, fullPayloadBytes, ' \t\r\n')),
    length > fullPayloadBytes && el('p', { class: 'note' }, `The first ${size(fullPayloadBytes)} of ${size(length)}.`),
  ];
}

export function flagBadges(message) {
  return [
    message.late && badge('late', 'warn', 'Its topic already had a newer message when this one reached the log.'),
    message.superseded ? badge('superseded', '', 'A retained write that lost to a newer one, so the record kept its value.')
      : message.retain && badge('retained'),
  ];
}

export const nodeOf = message => el('span', { title: `${message.origin}, version ${message.version}` }, message.origin.split('/')[0]);
