// The evidence for and against a pool's image.

import { make, when } from "./parts.js";

/** @type {Record<string, string>} */
const STAGE_WORDS = {
  OnTrial: "On trial",
  AwaitingTrial: "Awaits a trial",
  FailsElsewhere: "Fails elsewhere too",
};

/** @param {Doubt} doubt */
function note({ subject, stage, proven, open, since, message }) {
  const tone = proven ? "bad" : open ? "warn" : "idle";
  const title = make("p", "", make("strong", "", proven ? "Proven" : (STAGE_WORDS[stage] ?? stage)), ` ${subject} `);
  title.append(make("span", "faint", `since ${when(since)}`));
  return make("div", `note ${tone}`, title, make("p", "", message));
}

/** @param {Verdict} verdict */
function standing({ undone, judged, probationEnds, doubts }) {
  if (undone) return "the pool has gone back from it";
  if (judged) return "it has passed its last probation";
  if (doubts.some((doubt) => doubt.proven)) return "it has failed in a trial";
  return probationEnds ? `last probation until ${when(probationEnds)}` : "it has not been judged good";
}

/** @param {Verdict | null} verdict */
export function evidence(verdict) {
  if (!verdict || (!verdict.seen && verdict.doubts.length === 0)) return [];
  const title = make("h3", "", `Evidence on ${verdict.imageVersion}`, make("span", "", standing(verdict)));
  return [title, make("div", "doubts", verdict.seen && make("p", "", verdict.seen), ...verdict.doubts.map(note))];
}

/** The doubts that show on a node or last did, and those that were tried there. @param {Verdict | null} verdict @param {string} node */
export function doubtsAbout(verdict, node) {
  return verdict?.doubts.filter(({ nodes, finding }) => nodes.includes(node) || finding?.startsWith(`${node}:`)) ?? [];
}
