// What viewer/html writes into the page. Times are microseconds.
import type { DeviceState, Diff, ProcessSummary, Report } from "./report";

export interface Frame {
  function: string;
  place: string;
  file: string;
  package: string;
  kind: "user" | "python" | "native" | "op";
  source?: string;
}

export interface Tables {
  texts: string[];
  frames: Frame[];
  holders: { name: string; frames: number[] }[];
  // The tree of stacks, whose root is node 0.
  parents: number[];
  node_frames: number[];
}

export interface Band {
  name: string;
  holder: number | null;
  rank: number;
  bytes: number[];
}

export interface Point {
  time: number;
  event: number;
}

export interface Refusal extends Point {
  bytes: number | null;
  holder: number;
  count: number;
}

// An entry of each column is one state of the device, which holds until the next.
export interface Timeline {
  pooled: boolean;
  time: number[];
  event: number[];
  requested: number[];
  reserved: number[];
  tracked: number[];
  in_use: number[] | null;
  holders: Band[];
  categories: Band[];
  refusals: Refusal[];
}

export enum Kind {
  Block,
  Pin,
  Waiting,
  Hole,
  Mixed,
}

export type Piece = [kind: Kind, bytes: number, holder?: number, shape?: number, blocks?: number, holeBytes?: number];
export type Segment = [address: string, count: number, pooled: boolean, traits: number, pieces: Piece[]];
export type Group = [bytes: number, count: number, work: number];
export type Holding = [holder: number, bytes: number, count: number, groupCount: number, groups: Group[]];

// A moment that the page has in full.
export interface Still extends Point {
  at: "failure" | "refusal" | "peak" | "end" | "time" | "input"; // the last, for an input that has no history
  reported: boolean;
  device: DeviceState;
  holders: Holding[];
  unlisted_holders: [count: number, bytes: number];
  stacks: [node: number, bytes: number, count: number][];
  map: Segment[];
}

export interface Device {
  ordinal: number; // -1 is pinned host memory
  named: boolean; // a log may not say which GPU it was
  name: string;
  capacity: number;
  has_history: boolean;
  timeline: Timeline;
  stills: Still[];
}

export interface Process {
  index: number; // in the overview
  headline: string;
  fault_text: string;
  stated_text: string;
  report: Report;
  device: number;
  devices: Device[];
  steps: [number: number, time: number][];
  itemised_since: number;
}

export interface Page {
  diff?: Diff;
  overview?: ProcessSummary[];
  ranks_text?: string;
  processes: Process[];
  tables: Tables;
}

function undoDifferences(timeline: Timeline): void {
  const { time, event, requested, reserved, tracked, in_use, holders, categories } = timeline;
  const bands = [...holders, ...categories].map((band) => band.bytes);
  for (const column of [time, event, requested, reserved, tracked, in_use ?? [], ...bands]) {
    for (let index = 1; index < column.length; index++) column[index] += column[index - 1];
  }
}

export async function load(base64: string): Promise<Page> {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const page: Page = await new Response(stream).json();
  for (const device of page.processes.flatMap((process) => process.devices)) undoDifferences(device.timeline);
  return page;
}

// The class that colours a holder, wherever it is drawn.
export function shadeOf(timeline: Timeline, name: string): string {
  const band = timeline.holders.find((some) => some.name === name);
  return band ? `band${band.rank}` : "rest";
}
