// Draws a device's timeline. Each column of pixels shows the fullest state that falls in it, so no spike is lost.
import type { Band, Device, Point, Process, Still, Timeline } from "../data";
import * as format from "../format";
import type { Surface } from "../surface";

export interface View {
  axis: keyof Point;
  from: number;
  to: number;
  bands: Band[];
  ceiling?: number; // by default, what fits
  picked?: Still;
  dragged?: [number, number];
}

export const MARGIN = { left: 58, right: 8, top: 32, bottom: 30 };
const SECOND = 1e6;
const CLOCK_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200].map((step) => step * SECOND);

// The last index whose value is at most `value`, or -1.
export function lastUpTo(sorted: number[], value: number): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

function roundStep(least: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least) ?? power;
}

// The capacity, unless most of the chart would then be empty.
export function ceilingFor(highest: number, capacity: number): number {
  return capacity > 0 && highest > capacity / 2 ? Math.max(highest, capacity) : highest * 1.1;
}

// The areas behind the bands, tallest first.
export function backdrop(timeline: Timeline): { name: string; shade: string; column: number[] }[] {
  const { in_use, tracked, reserved, pooled } = timeline;
  const outside = tracked.some((bytes, index) => bytes > reserved[index]);
  return [
    ...(in_use ? [{ name: "in use on the card", shade: "card", column: in_use }] : []),
    ...(outside ? [{ name: "all taken from the driver", shade: "beyond", column: tracked }] : []),
    { name: pooled ? "reserved by the pool" : "taken from the driver", shade: "reserved", column: reserved },
  ];
}

export class Chart {
  // For each column of pixels, the state that it shows, or -1.
  shown: number[] = [];
  private readonly areas;
  private ceiling = 1;

  constructor(
    private readonly surface: Surface,
    private readonly process: Process,
    private readonly device: Device,
    private readonly view: View,
  ) {
    this.areas = backdrop(device.timeline);
  }

  get columns(): number {
    return Math.max(1, this.surface.width - MARGIN.left - MARGIN.right);
  }

  x(position: number): number {
    return MARGIN.left + ((position - this.view.from) / (this.view.to - this.view.from)) * this.columns;
  }

  positionAt(x: number): number {
    return this.view.from + ((x - MARGIN.left) / this.columns) * (this.view.to - this.view.from);
  }

  draw(): void {
    const { timeline, capacity } = this.device;
    this.shown = this.fullest(timeline.requested);
    const areas = this.areas.map(({ shade, column }) => ({ shade, heights: read(column, this.fullest(column)) }));
    const live = read(timeline.requested, this.shown);
    const highest = Math.max(1, ...live, ...areas.map((area) => Math.max(...area.heights)));
    this.ceiling = this.view.ceiling ?? ceilingFor(highest, capacity);

    this.drawAxes();
    for (const { shade, heights } of areas) this.area(shade, heights);
    this.drawSteps();
    this.area("rest", live);
    const stacked = this.shown.map(() => 0);
    const layers = this.view.bands.map((band) => {
      read(band.bytes, this.shown).forEach((bytes, column) => {
        stacked[column] += bytes;
      });
      return { shade: `band${band.rank}`, heights: [...stacked] };
    });
    for (const { shade, heights } of layers.reverse()) this.area(shade, heights);
    this.drawLimits();
    this.drawMarks();
  }

  private get floor(): number {
    return this.surface.height - MARGIN.bottom;
  }

  private y(bytes: number): number {
    return this.floor - (bytes / this.ceiling) * (this.floor - MARGIN.top);
  }

  private inView(x: number): boolean {
    return x >= MARGIN.left - 0.5 && x <= MARGIN.left + this.columns + 0.5;
  }

  private fullest(values: number[]): number[] {
    const positions = this.device.timeline[this.view.axis];
    let current = lastUpTo(positions, Math.ceil(this.view.from) - 1);
    return Array.from({ length: this.columns }, (_, column) => {
      const end = this.positionAt(MARGIN.left + column + 1) + (column + 1 === this.columns ? 0.5 : 0);
      let best = current;
      while (current + 1 < positions.length && positions[current + 1] < end) {
        current++;
        if (best < 0 || values[current] >= values[best]) best = current;
      }
      return best;
    });
  }

  private area(shade: string, heights: number[]): void {
    const { pen } = this.surface;
    pen.beginPath();
    pen.moveTo(MARGIN.left, this.floor);
    heights.forEach((bytes, column) => {
      pen.lineTo(MARGIN.left + column, this.y(bytes));
      pen.lineTo(MARGIN.left + column + 1, this.y(bytes));
    });
    pen.lineTo(MARGIN.left + heights.length, this.floor);
    pen.fillStyle = this.surface.colour(shade);
    pen.fill();
  }

  private drawAxes(): void {
    const { surface, view } = this;
    const rise = 2 ** Math.max(0, Math.ceil(Math.log2(this.ceiling / 5.5)));
    for (let bytes = 0; bytes <= this.ceiling; bytes += rise) {
      surface.box("rule", MARGIN.left, Math.round(this.y(bytes)), this.columns, 1);
      surface.text("dim", bytes ? format.bytes(bytes) : "0", MARGIN.left - 8, this.y(bytes), "right");
    }
    const least = ((view.to - view.from) * 120) / this.columns;
    const clockStep = view.axis === "time" && least > 10 * SECOND && CLOCK_STEPS.find((step) => step >= least);
    const step = clockStep || roundStep(least);
    for (let position = Math.ceil(view.from / step) * step; position <= view.to; position += step) {
      const label = view.axis === "time" ? format.time(position, step, view.to) : format.number(position);
      const x = Math.min(this.x(position), surface.width - surface.pen.measureText(label).width / 2);
      surface.text("dim", label, x, this.floor + 20, "center");
    }
  }

  private positionOfTime(time: number): number {
    const { timeline } = this.device;
    return this.view.axis === "time" ? time : timeline.event[Math.max(0, lastUpTo(timeline.time, time - 1))];
  }

  private drawSteps(): void {
    const { surface } = this;
    const steps = this.process.steps
      .map(([number, time]) => ({ number, x: Math.round(this.x(this.positionOfTime(time))) }))
      .filter((step) => this.inView(step.x));
    // Of crowded steps, those that pass a round number.
    const [first, last] = [steps[0], steps[steps.length - 1]];
    const perPixel = first ? (last.number - first.number) / Math.max(1, last.x - first.x) : 0;
    const [lineEvery, labelEvery] = [roundStep(perPixel * 16), roundStep(perPixel * 90)];
    let labelAfter = 0;
    steps.forEach(({ number, x }, index) => {
      const before = steps[index - 1]?.number ?? number - 1;
      const passes = (every: number) => Math.floor(number / every) > Math.floor(before / every);
      if (passes(lineEvery) || passes(labelEvery)) surface.box("step", x, MARGIN.top, 1, this.floor - MARGIN.top);
      if (!passes(labelEvery) || x < labelAfter || x > surface.width - 64) return;
      const label = `step ${format.number(number)}`;
      labelAfter = x + surface.pen.measureText(label).width + 12;
      surface.text("dim", label, x + 4, MARGIN.top + 9);
    });
    const since =
      this.process.itemised_since && Math.min(this.x(this.positionOfTime(this.process.itemised_since)), surface.width);
    if (since > MARGIN.left + 200) surface.text("dim", "Only totals were kept here", MARGIN.left + 8, MARGIN.top + 9);
  }

  private drawLimits(): void {
    const { surface, device } = this;
    const limit = (this.view.picked ?? device.stills[0])?.device.pools.find((pool) => pool.limit_bytes)?.limit_bytes;
    const lines: [string, number][] = [["capacity", device.capacity]];
    if (limit && (!device.capacity || limit < device.capacity * 0.93)) lines.push(["pool's limit", limit]);
    for (const [name, bytes] of lines) {
      if (!bytes) continue;
      const y = Math.round(this.y(Math.min(bytes, this.ceiling)));
      const fits = bytes <= this.ceiling;
      if (!fits && name !== "capacity") continue;
      for (let x = 0; fits && x < this.columns - 4; x += 8) surface.box("ink", MARGIN.left + x, y, 4, 1);
      surface.text("ink", `${name} ${format.bytes(bytes)}${fits ? "" : " ↑"}`, MARGIN.left, y - 9);
    }
  }

  private drawMarks(): void {
    const { surface, view, device } = this;
    const xOf = (point: Point) => Math.min(Math.round(this.x(point[view.axis])), surface.width + 9);
    const stills = device.stills.filter((still) => this.inView(xOf(still)));
    for (const still of view.picked ? stills : []) surface.box("faint", xOf(still), this.floor + 2, 1, 5);
    for (const refusal of device.timeline.refusals) {
      if (this.inView(xOf(refusal))) surface.triangle("alarm", xOf(refusal) + 0.5, MARGIN.top);
    }
    const failedHere = (this.process.report.failure?.device ?? -1) === device.ordinal;
    const failure = stills.find((still) => still.at === "failure");
    if (view.picked && view.picked !== failure && this.inView(xOf(view.picked))) {
      surface.box("ink", xOf(view.picked) - 0.5, MARGIN.top, 2, this.floor - MARGIN.top + 8);
    }
    let taken: [number, number] = [0, 0];
    const label = (shade: string, text: string, x: number) => {
      const width = surface.pen.measureText(text).width;
      let left = Math.max(MARGIN.left, Math.min(x - width / 2, surface.width - width));
      if (left < taken[1] && left + width > taken[0])
        left = taken[0] - width > MARGIN.left ? taken[0] - width : taken[1];
      surface.text(shade, text, left, 8);
      taken = [left - 14, left + width + 14];
    };
    if (failure) {
      const wanted = failedHere && this.process.report.failure?.requested_bytes;
      surface.box("alarm", xOf(failure) - 0.5, MARGIN.top, 2, this.floor - MARGIN.top + 8);
      label("alarm", wanted ? `${format.bytes(wanted)} refused` : "failure", xOf(failure));
    }
    const peak = stills.find((still) => still.at === "peak");
    const peakBytes = peak?.device.current.requested_bytes;
    if (peak && peakBytes) {
      const dot = new Path2D();
      dot.arc(xOf(peak) + 0.5, this.y(peakBytes), 4, 0, 2 * Math.PI);
      surface.pen.fillStyle = surface.colour("ink");
      surface.pen.strokeStyle = surface.colour("surface");
      surface.pen.fill(dot);
      surface.pen.stroke(dot);
      label("ink", `● peak ${format.bytes(peakBytes)}`, xOf(peak));
    }
    if (view.dragged) {
      const [start, end] = view.dragged;
      surface.box("selection", start, MARGIN.top, end - start, this.floor - MARGIN.top);
    }
  }
}

function read(values: number[], indices: number[]): number[] {
  return indices.map((index) => (index < 0 ? 0 : values[index]));
}
