// The chart's controls, legend and tooltip.
import type { Band, Device, Point, Process, Still, Tables, Timeline } from "../data";
import { type Child, choice, fill, h, iconButton, onKeys, size, swatch } from "../dom";
import * as format from "../format";
import { Surface } from "../surface";
import { backdrop, Chart, lastUpTo, MARGIN, type View } from "./chart";

const NEAR = 6; // pixels
const NARROWEST = 8; // microseconds or events

export interface Picker {
  pick(still: Still): void;
  step(by: number): void;
}

// Where a few long pauses take most of the time, the work would be slivers on the time axis.
export function clearerAxis(process: Process, { time }: Timeline): keyof Point {
  const whole = time[time.length - 1] - time[0];
  const gaps = time.slice(1).map((end, index) => end - time[index]);
  const paused = gaps.filter((gap) => gap > whole / 25).reduce((sum, gap) => sum + gap, 0);
  return process.itemised_since || paused < whole / 2 ? "time" : "event";
}

export class TimelineView {
  readonly tools: Child;
  readonly body: Child;
  private readonly view: View;
  private readonly surface: Surface;
  private readonly chart: Chart;
  private readonly legend = h("div", "legend");
  private readonly range = h("output", "range dim");

  constructor(
    private readonly tables: Tables,
    private readonly process: Process,
    private readonly device: Device,
    private readonly options: { picker?: Picker; ceiling?: number; axis?: keyof Point },
  ) {
    const { holders, categories } = device.timeline;
    this.view = {
      axis: options.axis ?? clearerAxis(process, device.timeline),
      from: 0,
      to: 1,
      bands: holders,
      ceiling: options.ceiling,
    };
    const keys = "Plus and minus zoom, 0 shows all, Shift and the arrows pan, and the arrows pick a moment.";
    this.surface = new Surface(`Memory over time. ${keys}`, () => this.chart.draw());
    this.chart = new Chart(this.surface, process, device, this.view);
    this.tools = [
      this.range,
      categories.length > 0 &&
        choice("Stack by", [
          ["Holders", () => this.stack(holders)],
          ["Categories", () => this.stack(categories)],
        ]),
      choice(
        "Axis",
        [
          ["Time", () => this.setAxis("time")],
          ["Events", () => this.setAxis("event")],
        ],
        this.view.axis === "time" ? 0 : 1,
      ),
      h(
        "div",
        "choice",
        iconButton("−", "Zoom out", () => this.zoom(2)),
        iconButton("+", "Zoom in", () => this.zoom(0.5)),
        iconButton("↔", "Show the whole run", () => this.reset()),
      ),
    ];
    this.body = [this.surface.element, this.legend];
    this.listen();
    this.stack(holders);
    this.reset();
  }

  show(still: Still): void {
    const { view } = this;
    view.picked = still;
    const [position, half] = [still[view.axis], (view.to - view.from) / 2];
    if (position < view.from || position > view.to) this.setRange(position - half, position + half);
    else this.surface.redraw();
  }

  private extent(): [number, number] {
    const { timeline, stills } = this.device;
    const positions = timeline[this.view.axis];
    const all = [positions[0], positions[positions.length - 1], ...stills.map((still) => still[this.view.axis])];
    const [first, last] = [Math.min(...all), Math.max(...all)];
    return [first, Math.max(last + (last - first) / 200, first + NARROWEST)];
  }

  private setRange(from: number, to: number): void {
    const [first, last] = this.extent();
    const width = Math.min(Math.max(to - from, NARROWEST), last - first);
    const start = Math.max(first, Math.min((from + to - width) / 2, last - width));
    Object.assign(this.view, { from: start, to: start + width });
    const name = (at: number) =>
      this.view.axis === "time" ? format.time(at, width / 100) : format.number(Math.round(at));
    this.range.value = width < (last - first) * 0.9999 ? `${name(start)} to ${name(start + width)}` : "";
    this.surface.hideTip();
    this.surface.redraw();
  }

  private reset(): void {
    this.setRange(...this.extent());
  }

  private zoom(factor: number, around?: number): void {
    const { from, to, picked, axis } = this.view;
    const centre = around ?? (picked && picked[axis] >= from && picked[axis] <= to ? picked[axis] : (from + to) / 2);
    this.setRange(centre - (centre - from) * factor, centre + (to - centre) * factor);
  }

  private pan(widths: number): void {
    const { from, to } = this.view;
    this.setRange(from + (to - from) * widths, to + (to - from) * widths);
  }

  private setAxis(axis: keyof Point): void {
    this.view.axis = axis;
    this.reset();
  }

  private stack(bands: Band[]): void {
    const { timeline } = this.device;
    this.view.bands = bands.filter((band) => band.bytes.some((bytes) => bytes > 0));
    const entry = (shade: string, name: string, title?: string) => h("span", { title }, swatch(shade), name);
    const ranked = [...this.view.bands].sort((a, b) => a.rank - b.rank);
    fill(
      this.legend,
      ranked.map((band) => entry(`band${band.rank}`, band.name, `${band.name}\n${this.sourceOf(band) ?? ""}`)),
      timeline.requested.some((_, index) => this.rest(index) > 0) && entry("rest", "other live memory"),
      backdrop(timeline)
        .reverse()
        .map(({ shade, name }) => entry(shade, name)),
      timeline.refusals.length > 0 && h("span", "", h("b", "mark", "▼"), "refused request"),
    );
    this.surface.redraw();
  }

  private sourceOf(band: Band): string | undefined {
    return band.holder === null ? undefined : this.tables.frames[this.tables.holders[band.holder].frames[0]]?.source;
  }

  private rest(index: number): number {
    return this.view.bands.reduce((left, band) => left - band.bytes[index], this.device.timeline.requested[index]);
  }

  private distance(point: Point, x: number): number {
    return Math.abs(this.chart.x(point[this.view.axis]) - x);
  }

  // Of the moments close by, a named one, else the fullest.
  private pickAt(x: number): void {
    const { stills } = this.device;
    const nearest = Math.min(...stills.map((still) => this.distance(still, x)));
    const close = stills.filter((still) => this.distance(still, x) <= Math.max(nearest, NEAR));
    const live = (still: Still) => still.device.current.requested_bytes ?? 0;
    close.sort((a, b) => Number(a.at === "time") - Number(b.at === "time") || live(b) - live(a));
    this.options.picker?.pick(close[0]);
  }

  private hover(x: number, y: number): void {
    const { timeline } = this.device;
    const index = this.chart.shown[Math.floor(x - MARGIN.left)] ?? -1;
    if (index < 0) {
      this.surface.hideTip();
      return;
    }
    const time = this.view.axis === "time" ? this.chart.positionAt(x) : timeline.time[index];
    const starts = this.process.steps.map(([, start]) => start);
    const [step, next] = this.process.steps.slice(lastUpTo(starts, time) >>> 0).map(([number]) => number);
    const steps = next > step + 1 ? `steps ${step} to ${next - 1}` : step && `step ${step}`;
    const row = (shade: string, name: string, bytes: number) =>
      bytes > 0 && h("div", "row", h("span", "", shade && swatch(shade), name), size(bytes));
    const refusal = timeline.refusals.find((mark) => this.distance(mark, x) <= NEAR);
    const more = refusal && refusal.count > 1 ? `, and ${format.number(refusal.count - 1)} more` : "";
    const wanted = refusal?.bytes ? format.bytes(refusal.bytes) : "a request";
    this.surface.showTip(x, y, [
      h("b", "", format.time(time), steps ? ` · ${steps}` : ""),
      refusal && h("div", "bad", `Refused ${wanted} at ${this.tables.holders[refusal.holder].name}${more}`),
      backdrop(timeline).map(({ shade, name, column }) => row(shade, name, column[index])),
      h("div", "row total", "live", size(timeline.requested[index])),
      row("rest", "other live memory", this.rest(index)),
      [...this.view.bands].reverse().map((band) => row(`band${band.rank}`, band.name, band.bytes[index])),
    ]);
  }

  private listen(): void {
    const { canvas } = this.surface;
    let pressed: number | undefined;
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      pressed = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
      if (pressed === undefined || Math.abs(offsetX - pressed) < NEAR) return this.hover(offsetX, offsetY);
      this.view.dragged = [Math.min(pressed, offsetX), Math.max(pressed, offsetX)];
      this.surface.hideTip();
      this.surface.redraw();
    });
    for (const ending of ["pointerup", "pointercancel"] as const) {
      canvas.addEventListener(ending, (event) => {
        const { dragged } = this.view;
        this.view.dragged = undefined;
        if (dragged) this.setRange(this.chart.positionAt(dragged[0]), this.chart.positionAt(dragged[1]));
        else if (pressed !== undefined && ending === "pointerup") this.pickAt(event.offsetX);
        pressed = undefined;
      });
    }
    canvas.addEventListener("dblclick", () => this.reset());
    // A plain turn of the wheel still scrolls the page. A pinch arrives with Ctrl.
    const wheel = (event: WheelEvent) => {
      const turn = Math.max(-50, Math.min(50, event.deltaY));
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(turn / 100), this.chart.positionAt(event.offsetX));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX / this.chart.columns);
      else return;
      event.preventDefault();
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
    const arrow = (by: number) => (event: KeyboardEvent) =>
      event.shiftKey || !this.options.picker ? this.pan(by / 4) : this.options.picker.step(by);
    onKeys(canvas, {
      ArrowLeft: arrow(-1),
      ArrowRight: arrow(1),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      "0": () => this.reset(),
      Escape: () => this.reset(),
    });
  }
}
