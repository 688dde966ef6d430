// Merges a moment's stacks into a tree.
import type { Frame, Still, Tables } from "../data";

export const SLIVER = 0.002; // of the width

export interface FlameNode {
  key: string;
  label: string;
  kind: Frame["kind"] | "folded" | "root";
  frames: Set<Frame>; // more than one where it is folded
  bytes: number;
  count: number;
  parent?: FlameNode;
  children: Map<string, FlameNode>;
}

type Level = Pick<FlameNode, "key" | "label" | "kind"> & { frames: Frame[] };

// Outermost first.
export function framesOf(tables: Tables, innermost: number): number[] {
  const frames = [];
  for (let node = innermost; node !== 0; node = tables.parents[node]) frames.push(tables.node_frames[node]);
  return frames.reverse();
}

// A run of frames in one package becomes one level, together with the native code that it calls.
function levelsOf(tables: Tables, innermost: number, fold: boolean): Level[] {
  const levels: Level[] = [];
  for (const index of framesOf(tables, innermost)) {
    const frame = tables.frames[index];
    const last = levels.at(-1);
    if (!fold || frame.kind === "user" || frame.kind === "op") {
      const label = frame.kind === "native" && frame.function ? frame.function : `${frame.function} ${frame.place}`;
      levels.push({ key: String(index), label: label.trim(), kind: frame.kind, frames: [frame] });
    } else if (last?.kind === "folded" && (frame.kind === "native" || last.label === frame.package)) {
      last.frames.push(frame);
    } else {
      const label = frame.kind === "native" ? "native code" : frame.package;
      levels.push({ key: `in ${label}`, label, kind: "folded", frames: [frame] });
    }
  }
  // Every Python job starts in the interpreter's own native code.
  return fold && levels.length > 2 && levels[0].label === "native code" ? levels.slice(1) : levels;
}

function make({ key, label, kind }: Level, parent?: FlameNode): FlameNode {
  return { key, label, kind, frames: new Set(), bytes: 0, count: 0, parent, children: new Map() };
}

// Children too narrow to draw go under one node, which can be zoomed into.
function gatherSlivers(node: FlameNode): void {
  const slivers = [...node.children.values()].filter((child) => child.bytes < node.bytes * SLIVER);
  if (slivers.length > 1 && (node.key !== "slivers" || slivers.length < node.children.size)) {
    const group = make({ key: "slivers", label: `${slivers.length} smaller`, kind: "folded", frames: [] }, node);
    node.children.set(group.key, group);
    for (const sliver of slivers) {
      node.children.delete(sliver.key);
      group.children.set(sliver.key, sliver);
      sliver.parent = group;
      group.bytes += sliver.bytes;
      group.count += sliver.count;
      for (const frame of sliver.frames) group.frames.add(frame);
    }
  }
  for (const child of node.children.values()) gatherSlivers(child);
}

export function buildTree(tables: Tables, still: Still, fold: boolean): FlameNode {
  const root = make({ key: "", label: "all live blocks", kind: "root", frames: [] });
  for (const [innermost, bytes, count] of still.stacks) {
    let node = root;
    for (const level of levelsOf(tables, innermost, fold)) {
      const child = node.children.get(level.key) ?? make(level, node);
      node.children.set(level.key, child);
      for (const frame of level.frames) child.frames.add(frame);
      node = child;
    }
    for (let outer: FlameNode | undefined = node; outer; outer = outer.parent) {
      outer.bytes += bytes;
      outer.count += count;
    }
  }
  gatherSlivers(root);
  return root;
}
