// Helpers that make the elements of the page, and its times. Nodes wrote much of the text, so a
// string only ever becomes a text node.

/** @typedef {Node | string | null | false} Child */

export const NAMES_SHOWN = 10;

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();
/** How far the coordinator's clock is ahead of the browser's, in milliseconds. */
let skew = 0;

/**
 * @param {string} tag
 * @param {string} classes
 * @param {...Child} children
 */
export function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  element.className = classes;
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

/**
 * Redraws only what has changed, so that a command stays selected while a person copies it.
 * @param {Element} part
 * @param {unknown} data
 * @param {() => Node[]} draw
 */
export function fill(part, data, draw) {
  const key = JSON.stringify(data);
  if (drawnFrom.get(part) !== key) {
    drawnFrom.set(part, key);
    part.replaceChildren(...draw());
  }
}

/** Sets what is between backticks as a command. @param {string} text */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? make("code", "", part) : part));
}

/** @param {string[]} names @param {number} count */
export function someOf(names, count) {
  const shown = names.slice(0, NAMES_SHOWN);
  return shown.join(", ") + (count > shown.length ? ` and ${count - shown.length} more` : "");
}

/** A duration in its two largest units. @param {number} milliseconds */
export function span(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours >= 48) return `${Math.floor(hours / 24)}d`;
  if (hours > 0) return `${hours}h ${minutes % 60}m`;
  return minutes > 0 ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/** @param {string} now The time by the coordinator's clock. */
export function setClock(now) {
  skew = Date.parse(now) - Date.now();
}

/** How long ago a time was, by the coordinator's clock. @param {string} since */
export function age(since) {
  return span(Date.now() + skew - Date.parse(since));
}

/** A time in the browser's time zone. @param {string | number} time */
export function when(time) {
  return new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}
