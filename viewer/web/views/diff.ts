import type { Device, Page, Process } from "../data";
import { bar, type Child, card, figure, h, list, size } from "../dom";
import * as format from "../format";
import type { Diff, Difference, DiffSide } from "../report";
import { type Column, Table } from "../table";
import { ceilingFor } from "./chart";
import { clearerAxis, TimelineView } from "./timeline";

function differences(id: string, title: string, rows: Difference[], ordered = false): Child {
  const change = (row: Difference) => row.delta_bytes ?? 0;
  const widest = rows.reduce((most, row) => Math.max(most, Math.abs(change(row))), 0);
  const source = (row: Difference) => (row.b_frame ?? row.a_frame)?.source ?? "";
  const columns: (Column<Difference> | false)[] = [
    {
      title: "Name",
      class: rows.some(source) ? "name" : "half",
      key: (row) => row.name,
      cell: (row) => h("span", { title: row.name }, row.name),
    },
    rows.some(source) && {
      title: "Source",

      cell: (row) => h("code", { title: source(row) }, source(row)),
    },
    { title: "A", class: "figure", key: (row) => row.a_bytes ?? 0, cell: (row) => size(row.a_bytes) },
    { title: "B", class: "figure", key: (row) => row.b_bytes ?? 0, cell: (row) => size(row.b_bytes) },
    {
      title: "Change",
      class: "figure",
      key: (row) => Math.abs(change(row)),
      cell: (row) =>
        row.delta_bytes === 0 ? h("span", "dim", "none") : size(row.delta_bytes, change(row) > 0 ? "+" : ""),
    },
    {
      title: "",
      class: "diverging",
      cell: (row) => h("div", "", bar(-change(row), widest, "band0"), bar(change(row), widest, "band1")),
    },
  ];
  const table = new Table(
    columns.filter((column) => column !== false),
    ordered ? {} : { shown: 10, sortedBy: "Change" },
  );
  const held = rows.filter((row) => row.a_bytes || row.b_bytes);
  return held.length > 0 && card(id, title, null, table.show(held));
}

// A name that both sides have gets one colour.
function matchColours(a: Device | undefined, b: Device | undefined): void {
  const bands = b?.timeline.holders ?? [];
  for (const { name, rank } of a?.timeline.holders ?? []) {
    const twin = bands.find((band) => band.name === name);
    const wearer = bands.find((band) => band.rank === rank);
    if (twin && wearer) wearer.rank = twin.rank;
    if (twin) twin.rank = rank;
  }
}

export function diffPage(page: Page, diff: Diff): Child {
  const devices = page.processes.map((process) => process.devices.find(({ ordinal }) => ordinal === process.device));
  matchColours(devices[1], devices[0]);
  const columns = devices.map((device) => device?.timeline.in_use ?? device?.timeline.tracked ?? []);
  const highest = columns.flat().reduce((most, bytes) => Math.max(most, bytes), 1);
  const capacity = Math.max(...devices.map((device) => device?.capacity ?? 0));
  const ceiling = ceilingFor(highest, capacity);
  const axes = devices.map((device, index) => device && clearerAxis(page.processes[index], device.timeline));
  const axis = axes.includes("event") ? "event" : "time";

  const side = (letter: string, facts: DiffSide, process: Process, device: Device | undefined) => {
    const chart = device?.has_history ? new TimelineView(page.tables, process, device, { ceiling, axis }) : null;
    return card(
      `side-${letter}`,
      [h("span", "letter", letter), h("span", { title: facts.trace }, facts.trace.split("/").slice(-2).join("/"))],
      chart?.tools,
      h("p", process.report.failure ? "bad" : "", process.headline),
      h(
        "dl",
        "figures",
        figure("Peak", size(facts.peak_requested_bytes)),
        figure("Peak reserved", size(facts.peak_reserved_bytes)),
        figure("Compared at", format.capitalised(facts.at)),
      ),
      chart?.body,
    );
  };
  const settings = diff.settings.map(({ name, a, b }) => figure(name, `${a ?? "not set"} → ${b ?? "not set"}`));
  return [
    h("section", { id: "verdict", class: "card" }, h("h1", "", diff.summary), h("dl", "facts", settings)),
    h(
      "div",
      "sides",
      side("A", diff.a, page.processes[0], devices[0]),
      side("B", diff.b, page.processes[1], devices[1]),
    ),
    differences("lines", "By line", diff.lines),
    differences("ledger-rows", "By ledger row", diff.ledger, true),
    differences("categories", "By category", diff.categories),
    differences("ops", "By op", diff.ops),
    diff.notes.length > 0 && card("about", "Notes", null, list(diff.notes, "sentences")),
  ];
}
