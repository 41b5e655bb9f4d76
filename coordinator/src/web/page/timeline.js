// A pool's past: its revisions, and who held a slot when.

import { make, span, when } from "./parts.js";

const OUTCOME_TONES = { "In progress": "busy", Stopped: "bad", Completed: "good", Halted: "bad", Superseded: "idle" };
const MOST_HEIGHT_PX = 250;
const LANE_PX = 22;

/** @param {Pool} pool */
export function history(pool) {
  const rows = pool.history.map(({ digest, imageVersion, operation, startedAt, endedAt, outcome, inDoubt, failed }) => {
    const what = [imageVersion ?? digest?.slice(7, 19), operation && `operation ${operation}`].filter(Boolean);
    const took = endedAt && ` after ${span(Date.parse(endedAt) - Date.parse(startedAt))}`;
    const whileOpen = pool.outcome === "Stuck" ? "Stopped" : "In progress";
    const result = outcome === "InProgress" ? whileOpen : outcome;
    const row = make(
      "li",
      "",
      make("span", "faint", when(startedAt)),
      make("code", "", what.join(" with ")),
      make("span", OUTCOME_TONES[result], make("b", "", result), took ?? null, inDoubt && result !== "Halted" ? ", in doubt" : null),
      make("span", "faint", failed.map(({ node, reason }) => `${reason} on ${node}`).join(", ")),
    );
    row.title = digest ?? "";
    return row;
  });
  return rows.length > 0 ? [make("h3", "", "History"), make("ul", "history", ...rows)] : [];
}

/**
 * Slots change their names, so each turn goes into the first lane that is free.
 * @param {Turn[]} turns
 * @param {number} now
 */
export function timeline(turns, now) {
  const spans = turns.map((turn) => ({ ...turn, start: Date.parse(turn.from), end: turn.to ? Date.parse(turn.to) : now }));
  if (spans.length === 0) return [];
  spans.sort((a, b) => a.start - b.start);
  const first = spans[0].start;
  const last = Math.max(...spans.map(({ end }) => end));
  const percent = (/** @type {number} */ length) => `${(100 * length) / Math.max(1, last - first)}%`;
  /** When each lane is free again. @type {number[]} */
  const freeAt = [];
  const lanes = spans.map(({ start, end }) => {
    const free = freeAt.findIndex((at) => at <= start);
    const lane = free >= 0 ? free : freeAt.length;
    freeAt[lane] = end;
    return lane;
  });
  const height = Math.min(LANE_PX, MOST_HEIGHT_PX / freeAt.length);
  const bars = spans.map(({ node, start, end, to, failed }, index) => {
    const [tone, words] = failed ? ["bad", "failed"] : to ? ["good", "released"] : ["busy", "held"];
    const bar = make("span", tone, height === LANE_PX && `${failed ? "! " : ""}${node}`);
    const left = percent(start - first);
    const width = percent(end - start);
    Object.assign(bar.style, { left, width, top: `${lanes[index] * height}px`, height: `${height}px` });
    bar.title = `${node}: ${words}, ${span(end - start)} from ${when(start)}`;
    return bar;
  });
  const chart = make("div", height === LANE_PX ? "timeline named" : "timeline", ...bars);
  chart.style.height = `${freeAt.length * height}px`;
  return [
    make("h3", "", "Timeline", make("span", "", `${spans.length} ${spans.length === 1 ? "turn" : "turns"} in the slots over ${span(last - first)}`)),
    chart,
    make("p", "axis faint", make("span", "", when(first)), make("span", "", when(last))),
  ];
}
