// A canvas that stays sharp, follows the theme, and has a tooltip.
import { type Child, fill, h } from "./dom";

export class Surface {
  readonly canvas: HTMLCanvasElement;
  readonly element: HTMLElement;
  readonly pen: CanvasRenderingContext2D;
  width = 0;
  height = 0;
  private readonly tip = h("div", { class: "tip", role: "status", hidden: true });
  private readonly colours = new Map<string, string>();

  constructor(
    name: string,
    private readonly paint: () => void,
  ) {
    this.canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": name });
    this.element = h("div", "surface", this.canvas, this.tip);
    this.pen = this.canvas.getContext("2d") as CanvasRenderingContext2D;
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
    this.canvas.addEventListener("theme", () => {
      this.colours.clear();
      this.redraw();
    });
    for (const leaving of ["pointerleave", "blur"]) this.canvas.addEventListener(leaving, () => this.hideTip());
  }

  redraw(): void {
    this.width = this.canvas.clientWidth;
    this.height = this.canvas.clientHeight;
    if (this.width === 0) return;
    this.canvas.width = Math.round(this.width * devicePixelRatio);
    this.canvas.height = Math.round(this.height * devicePixelRatio);
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${getComputedStyle(this.canvas).fontFamily}`;
    this.pen.textBaseline = "middle";
    this.paint();
  }

  // One of the style sheet's variables.
  colour(name: string): string {
    const colour = this.colours.get(name) ?? getComputedStyle(this.canvas).getPropertyValue(`--${name}`);
    this.colours.set(name, colour);
    return colour;
  }

  box(shade: string, x: number, y: number, width: number, height: number): void {
    this.pen.fillStyle = this.colour(shade);
    this.pen.fillRect(x, y, width, height);
  }

  text(shade: string, text: string, x: number, y: number, align: CanvasTextAlign = "left"): void {
    this.pen.fillStyle = this.colour(shade);
    this.pen.textAlign = align;
    this.pen.fillText(text, x, y);
  }

  // Its tip is at (x, y), and points down.
  triangle(shade: string, x: number, y: number): void {
    this.pen.fillStyle = this.colour(shade);
    this.pen.fill(new Path2D(`M${x} ${y}l-4 -6h8z`));
  }

  showTip(x: number, y: number, content: Child): void {
    fill(this.tip, content);
    this.tip.hidden = false;
    const left = x + 16 + this.tip.offsetWidth <= this.width ? x + 16 : x - 16 - this.tip.offsetWidth;
    this.tip.style.left = `${Math.max(0, left)}px`;
    this.tip.style.top = `${Math.max(0, Math.min(y + 12, this.height - this.tip.offsetHeight))}px`;
  }

  hideTip(): void {
    this.tip.hidden = true;
  }
}
