import type { Device, Still } from "./data";
import type { SourceLine } from "./report";

// As the text report rounds them, ties to even included.
export function bytes(value: number): string {
  if (value < 0) return `−${bytes(-value)}`;
  if (value < 1024) return `${value} B`;
  let unit = 0;
  let scaled = value / 1024;
  for (; scaled >= 1023.5; unit++) scaled /= 1024;
  const decimals = Number.isInteger(scaled) || scaled >= 99.95 ? 0 : scaled >= 9.995 ? 1 : 2;
  const shifted = scaled * 10 ** decimals;
  const rounded = shifted % 1 === 0.5 ? 2 * Math.round(shifted / 2) : Math.round(shifted);
  return `${(rounded / 10 ** decimals).toFixed(decimals)} ${"KMGTPE"[unit]}iB`;
}

export function share(part: number, whole: number): string {
  if (whole <= 0 || part < 0) return "";
  const percent = (100 * part) / whole;
  return part !== 0 && percent < 0.5 ? "<1%" : `${Math.round(percent)}%`;
}

export function number(value: number): string {
  return value.toLocaleString("en-US");
}

export function count(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

// With as many decimals as tell times `grain` apart, and as a clock if the `longest` beside it needs that.
export function time(microseconds: number, grain = 1000, longest = microseconds): string {
  const decimals = Math.min(6, Math.max(0, Math.ceil(6 - Math.log10(grain) - 1e-9)));
  const scale = 10 ** decimals;
  const units = Math.round((microseconds * scale) / 1e6);
  if (longest < 180e6) return `${(units / scale).toFixed(decimals)} s`;
  const minutes = Math.floor(units / scale / 60);
  const seconds = ((units - minutes * 60 * scale) / scale).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${seconds}`;
}

export function baseName(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

export function place(frame: SourceLine): string {
  return frame.line ? `${baseName(frame.file)}:${frame.line}` : frame.function || baseName(frame.file);
}

export function deviceName(device: Device): string {
  return device.ordinal < 0 ? "Pinned host memory" : device.named ? `GPU ${device.ordinal}` : "The GPU";
}

export const MOMENT_NAMES = { failure: "Failure", refusal: "Largest refusal", peak: "Peak", end: "End" };

export function moment(still: Still): string {
  if (still.at === "input") return "as the input shows it";
  return still.at === "time" ? `at ${time(still.time)}` : `at the ${MOMENT_NAMES[still.at].toLowerCase()}`;
}

export function capitalised(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
