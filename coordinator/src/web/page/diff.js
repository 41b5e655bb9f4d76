// What a pool's target changes.

import { make, prose, someOf } from "./parts.js";

/** @param {Change} change */
function describe({ name, from, to }) {
  if (from && to) return `${name} ${from} → ${to}`;
  return from ? `${name} ${from} (removed)` : `${name} ${to} (added)`;
}

/** @param {number} bytes */
function size(bytes) {
  return bytes < 2 ** 20 ? `${Math.ceil(bytes / 2 ** 10)} KiB` : `${Math.ceil(bytes / 2 ** 20)} MiB`;
}

/** @param {string[]} items */
function list(items) {
  return items.length > 0 && make("ul", "facts", ...items.map((item) => make("li", "", make("code", "", item))));
}

/** @param {string} pool @param {Diff["groups"][number]} group */
function note(pool, { nodes, nodeCount, imageVersion, changes }) {
  const { downloadBytes, packageCounts: counts } = changes;
  const title = make("p", "", make("b", "", `From ${imageVersion ?? changes.from}`), ` on ${someOf(nodes, nodeCount)}`);
  if (downloadBytes !== undefined) title.append(make("span", "faint", `, ${size(downloadBytes)} to download`));
  return make(
    "div",
    "note idle",
    title,
    list([...(changes.components ?? []).map(describe), ...(changes.arguments ?? [])]),
    counts ? make("p", "", `Packages: ${counts.changed} changed, ${counts.added} added, ${counts.removed} removed`) : null,
    list((changes.packages ?? []).map(describe)),
    changes.abridged ? make("p", "faint", ...prose(`\`kubectl bootc-rollout diff ${pool}\` lists them all.`)) : null,
    ...(changes.unknown ?? []).map((why) => make("p", "faint", `Unknown: ${why}`)),
  );
}

/** @param {Pool} pool */
export function changes({ name, diff }) {
  if (!diff || diff.groups.length + diff.cannotTell.length === 0) return [];
  const others = diff.nodesInOtherGroups > 0 && make("p", "faint", `${diff.nodesInOtherGroups} more with yet other changes`);
  const silent = diff.cannotTell.map(({ nodes, nodeCount, why }) =>
    make("p", "faint", `Unknown on ${someOf(nodes, nodeCount)}: ${why}`),
  );
  return [
    make("h3", "", "What the image changes", diff.groups.length > 1 && make("span", "", "the nodes differ")),
    make("div", "changes", ...diff.groups.map((group) => note(name, group)), others, ...silent),
  ];
}
