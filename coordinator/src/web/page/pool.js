// The parts of a pool's card that are about the pool as a whole.

import { look, sign } from "./nodes.js";
import { NAMES_SHOWN, advice, make, prose, someOf, when, withCopyButton } from "./parts.js";

const SLOTS_SHOWN = 12;
const OUTCOME_TONES = { Done: "good", UnderWay: "busy", Stuck: "bad" };
const SUSPENSIONS = { Paused: "Paused", OnHold: "On hold" };
const SLOT_TONES = { Free: "idle", Held: "busy", Committed: "busy", Withdrawn: "warn", Degraded: "bad" };

const shorten = (/** @type {string} */ image) => image.replace(/(sha256:[0-9a-f]{12})[0-9a-f]{52}$/, "$1");

const FIRST_POOL = `apiVersion: bootc-rollout.dev/v1alpha1
kind: RolloutPool
metadata:
  name: workers
spec:
  nodeSelector:
    matchLabels:
      pool: workers
  image:
    ref: registry.example/os:v2
`;

/** What the page shows while there is no pool. */
export function firstSteps() {
  const step = (/** @type {string} */ text) => make("li", "", make("p", "", ...advice(text)));
  const file = step("Save this as pool.yaml, with your own image:");
  file.append(withCopyButton(make("pre", "", FIRST_POOL)));
  return [
    make("h2", "", "There is no RolloutPool yet"),
    make("p", "faint", "A pool names some nodes, and the image that they are to run."),
    make(
      "ol",
      "",
      step("Label each of its nodes: `kubectl label node NODE pool=workers`"),
      file,
      step("See what would reboot: `kubectl bootc-rollout plan -f pool.yaml`"),
      step("Start the rollout: `kubectl apply -f pool.yaml`"),
    ),
  ];
}

/** The colour and the words of the pool's badge. @param {Pool} pool */
function standing({ stop, suspension, outcome, state }) {
  if (stop) return { tone: "bad", words: "Stopped" };
  if (suspension) return { tone: "warn", words: SUSPENSIONS[suspension] };
  return { tone: OUTCOME_TONES[outcome], words: state };
}

/** @param {Pool} pool */
export function heading(pool) {
  const { tone, words } = standing(pool);
  const reason = pool.stop?.reason ?? pool.state;
  const images = pool.undoneVersion
    ? { Target: pool.imageVersion, Undone: pool.undoneVersion, "The spec still names": pool.image }
    : { Version: pool.imageVersion, Image: pool.image };
  const resolved = pool.targetDigest && !pool.image?.endsWith(pool.targetDigest) ? pool.targetDigest : null;
  const facts = Object.entries({
    ...images,
    [pool.undoneVersion ? "Target digest" : "Digest"]: resolved,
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
    make("span", `badge ${tone}`, words),
    reason !== words && make("span", "faint", reason),
    pool.paused && words !== "Paused" && make("span", "badge warn", "Paused"),
    make("span", "total", make("strong", "", String(pool.updated)), ` of ${pool.nodes.length} updated`),
  );
  const leftOut = pool.leftOut.slice(0, NAMES_SHOWN).map(({ name, kind, why, imageVersion }) =>
    make("li", "", `${kind} `, make("code", "", name), imageVersion && `, which runs ${imageVersion}`, why && `: ${why}`),
  );
  const more = pool.leftOut.length - leftOut.length;
  return [title, make("ul", "facts", ...facts), make("ul", "facts", ...leftOut, more > 0 && `and ${more} more`)];
}

/** A stop, or else what the pool waits for. @param {Pool} pool */
function state({ name, stop, why, next, verdict }) {
  const waits = why.map((wait) => make("p", "", ...prose(wait)));
  const steps = next.map((step) => make("p", "next", make("b", "", "Next: "), ...advice(step)));
  if (!stop) return [...waits, ...steps];
  const isCauseInEvidence = verdict?.doubts.some((doubt) => doubt.message === stop.cause);
  const explain = `Other ways out: \`kubectl bootc-rollout explain pool/${name}\``;
  return [
    make("p", "stop", make("strong", "", "Stopped: "), stop.what),
    make("p", "", stop.now),
    ...steps,
    ...(stop.cause && !isCauseInEvidence ? [make("p", "faint", `Cause: ${stop.cause}`)] : []),
    // The first is the stop itself.
    ...waits.slice(1),
    ...(stop.otherWays.length > 0 ? [make("p", "faint", ...advice(explain))] : []),
  ];
}

/** Beside a stop, which names the one thing to do, a problem has no way out. @param {Pool} pool */
export function problems(pool) {
  const untold = pool.problems.filter((problem) => !problem.inStop);
  const notes = untold.map(({ reason, nodes, nodeCount, message, wayOut }) =>
    make(
      "div",
      "note bad problem",
      make("p", "", make("strong", "", reason), nodeCount > 0 && ` on ${someOf(nodes, nodeCount)}`),
      make("p", "", nodeCount > 1 && `${nodes[0]}: `, message),
      !pool.stop && make("p", "", make("b", "", "Way out: "), ...advice(wayOut)),
    ),
  );
  const lines = state(pool);
  return lines.length > 0 ? [make("div", `note ${standing(pool).tone}`, ...lines), ...notes] : notes;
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
