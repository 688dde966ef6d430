import { type Device, type Frame, type Holding, type Still, shadeOf, type Tables } from "../data";
import { bar, type Child, card, codeLine, fill, h, searchBox, size, swatch } from "../dom";
import * as format from "../format";
import { Table } from "../table";

const SHOWN = 8;

function describeGroup(count: number, work: string): string {
  return work.includes(" [") ? `${format.number(count)} × ${work}` : `${format.count(count, "block")} ${work}`;
}

export class HoldersView {
  readonly element: HTMLElement;
  private readonly when = h("span", "when");
  private readonly note = h("p", "note");
  private readonly table: Table<Holding>;
  private still?: Still;
  private query = "";
  private total = 0;

  constructor(
    private readonly tables: Tables,
    device: Device,
  ) {
    const name = ([holder]: Holding) => tables.holders[holder].name;
    const shade = (row: Holding) => shadeOf(device.timeline, name(row));
    const source = (row: Holding) => {
      const [frame] = this.frames(row);
      return frame?.source ?? (frame?.place && frame.function ? `in ${frame.function}` : "");
    };
    const largest = ([, , , groupCount, [[, count, work]]]: Holding) => [
      tables.texts[work] && describeGroup(count, tables.texts[work]),
      groupCount > 1 && h("span", "dim", ` +${groupCount - 1}`),
    ];
    const all = device.stills.flatMap((still) => still.holders.slice(0, SHOWN));
    const long = all.some((row) => name(row).length > 28) ? " long" : "";
    const label = (row: Holding) => h("span", { title: name(row) }, swatch(shade(row)), name(row));
    const hasWork = all.some(([, , , , [[, , work]]]) => tables.texts[work]);
    this.table = new Table<Holding>(
      [
        { title: "Holder", class: `name${long}`, key: name, cell: label },
        { title: "Source", cell: (row) => h("code", { title: source(row) }, source(row)) },
        ...(hasWork ? [{ title: "Mostly", cell: largest }] : []),
        { title: "Blocks", class: "figure", key: (row) => row[2], cell: (row) => format.number(row[2]) },
        { title: "Size", class: "figure", key: (row) => row[1], cell: (row) => size(row[1]) },
        { title: "", class: "gauge", cell: (row) => bar(row[1], this.total, shade(row)) },
      ],
      { shown: SHOWN, sortedBy: "Size", details: (row) => this.details(row) },
    );
    const filter = searchBox("Filter holders", (query) => {
      this.query = query;
      if (this.still) this.show(this.still);
    });
    this.element = card("holders", ["Who holds it ", this.when], filter, this.table.element, this.note);
  }

  show(still: Still): void {
    this.still = still;
    const [unlisted, unlistedBytes] = still.unlisted_holders;
    this.total = still.holders.reduce((sum, [, bytes]) => sum + bytes, unlistedBytes);
    const rows = still.holders.filter((row) => this.text(row).includes(this.query));
    this.when.textContent = format.moment(still);
    this.table.show(rows).hidden = rows.length === 0;
    fill(
      this.note,
      rows.length === 0 && (this.query ? "No holder matches. " : "Nothing is live. "),
      unlisted > 0 && `${format.count(unlisted, "smaller holder")}, with ${format.bytes(unlistedBytes)}, not listed.`,
    );
  }

  private frames([holder]: Holding): Frame[] {
    return this.tables.holders[holder].frames.map((frame) => this.tables.frames[frame]);
  }

  private text(row: Holding): string {
    const lines = this.frames(row).flatMap((frame) => [frame.file, frame.place, frame.function, frame.source]);
    const works = row[4].map(([, , work]) => this.tables.texts[work]);
    return [this.tables.holders[row[0]].name, ...lines, ...works].join("\n").toLowerCase();
  }

  private details(row: Holding): Child {
    const [, , , groupCount, groups] = row;
    const blocks = groups.map(([bytes, count, work]) =>
      h("div", "group", size(bytes), h("span", "", describeGroup(count, this.tables.texts[work]))),
    );
    const callers = this.frames(row).map((frame) =>
      codeLine(frame.place || frame.function, frame.file, frame.source ?? frame.function),
    );
    const more = groupCount > groups.length && h("p", "note", `and ${groupCount - groups.length} more`);
    return h(
      "div",
      "halves",
      h("div", "", h("h3", "", "Blocks"), blocks, more),
      callers.length > 0 && h("div", "", h("h3", "", "The line and its callers, on the heaviest path"), callers),
    );
  }
}
