// The parts of `report --json` and `diff --json` that the page shows. Null is unknown.

export interface SourceLine {
  file: string;
  line: number | null;
  function: string;
  source?: string;
}

export interface Request {
  device: number | null;
  requested_bytes: number | null;
  limit_bytes: number | null;
  frames: SourceLine[];
  call: string | null;
  op: string | null;
  dtype: string | null;
  shape: number[] | null;
}

export interface Totals {
  requested_bytes: number | null;
  reserved_bytes: number | null;
}

export interface DeviceState {
  total_bytes?: number | null;
  current: Totals;
  peak: Totals;
  ledger: { name: string; bytes: number; shade: string }[];
  unknown_rows?: string[];
  managed_bytes?: number;
  other_processes?: { pid: number; bytes: number | null }[];
  pools: { limit_bytes: number | null }[];
  fragmentation?: {
    hole_bytes: number;
    hole_count: number;
    largest_hole_bytes: number;
    segment_count: number;
    pins: { hole_bytes: number; bytes: number; count: number; frame: SourceLine | null }[];
  } | null;
}

export interface ProcessSummary {
  trace: string;
  host: string;
  pid: number | null;
  rank: number;
  command?: string[];
  failed: boolean;
  peak_requested_bytes: number | null;
  gpus: { device: number; total_bytes: number | null }[];
}

export interface Finding {
  pattern: string;
  bytes: number;
  summary: string;
  line: SourceLine | null;
  evidence: string[];
  fixes: string[];
}

export interface Trial {
  name: string;
  capacity_bytes: number | null;
  peak_reserved_bytes: number | null;
  passes_failure: boolean | null;
  summary: string;
}

export interface Report {
  verdict: {
    cause: string;
    title: string;
    summary: string;
    line: SourceLine | null;
    evidence: string[];
    fixes: string[];
    wont_help: string[];
  };
  failure: Request | null;
  survived: {
    count: number;
    largest: Request | null;
    groups: { count: number; largest: Request }[];
  };
  diagnosis?: { findings: Finding[] } | null;
  remedies?: { not_replayed: string | null; trials: Trial[] } | null;
  process: ProcessSummary;
  frameworks: { name: string; version: string | null }[];
  settings: Record<string, string>;
  trace: { events: number };
  notes: string[];
}

export interface Difference {
  name: string;
  a_bytes: number | null;
  b_bytes: number | null;
  delta_bytes: number | null;
  a_frame?: SourceLine | null;
  b_frame?: SourceLine | null;
}

export interface DiffSide {
  trace: string;
  at: string;
  peak_requested_bytes: number | null;
  peak_reserved_bytes: number | null;
}

export interface Diff {
  summary: string;
  a: DiffSide;
  b: DiffSide;
  lines: Difference[];
  ops: Difference[];
  categories: Difference[];
  ledger: Difference[];
  settings: { name: string; a: string | null; b: string | null }[];
  notes: string[];
}
