// The cluster view: asks the coordinator, draws a card for each pool, and follows what a person does.

import { changes } from "./diff.js";
import { detail, zones } from "./nodes.js";
import { age, byId, fill, make, nodeButtons, now, setClock, stopClock } from "./parts.js";
import { firstSteps, heading, problems, progress, slots } from "./pool.js";
import { markMatches, startSearch } from "./search.js";
import { history, timeline } from "./timeline.js";
import { doubtsAbout, evidence } from "./verdict.js";

const POLL_MS = 2000;
const DEADLINE_MS = 20000;
/** A request that takes longer gets a warning, and may yet be answered. */
const PATIENCE_MS = 6000;

/** @type {View} */
let view = { time: "", warning: null, pools: [] };
/** @type {Turn[]} */
let turns = [];
/** The name of the node whose details are shown. @type {string | undefined} */
let selected;
/** @type {Map<string, HTMLElement>} */
const cards = new Map();

/** The pool's turns that did not end before its rollout began. @param {Pool} pool */
function turnsOfRollout(pool) {
  // Stored times have whole seconds, so the rollout may have begun up to a second later.
  const began = (Date.parse(pool.startedAt ?? "") || 0) + 1000;
  return turns.filter((turn) => turn.pool === pool.name && (!turn.to || Date.parse(turn.to) >= began));
}

/** @param {Pool} pool */
function card(pool) {
  const parts = () => ["", "problems", "evidence", "", "", "", "zones", "diff", ""].map((classes) => make("div", classes));
  const element = cards.get(pool.name) ?? make("article", "pool", ...parts());
  cards.set(pool.name, element);
  const [head, notes, verdict, bar, slotList, lanes, grid, diff, past] = element.children;
  fill(head, { ...pool, nodes: pool.nodes.length, slots: null, verdict: null, diff: null }, () => heading(pool));
  fill(notes, [pool.outcome, pool.stop, pool.suspension, pool.why, pool.next, pool.problems], () => problems(pool));
  fill(verdict, pool.verdict, () => evidence(pool.verdict));
  fill(bar, pool.counts, () => progress(pool));
  fill(slotList, [pool.slots, pool.maxUnavailable], () => slots(pool));
  const poolTurns = turnsOfRollout(pool);
  // The bar of a turn that is under way grows with the time.
  const growsUntil = poolTurns.some((turn) => !turn.to) && view.time;
  fill(lanes, [poolTurns, growsUntil], () => timeline(poolTurns, now()));
  fill(grid, [pool.nodes, pool.leftOut], () => zones(pool));
  fill(diff, pool.diff, () => changes(pool));
  fill(past, [pool.history, pool.outcome], () => history(pool));
  return element;
}

/** @param {string | undefined} name */
function select(name) {
  selected = name;
  const node = view.pools.flatMap((pool) => pool.nodes).find((member) => member.name === selected);
  const doubts = node ? doubtsAbout(view.pools.find((pool) => pool.nodes.includes(node))?.verdict ?? null, node.name) : [];
  byId("detail").hidden = !node;
  fill(byId("detail"), [node, doubts], () => (node ? detail(node, doubts, close) : []));
  for (const button of nodeButtons()) button.setAttribute("aria-pressed", String(button.dataset.node === selected));
}

/** @param {string | undefined} name */
function focusNode(name) {
  nodeButtons().find((button) => button.dataset.node === name)?.focus({ preventScroll: true });
}

/** Closes the details. If the focus was in them, it goes back to their node. */
function close() {
  if (byId("detail").contains(document.activeElement) || document.activeElement === document.body) focusNode(selected);
  select(undefined);
}

/** A pool with a lower rank is shown first. @param {Pool} pool */
function rank(pool) {
  if (pool.outcome === "Stuck" || pool.stop) return 0;
  if (pool.problems.length > 0) return 1;
  if (pool.outcome === "UnderWay") return 2;
  return 3;
}

function draw() {
  const focused = document.activeElement instanceof HTMLElement ? document.activeElement.dataset.node : undefined;
  const pools = view.pools.toSorted((a, b) => rank(a) - rank(b));
  const names = pools.map((pool) => pool.name);
  const elements = pools.map(card);
  for (const name of cards.keys()) {
    if (!names.includes(name)) cards.delete(name);
  }
  fill(byId("pools"), names, () => elements);
  byId("none").hidden = pools.length > 0;
  const needsAttention = pools.some((pool) => rank(pool) < 2);
  document.title = needsAttention ? "(!) bootc-rollout" : "bootc-rollout";
  select(selected);
  markMatches();
  if (focused) focusNode(focused);
}

function showAges() {
  for (const time of document.querySelectorAll("time")) time.textContent = age(time.dateTime);
}

/** @param {string | null} warning */
function warn(warning) {
  fill(byId("warning"), warning, () => [new Text(warning ?? "")]);
  byId("warning").hidden = warning === null;
  document.body.classList.toggle("stale", warning !== null);
  if (warning !== null) stopClock();
  showAges();
}

/** @param {string} why */
function warnOfSilence(why) {
  warn(`The coordinator does not answer, so this page stands still. Is the port-forward running? (${why})`);
}

async function refresh() {
  const signal = AbortSignal.timeout(DEADLINE_MS);
  const [response, timelineResponse] = await Promise.all(["api/pools", "api/timeline"].map((path) => fetch(path, { signal })));
  if (!response.ok) {
    // The coordinator says in plain text why it cannot answer. A proxy sends a page, or nothing.
    const isPlain = response.headers.get("content-type")?.startsWith("text/plain");
    const why = isPlain ? (await response.text()).trim() : "";
    if (why) warn(`This page stands still. ${why}`);
    else warnOfSilence(`HTTP ${response.status}`);
    return;
  }
  view = await response.json();
  if (timelineResponse.ok) turns = (await timelineResponse.json()).turns;
  if (view.warning === null) {
    setClock(view.time);
    byId("link").textContent = `Updated at ${new Date().toLocaleTimeString()}`;
  }
  warn(view.warning);
  draw();
}

async function poll() {
  const impatience = setTimeout(() => warnOfSilence(`no answer for ${PATIENCE_MS / 1000} s`), PATIENCE_MS);
  await refresh().catch((error) => warnOfSilence(String(error)));
  clearTimeout(impatience);
  setTimeout(poll, POLL_MS);
}

byId("pools").addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("[data-node]") : null;
  if (button instanceof HTMLElement) select(button.dataset.node);
});
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") close();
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
byId("none").append(...firstSteps());
startSearch(select);
setInterval(showAges, 1000);
poll();
