// The cards that do not change with the moment.
import type { Process } from "../data";
import { bar, type Child, card, figure, h, list, size, sourceLine } from "../dom";
import * as format from "../format";
import type { Report, Request, Trial } from "../report";
import { Table } from "../table";

const CALLERS_SHOWN = 8;

export function statedCard({ stated_text }: Process): Child {
  return stated_text && card("stated", "What the log says", null, h("pre", "", stated_text.trim()));
}

export function findingsCard({ diagnosis }: Report): Child {
  const items = (diagnosis?.findings ?? []).map(({ pattern, bytes, summary, line, evidence, fixes }) =>
    h(
      "article",
      "finding",
      h("h3", "", format.capitalised(pattern.replaceAll("_", " ")), bytes > 0 && size(bytes)),
      h("div", "", h("p", "", summary), line && sourceLine(line), list([...evidence, ...fixes], "evidence")),
    ),
  );
  return items.length > 0 && card("findings", "Also found", null, items);
}

export function whatIfCard({ remedies }: Report): Child {
  const trials = remedies?.trials ?? [];
  if (trials.length === 0) return null;
  const top = Math.max(...trials.flatMap((trial) => [trial.peak_reserved_bytes ?? 0, trial.capacity_bytes ?? 0]));
  const result = ({ passes_failure, summary }: Trial) => [
    passes_failure !== null && h("b", passes_failure ? "good" : "bad", passes_failure ? "✓ " : "✕ "),
    format.capitalised(summary),
  ];
  const gauge = (trial: Trial) => bar(trial.peak_reserved_bytes ?? 0, top, trial.passes_failure ? "tensors" : "rest");
  const table = new Table<Trial>([
    { title: "Replayed with", class: "wraps", cell: (trial) => h("code", "", trial.name) },
    { title: "Result", class: "wraps", cell: result },
    { title: "Peak reserved", class: "figure", cell: (trial) => size(trial.peak_reserved_bytes) },
    { title: "", class: "gauge", cell: gauge },
  ]);
  return card(
    "whatif",
    "What if",
    h("span", "dim", "The recorded requests, replayed through a model of the allocator"),
    table.show(trials),
  );
}

function requestRow(title: string, request: Request, callers: number): HTMLElement {
  const shape = request.dtype && `${request.dtype} [${request.shape?.join(", ")}]`;
  const work = [shape, request.op && `from ${request.op}`, !request.op && request.call && `by ${request.call}`];
  return h(
    "article",
    "finding",
    h("h3", "", title, size(request.requested_bytes)),
    h("div", "", h("p", "", work.filter(Boolean).join(" ")), request.frames.slice(0, callers).map(sourceLine)),
  );
}

export function refusalsCard({ failure, survived }: Report): Child {
  const times = (count: number) => (count === 1 ? "Survived once" : `Survived ${format.number(count)} times, up to`);
  const rows = survived.groups.slice(0, 5).map(({ count, largest }) => requestRow(times(count), largest, 1));
  const addsToVerdict = failure && (failure.frames.length > 0 || failure.op || failure.dtype || failure.call);
  if (addsToVerdict) rows.unshift(requestRow("The one that failed", failure, CALLERS_SHOWN));
  return rows.length > 0 && card("refusals", "Refused requests", null, rows);
}

export function aboutCard({ report, devices }: Process): HTMLElement {
  const { process, frameworks, settings, notes, trace } = report;
  const unreplayed = report.remedies?.not_replayed;
  const facts: [string, string | undefined][] = [
    ["Input", process.trace],
    ["Command", process.command?.join(" ")],
    ["Process", [process.host, process.pid && `pid ${process.pid}`].filter(Boolean).join(", ")],
    ["Frameworks", frameworks.map(({ name, version }) => `${name} ${version ?? ""}`).join(", ")],
    ["Events", devices.some((device) => device.has_history) ? format.number(trace.events) : ""],
    ...Object.entries(settings),
  ];
  const rows = facts.map(([name, value]) => value && figure(name, value));
  return card(
    "about",
    "About this report",
    null,
    list([...notes, ...(unreplayed ? [`No fix was replayed: ${unreplayed}.`] : [])], "sentences"),
    h("dl", "facts", rows),
  );
}
