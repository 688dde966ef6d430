// Text only ever becomes text nodes, and the page's policy forbids every other way.
import * as format from "./format";
import type { SourceLine } from "./report";

export type Child = Node | string | null | undefined | false | Child[];
type Attributes = Record<string, string | number | boolean | undefined>;

function nodes(children: Child[]): (Node | string)[] {
  return children.flatMap((child) => (Array.isArray(child) ? nodes(child) : child ? [child] : []));
}

// `classes` may instead be all of the attributes.
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  classes: string | Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof classes === "string" ? { class: classes } : classes)) {
    if (value !== undefined && value !== "") element.setAttribute(name, String(value));
  }
  fill(element, children);
  return element;
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren();
  for (const node of nodes(children)) element.append(node);
}

export function card(id: string, title: Child, tools: Child, ...body: Child[]): HTMLElement {
  return h("section", { id, class: "card" }, h("header", "", h("h2", "", title), h("div", "tools", tools)), body);
}

export function button(label: Child, action: () => void, attributes: Attributes = {}): HTMLButtonElement {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", action);
  return element;
}

export function iconButton(symbol: string, name: string, action: () => void): HTMLButtonElement {
  return button(symbol, action, { class: "icon", "aria-label": name, title: name });
}

// Buttons of which one is pressed.
export function choice(name: string, options: [label: string, action: () => void][], pressed = 0): HTMLElement {
  const buttons = options.map(([label, action], index) => {
    const press = () => {
      for (const other of buttons) other.ariaPressed = String(other === buttons[index]);
      action();
    };
    return button(label, press, { "aria-pressed": index === pressed });
  });
  return h("div", { class: "choice", role: "group", "aria-label": name }, buttons);
}

export function searchBox(name: string, changed: (lowerCase: string) => void): HTMLInputElement {
  const input = h("input", { type: "search", placeholder: name, "aria-label": name, spellcheck: false });
  input.addEventListener("input", () => changed(input.value.trim().toLowerCase()));
  return input;
}

// Rounded, with the exact figure on hover.
export function size(value: number | null | undefined, prefix = ""): HTMLElement {
  if (value === null || value === undefined) return h("span", "dim", "unknown");
  return h("data", { value, title: `${format.number(value)} bytes` }, prefix + format.bytes(value));
}

export function swatch(shade: string): HTMLElement {
  return h("i", `swatch ${shade}`);
}

export function percent(part: number, whole: number): string {
  return `${whole > 0 ? Math.min(100, Math.max(0, (100 * part) / whole)) : 0}%`;
}

export function bar(part: number, whole: number, shade: string): HTMLElement {
  const filled = h("i", part > 0 ? shade : "empty");
  filled.style.width = percent(part, whole);
  return h("div", "bar", filled);
}

export function figure(name: string, value: Child): HTMLElement {
  return h("div", "", h("dt", "", name), h("dd", "", value));
}

export function codeLine(place: string, file: string, source?: string): HTMLElement {
  return h("div", "line", h("span", { class: "place", title: file }, place), h("code", "", source));
}

export function sourceLine(frame: SourceLine): HTMLElement {
  return codeLine(format.place(frame), frame.file, frame.source ?? (frame.line ? `in ${frame.function}` : ""));
}

export function list(items: Child[], classes = ""): Child {
  const rows = items.map((item) => h("li", "", item));
  return rows.length > 0 && h("ul", classes, rows);
}

// The keys that `actions` names do not also scroll the page.
export function onKeys(element: HTMLElement, actions: Record<string, (event: KeyboardEvent) => void>): void {
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key](event);
  });
}
