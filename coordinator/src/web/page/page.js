// The cluster view.

import { fill, make, prose, span, when } from "./parts.js";
import { history, timeline } from "./timeline.js";

const POLL_MS = 2000;
const DEADLINE_MS = 20000;
/** Above this many members, a node is a square and not a tile. */
const MOST_TILES = 24;
/** Above this many, the squares are small. */
const MOST_SQUARES = 600;
const SLOTS_SHOWN = 12;
const NAMES_SHOWN = 10;

/** @type {Record<string, [tone: string, sign: string, words: string]>} */
const LOOKS = {
  UpToDate: ["good", "✓", "Up to date"],
  Verifying: ["busy", "◐", "Verifying"],
  Rebooting: ["busy", "↻", "Rebooting"],
  Draining: ["busy", "▼", "Draining"],
  Staged: ["ready", "○", "Staged"],
  Staging: ["idle", "↓", "Staging"],
  Pending: ["idle", "·", "Pending"],
  Unknown: ["warn", "~", "Unknown phase"],
  NotReporting: ["warn", "?", "Not reporting"],
  NotReady: ["warn", "×", "NotReady"],
  RollingBack: ["bad", "↺", "Rolling back"],
  RolledBack: ["bad", "←", "Rolled back"],
  Degraded: ["bad", "!", "Degraded"],
};
const OUTCOME_TONES = { Done: "good", UnderWay: "busy", Stuck: "bad" };
const SLOT_TONES = { Free: "idle", Held: "busy", Committed: "busy", Withdrawn: "warn", Degraded: "bad" };

/** @type {View} */
let view = { time: "", warning: null, pools: [] };
/** @type {Turn[]} */
let turns = [];
/** How far the coordinator's clock is ahead of the browser's. */
let skew = 0;
/** @type {string | undefined} */
let selected;
/** @type {Map<string, HTMLElement>} */
const cards = new Map();

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const look = (/** @type {string} */ state) => LOOKS[state] ?? LOOKS.Unknown;
const shorten = (/** @type {string} */ image) => image.replace(/(sha256:[0-9a-f]{12})[0-9a-f]{52}$/, "$1");
const squares = () => [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-node]"))];

/** @param {string[]} names @param {number} count */
function someOf(names, count) {
  const shown = names.slice(0, NAMES_SHOWN);
  return shown.join(", ") + (count > shown.length ? ` and ${count - shown.length} more` : "");
}

/** @param {string} since */
function age(since) {
  return span(Date.now() + skew - Date.parse(since));
}

/** @param {Member} node */
function phase(node) {
  const words = node.fault && node.phase ? `${look(node.phase)[2]}, degraded` : look(node.state)[2];
  const time = node.since && make("time", "", age(node.since));
  if (time) time.setAttribute("datetime", node.since ?? "");
  return make("span", "", words, time && make("span", "faint", " for ", time));
}

/** @param {string} state */
function sign(state) {
  const element = make("span", `sign ${look(state)[0]}`, look(state)[1]);
  element.setAttribute("aria-hidden", "true");
  return element;
}

/** @param {Pool} pool */
function heading(pool) {
  const resolved = pool.targetDigest && !pool.image?.endsWith(pool.targetDigest) ? pool.targetDigest : null;
  const facts = Object.entries({
    Version: pool.imageVersion,
    Image: pool.image,
    Digest: resolved,
    Available: pool.availableDigest,
    Operation: pool.operation,
    Started: pool.startedAt && when(pool.startedAt),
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
function problems(pool) {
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
function progress(pool) {
  const parts = pool.counts.map(({ state, nodes }) => {
    const part = make("span", look(state)[0]);
    part.style.flexGrow = String(nodes);
    return part;
  });
  const legend = pool.counts.map(({ state, nodes }) =>
    make("li", "", sign(state), make("b", "", String(nodes)), look(state)[2]),
  );
  return parts.length > 0 ? [make("div", "bar", ...parts), make("ul", "legend", ...legend)] : [];
}

/** @param {Pool} pool */
function slots(pool) {
  const held = pool.slots.filter((slot) => slot.holder !== null).length;
  const ordered = pool.slots.toSorted((a, b) => Number(b.state === "Degraded") - Number(a.state === "Degraded"));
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

/** @param {Member} node @param {boolean} isTile */
function square(node, isTile) {
  const [tone, glyph, words] = look(node.state);
  const remark = node.fault?.reason ?? (node.waitingFor ? `Waits for ${node.waitingFor}` : !node.ready && "NotReady");
  const button = isTile
    ? make(
        "button",
        `tile ${tone}`,
        sign(node.state),
        make("strong", "", node.name),
        phase(node),
        node.imageVersion && make("code", "faint", node.imageVersion),
        remark && make("span", "faint", remark),
      )
    : make("button", `sign ${tone}`, glyph);
  button.title = `${node.name}: ${words}${remark ? `\n${remark}` : ""}`;
  if (!isTile) button.setAttribute("aria-label", button.title);
  button.dataset.node = node.name;
  const found = [node.name, node.state, words, node.phase, node.version, node.imageVersion, remark || ""];
  button.dataset.words = found.join(" ").toLowerCase();
  return button;
}

/** @param {Pool} pool */
function zones(pool) {
  const areTiles = pool.nodes.length <= MOST_TILES;
  const names = [...new Set(pool.nodes.map((node) => node.zone ?? ""))].sort();
  return names.map((zone) => {
    const nodes = pool.nodes.filter((node) => (node.zone ?? "") === zone);
    const updated = nodes.filter((node) => node.state === "UpToDate").length;
    const buttons = nodes.map((node) => square(node, areTiles));
    // A zone is one stop for the Tab key, and the arrow keys move within it.
    buttons.forEach((button, index) => (button.tabIndex = areTiles || index === 0 ? 0 : -1));
    const name = zone || (names.length > 1 ? "No zone" : "Nodes");
    return make(
      "section",
      "",
      make("h3", "", name, make("span", "", `${updated} of ${nodes.length} updated`)),
      make("div", areTiles ? "tiles" : pool.nodes.length > MOST_SQUARES ? "cells dense" : "cells", ...buttons),
    );
  });
}

/** @param {Pool} pool */
function card(pool) {
  const parts = () => ["", "problems", "", "", "", "zones", ""].map((classes) => make("div", classes));
  const element = cards.get(pool.name) ?? make("article", "pool", ...parts());
  cards.set(pool.name, element);
  const [head, notes, bar, seats, lanes, grid, past] = element.children;
  fill(head, { ...pool, nodes: pool.nodes.length, slots: null }, () => heading(pool));
  fill(notes, [pool.outcome, pool.why, pool.next, pool.problems], () => problems(pool));
  fill(bar, pool.counts, () => progress(pool));
  fill(seats, [pool.slots, pool.maxUnavailable], () => slots(pool));
  // Stored times have whole seconds.
  const began = Date.parse(pool.startedAt ?? "") || 0;
  const own = turns.filter((turn) => turn.pool === pool.name && (!turn.to || Date.parse(turn.to) >= began + 1000));
  fill(lanes, [own, own.some((turn) => !turn.to) && view.time], () => timeline(own, Date.parse(view.time)));
  fill(grid, pool.nodes, () => zones(pool));
  fill(past, pool.history, () => history(pool));
  return element;
}

/** @param {Member} node */
function detail(node) {
  const failure = node.lastFailure;
  const rows = Object.entries({
    Phase: phase(node),
    Fault: node.fault && `${node.fault.reason}: ${node.fault.message}`,
    "Waits for": node.waitingFor,
    Node: node.ready ? "Ready" : "NotReady",
    Version: node.imageVersion,
    Zone: node.zone,
    Slot: node.slot,
    Agent: node.agentVersion,
    "Failed on": failure && `${failure.imageVersion}, ${when(failure.at)}`,
    Cause: failure && failure.fault.message !== node.fault?.message && failure.fault.message,
    "Failed units": failure?.units.join(", "),
  }).flatMap(([name, value]) => (value ? [make("dt", "", name), make("dd", "", value)] : []));
  const close = make("button", "", "Close");
  close.addEventListener("click", () => select(undefined));
  const title = make("div", "title", sign(node.state), make("b", "", node.name), close);
  const log = make("p", "faint", ...prose(failure ? `For the log: \`kubectl bootc-rollout explain ${node.name}\`` : ""));
  return [title, make("dl", "", ...rows), log];
}

/** @param {string | undefined} name */
function select(name) {
  selected = name;
  const node = view.pools.flatMap((pool) => pool.nodes).find((it) => it.name === selected);
  byId("detail").hidden = !node;
  fill(byId("detail"), node ?? null, () => (node ? detail(node) : []));
  const wanted = filter.value.trim().toLowerCase();
  for (const button of squares()) {
    button.setAttribute("aria-pressed", String(button.dataset.node === selected));
    button.classList.toggle("dimmed", !button.dataset.words?.includes(wanted));
  }
}

function draw() {
  const focused = document.activeElement instanceof HTMLElement ? document.activeElement.dataset.node : undefined;
  const rank = (/** @type {Pool} */ pool) =>
    pool.outcome === "Stuck" ? 0 : pool.problems.length > 0 ? 1 : pool.outcome === "UnderWay" ? 2 : 3;
  const pools = view.pools.toSorted((a, b) => rank(a) - rank(b));
  const [names, elements] = [pools.map((pool) => pool.name), pools.map(card)];
  [...cards.keys()].filter((name) => !names.includes(name)).forEach((name) => cards.delete(name));
  fill(byId("pools"), names, () => elements);
  byId("none").hidden = pools.length > 0;
  document.title = pools.some((pool) => rank(pool) < 2) ? "(!) bootc-rollout" : "bootc-rollout";
  select(selected);
  if (focused) squares().find((button) => button.dataset.node === focused)?.focus({ preventScroll: true });
}

/** @param {string | null} warning */
function warn(warning) {
  fill(byId("warning"), warning, () => [new Text(warning ?? "")]);
  byId("warning").hidden = warning === null;
  document.body.classList.toggle("stale", warning !== null);
}

async function poll() {
  try {
    const signal = AbortSignal.timeout(DEADLINE_MS);
    const [response, past] = await Promise.all(["api/pools", "api/timeline"].map((path) => fetch(path, { signal })));
    if (response.ok) {
      view = await response.json();
      turns = past.ok ? (await past.json()).turns : turns;
      skew = Date.parse(view.time) - Date.now();
      byId("link").textContent = `Updated at ${new Date().toLocaleTimeString()}`;
      warn(view.warning);
      draw();
    } else {
      warn(await response.text());
    }
  } catch (error) {
    warn(`The coordinator does not answer, so this may be out of date. Is the port-forward running? (${error})`);
  }
  setTimeout(poll, POLL_MS);
}

byId("pools").addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("[data-node]") : null;
  if (button instanceof HTMLElement) select(button.dataset.node);
});
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") select(undefined);
  if (!(target instanceof HTMLElement) || !target.dataset.node || event.altKey || event.metaKey) return;
  const row = /** @type {HTMLElement[]} */ ([...(target.parentElement?.children ?? [])]);
  const width = row.filter((button) => button.offsetTop === row[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -width, ArrowDown: width }[key];
  const next = step && row[row.indexOf(target) + step];
  if (next) {
    event.preventDefault();
    next.focus();
    select(next.dataset.node);
  }
});
filter.addEventListener("input", () => select(selected));
setInterval(() => document.querySelectorAll("time").forEach((time) => (time.textContent = age(time.dateTime))), 1000);
poll();
