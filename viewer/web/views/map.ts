// The address space: segments end to end on one scale, wrapped over rows.
import { type Device, Kind, type Piece, type Process, type Segment, type Still, shadeOf, type Tables } from "../data";
import { bar, button, type Child, card, fill, h, onKeys, size, sourceLine, swatch } from "../dom";
import * as format from "../format";
import { Surface } from "../surface";

const ROWS = 6;
const HEADROOM = 10; // above each row, for the pins' marks

// `start` and `end` are pixels along the rows, as if they were one.
interface Placed {
  piece: Piece;
  segment: Segment;
  offset: number;
  start: number;
  end: number;
}

const segmentBytes = (segment: Segment) => segment[4].reduce((sum, [, bytes]) => sum + bytes, 0);

export class MapView {
  readonly element: HTMLElement;
  private readonly when = h("span", "when");
  private readonly summary = h("span", "dim");
  private readonly below = h("div", "halves");
  private readonly back = button("Show all segments", () => this.open(undefined), { hidden: true });
  private readonly surface = new Surface(
    "Address space. The arrows go from piece to piece, Enter opens a segment, and Escape shows all.",
    () => this.draw(),
  );
  private still?: Still;
  private opened?: string; // a segment's address
  private placed: Placed[] = [];
  private cursor = -1;

  constructor(
    private readonly tables: Tables,
    private readonly process: Process,
    private readonly device: Device,
  ) {
    const legend = h(
      "div",
      "legend",
      h("span", "", swatch("band0"), "block, coloured as its holder"),
      h("span", "", swatch("holes"), "hole"),
      h("span", "", swatch("largest"), "largest hole"),
      h("span", "", h("b", "mark pin", "▼"), "small block that pins a large hole"),
    );
    const tools = [this.summary, this.back];
    this.element = card("map", ["Address space ", this.when], tools, this.surface.element, legend, this.below);
    const { canvas } = this.surface;
    canvas.addEventListener("pointermove", (event) => this.point(this.find(event)));
    canvas.addEventListener("click", (event) =>
      this.open(this.opened ? undefined : this.placed[this.find(event)]?.segment),
    );
    onKeys(canvas, {
      ArrowLeft: () => this.point(Math.max(0, this.cursor - 1)),
      ArrowRight: () => this.point(Math.min(this.placed.length - 1, this.cursor + 1)),
      Enter: () => this.open(this.placed[this.cursor]?.segment),
      Escape: () => this.open(undefined),
    });
  }

  show(still: Still): void {
    this.still = still;
    const holes = still.device.fragmentation;
    this.when.textContent = format.moment(still);
    this.summary.textContent = holes
      ? `${format.count(holes.segment_count, "segment")}, ${format.count(holes.hole_count, "hole")}`
      : "";
    fill(this.below, this.comparison(still), this.pins(still));
    this.open(still.map.find(([address]) => address === this.opened));
  }

  private open(segment: Segment | undefined): void {
    this.opened = segment?.[0];
    this.back.hidden = !segment;
    this.cursor = -1;
    this.surface.hideTip();
    this.surface.redraw();
  }

  private comparison(still: Still): Child {
    const { failure, survived } = this.process.report;
    const request = still.at === "failure" ? failure : still.at === "refusal" ? survived.largest : null;
    const holes = still.device.fragmentation;
    const refusedHere = request && (request.device ?? -1) === this.device.ordinal;
    const all: [string, number | null | undefined, string][] = [
      ["Refused request", refusedHere ? request.requested_bytes : null, "alarm"],
      ["Largest hole", holes?.largest_hole_bytes, "largest"],
      ["All holes together", holes?.hole_bytes, "holes"],
      ["Free on the card", still.device.ledger.find((row) => row.shade === "free")?.bytes, "free"],
    ];
    // What is far longer than the request and the largest hole fades out, so that those two stay readable.
    const sizes = all.map(([, bytes]) => bytes ?? 0);
    const longest = Math.min(Math.max(...sizes), 3 * Math.max(sizes[0], sizes[1]) || Infinity);
    const rows = all.map(
      ([name, bytes, shade]) =>
        typeof bytes === "number" &&
        h(
          "div",
          "scaled",
          h("span", "", name),
          size(bytes),
          bar(bytes, longest, bytes > longest ? `${shade} cut` : shade),
        ),
    );
    return rows.some(Boolean) && h("div", "comparison", h("h3", "", "To one scale"), rows);
  }

  private pins(still: Still): Child {
    const pins = still.device.fragmentation?.pins ?? [];
    const rows = pins.map(({ frame, hole_bytes, bytes, count }) => [
      h(
        "div",
        "",
        size(hole_bytes),
        h("span", "dim", ` beside ${format.count(count, "block")} (${format.bytes(bytes)})`),
      ),
      frame ? sourceLine(frame) : h("div", "line dim", "no known line"),
    ]);
    return pins.some((pin) => pin.frame) && h("div", "pins", h("h3", "", "Lines whose blocks border holes"), rows);
  }

  private layOut(segments: Segment[]): void {
    const length = this.surface.width * ROWS;
    const total = segments.reduce((sum, segment) => sum + segmentBytes(segment), 0);
    // A gap wider than the segment before it would look like a hole.
    const gaps = segments.map((segment) => Math.min(5, (length * segmentBytes(segment)) / total / 3));
    const scale = (length - gaps.slice(0, -1).reduce((sum, gap) => sum + gap, 0)) / total;
    let start = 0;
    this.placed = segments.flatMap((segment, index) => {
      let offset = 0;
      const pieces = segment[4].map((piece) => {
        const from = offset;
        offset += piece[1];
        return { piece, segment, offset: from, start: start + from * scale, end: start + offset * scale };
      });
      start += offset * scale + gaps[index];
      return pieces;
    });
  }

  private get pitch(): number {
    return Math.floor(this.surface.height / ROWS);
  }

  // Its rectangle on each row that it crosses.
  private boxes({ start, end }: Placed): [number, number, number, number][] {
    const { width } = this.surface;
    const boxes: [number, number, number, number][] = [];
    for (let row = Math.floor(start / width); row * width < end && row < ROWS; row++) {
      const [left, right] = [Math.max(0, start - row * width), Math.min(width, end - row * width)];
      boxes.push([left, row * this.pitch + HEADROOM, right - left, this.pitch - HEADROOM - 1]);
    }
    return boxes;
  }

  private shade([kind, , holder]: Piece): string {
    if (kind === Kind.Waiting) return "slack";
    return holder === undefined ? "holes" : shadeOf(this.device.timeline, this.tables.holders[holder].name);
  }

  private draw(): void {
    const { surface } = this;
    const all = this.still?.map ?? [];
    this.layOut(this.opened ? all.filter(([address]) => address === this.opened) : all);
    if (all.length === 0) surface.text("dim", "Nothing is allocated.", surface.width / 2, surface.height / 2, "center");
    for (const placed of this.placed) {
      const [kind, bytes, , , , holeBytes = 0] = placed.piece;
      for (const [x, y, width, height] of this.boxes(placed)) {
        if (kind === Kind.Hole || holeBytes > 0) this.hatch(x, y, width, height);
        if (kind === Kind.Hole) continue;
        const empty = (height * holeBytes) / bytes;
        surface.box(this.shade(placed.piece), x, y + empty, width > 4 ? width - 0.75 : width, height - empty);
      }
    }
    const largestBytes = this.still?.device.fragmentation?.largest_hole_bytes;
    const largest = this.placed.find(({ piece }) => piece[0] === Kind.Hole && piece[1] === largestBytes);
    if (largest) this.outline(largest, "alarm");
    for (const pin of this.placed.filter(({ piece }) => piece[0] === Kind.Pin)) {
      const [x, y, width, height] = this.boxes(pin)[0] ?? [0, 0, 0, 0];
      const left = Math.min(x, surface.width - 2);
      surface.box(this.shade(pin.piece), left, y, Math.max(2, width), height);
      surface.triangle("ink", Math.max(4, left + Math.max(2, width) / 2), y - 1);
    }
    if (this.placed[this.cursor]) this.outline(this.placed[this.cursor], "ink");
  }

  private hatch(x: number, y: number, width: number, height: number): void {
    const { pen } = this.surface;
    this.surface.box("hatch-back", x, y, width, height);
    if (width < 3) return;
    pen.save();
    pen.beginPath();
    pen.rect(x, y, width, height);
    pen.clip();
    pen.beginPath();
    for (let at = x - (x % 6) - height; at < x + width; at += 6) {
      pen.moveTo(at, y + height);
      pen.lineTo(at + height, y);
    }
    pen.strokeStyle = this.surface.colour("hatch");
    pen.stroke();
    pen.restore();
  }

  private outline(placed: Placed, shade: string): void {
    const { pen } = this.surface;
    pen.strokeStyle = this.surface.colour(shade);
    pen.lineWidth = 1.5;
    for (const box of this.boxes(placed)) pen.strokeRect(...box);
  }

  // A pin may be thinner than the pointer.
  private find({ offsetX, offsetY }: MouseEvent): number {
    const at = Math.floor(offsetY / this.pitch) * this.surface.width + offsetX;
    const pin = this.placed.findIndex(
      ({ piece, start, end }) => piece[0] === Kind.Pin && at > start - 4 && at < end + 4,
    );
    return pin >= 0 ? pin : this.placed.findIndex(({ start, end }) => at >= start && at < end);
  }

  private point(index: number): void {
    if (index !== this.cursor) {
      this.cursor = index;
      this.surface.redraw();
    }
    const placed = this.placed[index];
    const [box] = placed ? this.boxes(placed) : [];
    if (box) this.surface.showTip(box[0] + Math.min(box[2], 200), box[1], this.describe(placed));
    else this.surface.hideTip();
  }

  private describe({ piece, segment, offset }: Placed): Child {
    const [kind, bytes, holder, shape, blocks = 0, holeBytes = 0] = piece;
    const [address, count, pooled, traits] = segment;
    const what = {
      [Kind.Block]: "block",
      [Kind.Pin]: "block that pins a hole",
      [Kind.Waiting]: "block, freed but waiting on a stream",
      [Kind.Hole]: "hole",
      [Kind.Mixed]: `in ${format.count(blocks, "small block")} and ${format.bytes(holeBytes)} of holes`,
    }[kind];
    const owner = holder === undefined ? undefined : this.tables.holders[holder];
    const whole = format.bytes(segmentBytes(segment));
    const start = `0x${(BigInt(`0x${address}`) + BigInt(offset)).toString(16)}`;
    const within = count > 1 ? `among ${count} small segments` : `${start}, in a segment of ${whole}`;
    return [
      h("b", "", `${format.bytes(bytes)} ${what}`),
      owner && h("div", "", swatch(this.shade(piece)), kind === Kind.Mixed && "the largest: ", owner.name),
      owner && h("code", "", this.tables.frames[owner.frames[0]]?.source),
      shape !== undefined && h("div", "", this.tables.texts[shape]),
      h("div", "dim", pooled ? within + this.tables.texts[traits] : `${start}, in no pool's segment`),
    ];
  }
}
