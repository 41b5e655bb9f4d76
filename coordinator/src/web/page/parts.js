// Helpers that make the elements of the page, and its times. Nodes wrote much of the text, so a
// string only ever becomes a text node.

/** @typedef {Node | string | null | false} Child */

export const NAMES_SHOWN = 10;

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();
/** How far the coordinator's clock is ahead of the browser's, in milliseconds. */
let skew = 0;
/** The coordinator's time in its last good answer. */
let answeredAt = 0;
let isClockStopped = false;
const COPIED_MS = 2000;

export const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
export const nodeButtons = () => [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-node]"))];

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

/** The same, with a button that copies each command. Not for text from a node. @param {string} text */
export function advice(text) {
  return prose(text).map((part) => (typeof part === "string" ? part : withCopyButton(part)));
}

/** @param {HTMLElement} code */
export function withCopyButton(code) {
  const button = make("button", "copy", "Copy");
  button.addEventListener("click", async () => {
    // A page that is served without TLS from another machine has no clipboard. The selection is for that.
    getSelection()?.selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent ?? "");
      button.textContent = "Copied";
    } catch {
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), COPIED_MS);
  });
  return make("span", "command", code, button);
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
  if (hours >= 48) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours > 0) return `${hours}h ${minutes % 60}m`;
  return minutes > 0 ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/** @param {string} time The time by the coordinator's clock. */
export function setClock(time) {
  answeredAt = Date.parse(time);
  skew = answeredAt - Date.now();
  isClockStopped = false;
}

/** Nobody knows what has happened since the last good answer, so no time on the page goes past it. */
export function stopClock() {
  isClockStopped = answeredAt > 0;
}

/** The time by the coordinator's clock. */
export function now() {
  return isClockStopped ? answeredAt : Date.now() + skew;
}

/** How long ago a time was. @param {string} since */
export function age(since) {
  return span(now() - Date.parse(since));
}

/** A time in the browser's time zone. @param {string | number} time */
export function when(time) {
  return new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}
