// A pool's members: their tiles or squares by zone, and the details of one.

import { advice, age, make, when } from "./parts.js";

/** Above this many members, a node is a square and not a tile. */
const MOST_TILES = 24;
/** Above this many, the squares are small. */
const MOST_SQUARES = 600;

/** @type {Record<string, {tone: string, glyph: string, words: string}>} */
const LOOKS = {
  UpToDate: { tone: "good", glyph: "✓", words: "Up to date" },
  Verifying: { tone: "busy", glyph: "◐", words: "Verifying" },
  Rebooting: { tone: "busy", glyph: "↻", words: "Rebooting" },
  Draining: { tone: "busy", glyph: "▼", words: "Draining" },
  Staged: { tone: "ready", glyph: "○", words: "Staged" },
  Staging: { tone: "idle", glyph: "↓", words: "Staging" },
  Pending: { tone: "idle", glyph: "·", words: "Pending" },
  Unknown: { tone: "warn", glyph: "~", words: "Unknown phase" },
  NotReporting: { tone: "warn", glyph: "?", words: "Not reporting" },
  NotReady: { tone: "warn", glyph: "×", words: "NotReady" },
  RollingBack: { tone: "bad", glyph: "↺", words: "Rolling back" },
  RolledBack: { tone: "bad", glyph: "←", words: "Rolled back" },
  Degraded: { tone: "bad", glyph: "!", words: "Degraded" },
  InDoubt: { tone: "warn", glyph: "≠", words: "In doubt" },
  OnTrial: { tone: "warn", glyph: "⇄", words: "On trial" },
};

/** @param {string} state */
export function look(state) {
  return LOOKS[state] ?? LOOKS.Unknown;
}

/** @param {string} state */
export function sign(state) {
  const element = make("span", `sign ${look(state).tone}`, look(state).glyph);
  element.setAttribute("aria-hidden", "true");
  return element;
}

/** A doubt or a trial says more about a node than its state does. @param {Member} node */
function shownState(node) {
  if (node.onTrial) return "OnTrial";
  return node.inDoubt && node.state === "UpToDate" ? "InDoubt" : node.state;
}

/** @param {Member} node */
function phase(node) {
  const words = node.fault && node.phase ? `${look(node.phase).words}, degraded` : look(shownState(node)).words;
  // `since` is when the phase began, and not the doubt or the trial.
  if (!node.since || shownState(node) !== node.state) return make("span", "", words);
  const time = make("time", "", age(node.since));
  time.setAttribute("datetime", node.since);
  return make("span", "", words, make("span", "faint", " for ", time));
}

/** @param {Member} node @param {boolean} isTile @param {string | undefined} leftOut How it is set aside, if it is. */
function nodeButton(node, isTile, leftOut) {
  const { tone, glyph, words } = look(shownState(node));
  const remark = node.fault?.reason ?? (node.waitingFor ? `Waits for ${node.waitingFor}` : !node.ready && "NotReady");
  const button = isTile
    ? make(
        "button",
        `tile ${tone}`,
        sign(shownState(node)),
        make("strong", "", node.name),
        phase(node),
        node.imageVersion && make("code", "faint", node.imageVersion),
        leftOut !== undefined && make("b", "", leftOut === "Held" ? "On hold" : leftOut),
        remark && make("span", "faint", remark),
      )
    : make("button", `sign ${tone}`, glyph);
  button.title = `${node.name}: ${words}${remark ? `\n${remark}` : ""}`;
  if (!isTile) button.setAttribute("aria-label", button.title);
  button.dataset.node = node.name;
  const searchable = [
    [node.name, node.zone, node.version, node.imageVersion],
    [node.state, words, node.phase, node.phase && look(node.phase).words, remark],
    [!node.ready && "NotReady, not ready", leftOut, leftOut === "Held" && "on hold"],
  ];
  button.dataset.words = searchable.flat().filter(Boolean).join("\n").toLowerCase();
  return button;
}

/** @param {Pool} pool */
export function zones(pool) {
  const areTiles = pool.nodes.length <= MOST_TILES;
  const names = [...new Set(pool.nodes.map((node) => node.zone ?? ""))].sort(new Intl.Collator("en", { numeric: true }).compare);
  const leftOut = new Map(pool.leftOut.map(({ name, kind }) => [name, kind]));
  return names.map((zone) => {
    const nodes = pool.nodes.filter((node) => (node.zone ?? "") === zone);
    const updated = nodes.filter((node) => node.state === "UpToDate").length;
    const buttons = nodes.map((node) => nodeButton(node, areTiles, leftOut.get(node.name)));
    // A zone is one stop for the Tab key, and the arrow keys move within it.
    for (const [index, button] of buttons.entries()) button.tabIndex = areTiles || index === 0 ? 0 : -1;
    const name = zone || (names.length > 1 ? "No zone" : "Nodes");
    return make(
      "section",
      "",
      make("h3", "", name, make("span", "", `${updated} of ${nodes.length} updated`)),
      make("div", areTiles ? "tiles" : pool.nodes.length > MOST_SQUARES ? "cells dense" : "cells", ...buttons),
    );
  });
}

/** @param {Member} node @param {Doubt[]} doubts @param {() => void} onClose */
export function detail(node, doubts, onClose) {
  const failure = node.lastFailure;
  const rows = Object.entries({
    Phase: phase(node),
    Fault: node.fault && `${node.fault.reason}: ${node.fault.message}`,
    "Waits for": node.waitingFor,
    Evidence: doubts.length > 0 && make("div", "", ...doubts.map((doubt) => make("p", "", doubt.message))),
    Node: node.ready ? "Ready" : "NotReady",
    Version: node.imageVersion,
    Zone: node.zone,
    Slot: node.slot,
    Agent: node.agentVersion,
    "Failed on": failure && `${failure.imageVersion}, ${when(failure.at)}`,
    Cause: failure && failure.fault.message !== node.fault?.message && failure.fault.message,
    "Failed units": failure?.units.join(", "),
  }).flatMap(([name, value]) => (value ? [make("dt", "", name), make("dd", "", value)] : []));
  const close = make("button", "close", "Close");
  close.addEventListener("click", onClose);
  const title = make("div", "title", sign(shownState(node)), make("b", "", node.name), close);
  const log = make("p", "faint", ...advice(failure ? `For the log: \`kubectl bootc-rollout explain ${node.name}\`` : ""));
  return [title, make("dl", "", ...rows), log];
}
