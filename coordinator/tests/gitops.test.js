// Runs the shipped health checks against statuses, in Lua 5.1 and a CEL library. Argo CD and Flux are not run.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { URL } from "node:url";

import { run } from "@bufbuild/cel";
import { parse } from "yaml";

const shipped = (name) => parse(readFileSync(new URL(`../../config/gitops/${name}`, import.meta.url), "utf8"));
const script = shipped("argocd-cm.yaml").data["resource.customizations.health.bootc-rollout.dev_RolloutPool"];
const [expressions] = shipped("flux-kustomization.yaml").spec.healthCheckExprs;

/** `summary` is the reason of Ready and of Stalled. */
function pool(state, health, observedGeneration = 2, summary = state) {
  const condition = (type, reason, holds) => ({ type, reason, status: holds ? "True" : "False", message: type });
  const conditions = [
    condition("UpToDate", state, state === "AllUpdated"),
    condition("Degraded", health, health !== "Healthy"),
    condition("Ready", summary, summary === "AllUpdated"),
    condition("Stalled", summary, ["StepFailed", "ImageInDoubt"].includes(summary)),
  ];
  return { metadata: { generation: 2 }, status: { observedGeneration, conditions } };
}

function lua(value) {
  if (typeof value !== "object") return JSON.stringify(value);
  const field = ([key, it]) => (Array.isArray(value) ? lua(it) : `${key} = ${lua(it)}`);
  return `{${Object.entries(value).map(field).join(", ")}}`;
}

/** Argo CD gives a script only the base library. */
function argo(object) {
  const input = `local check = setfenv(function() ${script} end, {obj = ${lua(object)}, ipairs = ipairs})
    local health = check()
    io.write(health.status, ": ", health.message)`;
  return execFileSync("lua5.1", ["-"], { input, encoding: "utf8" });
}

/** The first expression that holds decides. */
function flux(object) {
  const holds = (name) => {
    const result = run(expressions[name], object);
    assert.equal(typeof result, "boolean", `${name}: ${result}`);
    return result;
  };
  return ["inProgress", "failed", "current"].find(holds) ?? "inProgress";
}

for (const [state, health, inArgo, inFlux] of [
  ["AllUpdated", "Healthy", "Healthy: UpToDate", "current"],
  ["AllUpdated", "TagResolutionError", "Healthy: UpToDate", "current"],
  ["RolloutInProgress", "Healthy", "Progressing: UpToDate", "inProgress"],
  ["RolloutInProgress", "NodeDegraded", "Progressing: UpToDate", "inProgress"],
  ["GateClosed", "Healthy", "Progressing: UpToDate", "inProgress"],
  ["WaitingForWorkloads", "ImageInDoubt", "Progressing: UpToDate", "inProgress"],
  ["ImageInDoubt", "ImageInDoubt", "Degraded: UpToDate", "failed"],
  ["Paused", "Healthy", "Suspended: UpToDate", "inProgress"],
  ["WaitingForApproval", "Healthy", "Suspended: UpToDate", "inProgress"],
  ["WindowClosed", "Healthy", "Suspended: UpToDate", "inProgress"],
  ["NoSlots", "Healthy", "Suspended: UpToDate", "inProgress"],
  ["RolloutHalted", "RolloutHalted", "Degraded: Degraded", "failed"],
  ["SlotsDegraded", "NodeDegraded", "Degraded: Degraded", "failed"],
  ["StepFailed", "NodeDegraded", "Degraded: Degraded", "failed"],
  ["NodeDegraded", "NodeDegraded", "Degraded: Degraded", "failed"],
  ["InvalidSpec", "InvalidSpec", "Degraded: Degraded", "failed"],
  ["TagResolutionError", "TagResolutionError", "Degraded: Degraded", "failed"],
]) {
  test(`${state} with ${health}`, () => {
    assert.deepEqual([argo(pool(state, health)), flux(pool(state, health))], [inArgo, inFlux]);
  });
}

test("a pool whose members are all updated is not healthy until its image is judged", () => {
  const inProbation = pool("AllUpdated", "Healthy", 2, "InProbation");
  assert.deepEqual([argo(inProbation), flux(inProbation)], ["Progressing: UpToDate", "inProgress"]);
  const inDoubt = pool("AllUpdated", "ImageInDoubt", 2, "ImageInDoubt");
  assert.deepEqual([argo(inDoubt), flux(inDoubt)], ["Degraded: UpToDate", "failed"]);
});

test("a status of an earlier generation is neither healthy nor failed", () => {
  for (const stale of [pool("AllUpdated", "Healthy", 1), pool("RolloutHalted", "RolloutHalted", 1)]) {
    assert.match(argo(stale), /^Progressing: The coordinator/);
    assert.equal(flux(stale), "inProgress");
  }
});

test("a pool that no coordinator has seen is in progress", () => {
  const crd = parse(readFileSync(new URL("../../config/cluster/crd.yaml", import.meta.url), "utf8"));
  const schema = crd.spec.versions[0].schema.openAPIV3Schema.properties.status;
  assert.deepEqual(schema.default, {});
  const unseen = { metadata: { generation: 1 }, status: { observedGeneration: schema.properties.observedGeneration.default } };
  assert.match(argo(unseen), /^Progressing/);
  assert.equal(flux(unseen), "inProgress");
});

test("a pool with no status at all is progressing in Argo CD", () => {
  assert.match(argo({ metadata: { generation: 1 } }), /^Progressing/);
});
