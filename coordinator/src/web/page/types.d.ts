// What /api/pools answers, as far as the page reads it. The source is the overview in coordinator/view.

interface View {
  time: string;
  warning: string | null;
  pools: Pool[];
}

interface Pool {
  name: string;
  state: string;
  outcome: "Done" | "UnderWay" | "Stuck";
  why: string[];
  next: string[];
  paused: boolean;
  expeditedUntil: string | null;
  image: string | null;
  operation: string | null;
  targetDigest: string | null;
  availableDigest: string | null;
  updated: number;
  counts: { state: string; nodes: number }[];
  maxUnavailable: number;
  problems: Problem[];
  slots: Slot[];
  nodes: Member[];
  excluded: string[];
}

interface Problem {
  reason: string;
  nodes: string[];
  nodeCount: number;
  message: string;
  wayOut: string;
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
  fault: { reason: string; message: string } | null;
}
