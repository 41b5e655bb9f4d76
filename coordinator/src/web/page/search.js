// The search for nodes: it counts the matches, dims the rest, and leads to each match in turn.

import { byId, nodeButtons } from "./parts.js";

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const wanted = () => filter.value.trim().toLowerCase();
const isMatch = (/** @type {HTMLElement} */ button) => button.dataset.words?.includes(wanted()) ?? false;

/** Call this whenever the nodes have been drawn. */
export function markMatches() {
  const buttons = nodeButtons();
  for (const button of buttons) button.classList.toggle("dimmed", !isMatch(button));
  const count = buttons.filter(isMatch).length;
  const words = count === 0 ? "No match" : `${count} of ${buttons.length} nodes`;
  const text = wanted() ? words : "";
  // A screen reader would read an unchanged count out again.
  if (byId("found").textContent !== text) byId("found").textContent = text;
}

/** @param {(name: string | undefined) => void} select Shows the details of a node. */
export function startSearch(select) {
  filter.addEventListener("input", () => {
    markMatches();
    if (wanted()) nodeButtons().find(isMatch)?.scrollIntoView({ block: "nearest" });
  });
  filter.addEventListener("keydown", ({ key, shiftKey }) => {
    const matches = nodeButtons().filter(isMatch);
    if (key !== "Enter" || !wanted() || matches.length === 0) return;
    if (shiftKey) matches.reverse();
    const current = matches.findIndex((button) => button.getAttribute("aria-pressed") === "true");
    const next = matches[(current + 1) % matches.length];
    select(next.dataset.node);
    next.scrollIntoView({ block: "start" });
  });
}
