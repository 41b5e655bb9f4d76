// What /api/pools and /api/timeline answer, as far as the page reads it. The source is the overview in coordinator/view.

interface View {
  time: string;
  warning: string | null;
  pools: Pool[];
}

interface Pool {
  name: string;
  state: string;
  outcome: "Done" | "UnderWay" | "Stuck";
  stop: Stop | null;
  suspension: "Paused" | "OnHold" | null;
  why: string[];
  next: string[];
  paused: boolean;
  expeditedUntil: string | null;
  image: string | null;
  imageVersion: string | null;
  undoneVersion: string | null;
  operation: string | null;
  startedAt: string | null;
  waitsUntil: string | null;
  estimatedEnd: string | null;
  targetDigest: string | null;
  availableDigest: string | null;
  updated: number;
  counts: { state: string; nodes: number }[];
  maxUnavailable: number;
  verdict: Verdict | null;
  diff: Diff | null;
  problems: Problem[];
  slots: Slot[];
  nodes: Member[];
  leftOut: { name: string; kind: string; why: string | null; imageVersion: string | null }[];
  history: Rollout[];
}

interface Stop {
  reason: string;
  what: string;
  now: string;
  cause: string | null;
  otherWays: string[];
}

interface Diff {
  groups: { nodes: string[]; nodeCount: number; imageVersion: string | null; changes: Changes }[];
  nodesInOtherGroups: number;
  cannotTell: { nodes: string[]; nodeCount: number; why: string }[];
}

interface Changes {
  from: string;
  downloadBytes?: number;
  components?: Change[];
  arguments?: string[];
  packageCounts?: { changed: number; added: number; removed: number };
  packages?: Change[];
  unknown?: string[];
  abridged?: boolean;
}

interface Change {
  name: string;
  from?: string;
  to?: string;
}

interface Verdict {
  imageVersion: string;
  undone: boolean;
  judged: boolean;
  probationEnds: string | null;
  seen: string | null;
  doubts: Doubt[];
}

interface Doubt {
  subject: string;
  stage: string;
  proven: boolean;
  open: boolean;
  nodes: string[];
  since: string;
  finding: string | null;
  message: string;
}

interface Rollout {
  digest: string | null;
  imageVersion: string | null;
  operation: string | null;
  startedAt: string;
  endedAt: string | null;
  outcome: "InProgress" | "Completed" | "Halted" | "Superseded";
  inDoubt?: boolean;
  failed: { node: string; reason: string }[];
}

interface Turn {
  pool: string;
  node: string;
  from: string;
  to: string | null;
  failed: boolean;
}

interface Fault {
  reason: string;
  message: string;
}

interface Problem {
  reason: string;
  nodes: string[];
  nodeCount: number;
  message: string;
  wayOut: string;
  inStop: boolean;
}

interface Slot {
  name: string;
  state: "Free" | "Held" | "Committed" | "Withdrawn" | "Degraded";
  holder: string | null;
}

interface Member {
  name: string;
  state: string;
  phase: string | null;
  since: string | null;
  ready: boolean;
  zone: string | null;
  version: string | null;
  agentVersion: string | null;
  slot: string | null;
  waitingFor: string | null;
  imageVersion: string | null;
  inDoubt: boolean;
  onTrial: boolean;
  fault: Fault | null;
  lastFailure: { at: string; imageVersion: string; fault: Fault; units: string[] } | null;
}
