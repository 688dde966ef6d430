import type { Frame, Still, Tables } from "../data";
import { card, fill, h, onKeys, searchBox, size, swatch } from "../dom";
import * as format from "../format";
import { buildTree, type FlameNode, framesOf, SLIVER } from "./flame_tree";

const ROW = 22; // pixels
const MOST_CELLS = 5000;

interface Cell {
  node: FlameNode;
  depth: number;
  left: number;
  width: number;
  element: HTMLButtonElement;
}

export class FlameView {
  readonly element: HTMLElement;
  private readonly when = h("span", "when");
  private readonly matched = h("output", "matched dim");
  private readonly graph = h("div", "graph");
  private readonly readout = h("div", "readout");
  private readonly fold = h("input", { type: "checkbox", checked: true });
  private still?: Still;
  private root?: FlameNode;
  private zoomed: string[] = []; // keys from the root, so that it outlasts a change of moment
  private cells: Cell[] = [];
  private query = "";

  constructor(private readonly tables: Tables) {
    const search = searchBox("Search frames", (query) => {
      this.query = query;
      this.highlight();
    });
    const kinds = { user: "your code", python: "installed Python", native: "native", folded: "folded", op: "op" };
    const legend = Object.entries(kinds).map(([kind, name]) => h("span", "", swatch(`frame-${kind}`), name));
    this.element = card(
      "flame",
      ["Stacks ", this.when],
      [this.matched, h("label", "", this.fold, "Fold framework frames"), search],
      h("div", "scroller", this.graph),
      h("div", "footer", this.readout, h("div", "legend", legend)),
    );
    this.fold.addEventListener("change", () => this.still && this.show(this.still));
    const sideways = (by: number) => () =>
      this.move((cell, index) => [this.cells[index + by]].find((next) => next?.depth === cell.depth));
    onKeys(this.graph, {
      ArrowLeft: sideways(-1),
      ArrowRight: sideways(1),
      ArrowUp: () => this.move(({ node }) => this.cells.find((other) => other.node === node.parent)),
      ArrowDown: () => this.move(({ node }) => this.cells.find((other) => other.node.parent === node)),
      Escape: () => this.root && this.zoomTo(this.root),
    });
  }

  show(still: Still): void {
    this.still = still;
    this.root = buildTree(this.tables, still, this.fold.checked);
    this.when.textContent = format.moment(still);
    this.draw(this.root);
  }

  private draw(root: FlameNode): void {
    const path = [root];
    for (const key of this.zoomed) {
      const child = path[path.length - 1].children.get(key);
      if (!child) break;
      path.push(child);
    }
    const focus = path[path.length - 1];
    this.cells = path.map((node, depth) => this.cell(node, depth, 0, 1));
    for (let index = path.length - 1; index < this.cells.length && this.cells.length < MOST_CELLS; index++) {
      const { node, depth } = this.cells[index];
      let { left } = this.cells[index];
      for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
        const width = child.bytes / focus.bytes;
        if (!(width >= SLIVER)) break;
        this.cells.push(this.cell(child, depth + 1, left, width));
        left += width;
      }
    }
    this.cells[path.length - 1].element.tabIndex = 0;
    this.graph.style.height = `${(this.cells[this.cells.length - 1].depth + 1) * ROW}px`;
    fill(
      this.graph,
      this.cells.map((cell) => cell.element),
    );
    this.describe(focus);
    this.highlight();
  }

  private cell(node: FlameNode, depth: number, left: number, width: number): Cell {
    const attributes = { type: "button", tabindex: -1, class: `frame-${node.kind}`, "aria-label": node.label };
    const element = h("button", attributes, width > 0.02 && node.label, width > 0.12 && size(node.bytes));
    Object.assign(element.style, { top: `${depth * ROW}px`, left: `${left * 100}%`, width: `${width * 100}%` });
    element.addEventListener("click", () => this.zoomTo(node));
    for (const arrival of ["pointerenter", "focus"]) element.addEventListener(arrival, () => this.describe(node));
    return { node, depth, left, width, element };
  }

  private zoomTo(node: FlameNode): void {
    this.zoomed = [];
    let root = node;
    for (; root.parent; root = root.parent) this.zoomed.unshift(root.key);
    this.draw(root);
    this.cells[this.zoomed.length].element.focus();
  }

  private move(next: (cell: Cell, index: number) => Cell | undefined): void {
    const index = this.cells.findIndex((cell) => cell.element === document.activeElement);
    if (index >= 0) next(this.cells[index], index)?.element.focus();
  }

  private describe(node: FlameNode): void {
    const [frame] = node.frames;
    const folded = node.kind === "folded";
    fill(
      this.readout,
      h("b", "", size(node.bytes)),
      h("span", "dim", `${format.share(node.bytes, this.root?.bytes ?? 0)} in ${format.count(node.count, "block")}`),
      h("span", "", node.label),
      folded ? h("span", "dim", format.count(node.frames.size, "frame")) : h("code", "", frame?.source ?? frame?.file),
    );
  }

  private highlight(): void {
    const text = (frame: Frame) => [frame.function, frame.place, frame.file, frame.source].join("\n").toLowerCase();
    const matches = new Set(this.query ? this.tables.frames.filter((frame) => text(frame).includes(this.query)) : []);
    this.graph.classList.toggle("searching", this.query !== "");
    for (const { node, element } of this.cells) {
      element.classList.toggle(
        "match",
        [...node.frames].some((frame) => matches.has(frame)),
      );
    }
    let bytes = 0;
    for (const [innermost, held] of this.query ? (this.still?.stacks ?? []) : []) {
      if (framesOf(this.tables, innermost).some((frame) => matches.has(this.tables.frames[frame]))) bytes += held;
    }
    fill(this.matched, this.query && [size(bytes), ` match (${format.share(bytes, this.root?.bytes ?? 0) || "0%"})`]);
  }
}
