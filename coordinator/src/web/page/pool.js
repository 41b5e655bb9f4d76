// The parts of a pool's card that are about the pool as a whole.

import { look, sign } from "./nodes.js";
import { NAMES_SHOWN, make, prose, someOf, when } from "./parts.js";

const SLOTS_SHOWN = 12;
const OUTCOME_TONES = { Done: "good", UnderWay: "busy", Stuck: "bad" };
const SLOT_TONES = { Free: "idle", Held: "busy", Committed: "busy", Withdrawn: "warn", Degraded: "bad" };

const shorten = (/** @type {string} */ image) => image.replace(/(sha256:[0-9a-f]{12})[0-9a-f]{52}$/, "$1");

/** @param {Pool} pool */
export function heading(pool) {
  const resolved = pool.targetDigest && !pool.image?.endsWith(pool.targetDigest) ? pool.targetDigest : null;
  const facts = Object.entries({
    Version: pool.imageVersion,
    Image: pool.image,
    Digest: resolved,
    Available: pool.availableDigest,
    Operation: pool.operation,
    Started: pool.startedAt && when(pool.startedAt),
    "Waits until": pool.waitsUntil && when(pool.waitsUntil),
    "Ends about": pool.estimatedEnd && when(pool.estimatedEnd),
    "Expedited until": pool.expeditedUntil && when(pool.expeditedUntil),
  }).flatMap(([name, value]) => (value ? [make("li", "", `${name} `, make("code", "", shorten(value)))] : []));
  const title = make(
    "div",
    "title",
    make("h2", "", pool.name),
    make("span", `badge ${OUTCOME_TONES[pool.outcome]}`, pool.state),
    pool.paused && pool.state !== "Paused" && make("span", "badge warn", "Paused"),
    make("span", "total", make("strong", "", String(pool.updated)), ` of ${pool.nodes.length} updated`),
  );
  const leftOut = pool.leftOut.slice(0, NAMES_SHOWN).map(({ name, kind, why, imageVersion }) =>
    make("li", "", `${kind} `, make("code", "", name), imageVersion && `, which runs ${imageVersion}`, why && `: ${why}`),
  );
  const more = pool.leftOut.length - leftOut.length;
  return [title, make("ul", "facts", ...facts), make("ul", "facts", ...leftOut, more > 0 && `and ${more} more`)];
}

/** @param {Pool} pool */
export function problems(pool) {
  const state = [
    ...pool.why.map((why) => make("p", "", ...prose(why))),
    ...pool.next.map((next) => make("p", "", make("b", "", "Next: "), ...prose(next))),
  ];
  const notes = pool.problems.map(({ reason, nodes, nodeCount, message, wayOut }) =>
    make(
      "div",
      "note bad problem",
      make("p", "", make("strong", "", reason), nodeCount > 0 && ` on ${someOf(nodes, nodeCount)}`),
      make("p", "", nodeCount > 1 && `${nodes[0]}: `, message),
      make("p", "", make("b", "", "Way out: "), ...prose(wayOut)),
    ),
  );
  return state.length > 0 ? [make("div", `note ${OUTCOME_TONES[pool.outcome]}`, ...state), ...notes] : notes;
}

/** @param {Pool} pool */
export function progress(pool) {
  const parts = pool.counts.map(({ state, nodes }) => {
    const part = make("span", look(state).tone);
    part.style.flexGrow = String(nodes);
    return part;
  });
  const legend = pool.counts.map(({ state, nodes }) =>
    make("li", "", sign(state), make("b", "", String(nodes)), look(state).words),
  );
  return parts.length > 0 ? [make("div", "bar", ...parts), make("ul", "legend", ...legend)] : [];
}

/** @param {Pool} pool */
export function slots(pool) {
  const held = pool.slots.filter((slot) => slot.holder !== null).length;
  const degraded = pool.slots.filter((slot) => slot.state === "Degraded");
  const ordered = [...degraded, ...pool.slots.filter((slot) => slot.state !== "Degraded")];
  const items = ordered.slice(0, SLOTS_SHOWN).map(({ name, state, holder }) => {
    const item = make("li", SLOT_TONES[state], holder && `${holder} `, make("span", "faint", state.toLowerCase()));
    item.title = name;
    return item;
  });
  const more = ordered.length - items.length;
  return [
    make("h3", "", "Slots", make("span", "", `${held} of ${pool.maxUnavailable} held, ${ordered.length - held} on offer`)),
    make("ul", "slots", ...items, more > 0 && make("li", "idle", `and ${more} more`)),
  ];
}
