import { button, type Child, fill, h } from "./dom";
import * as format from "./format";

export interface Column<Row> {
  title: string;
  cell: (row: Row) => Child;
  // Makes it sortable: numbers from the largest, text from A.
  key?: (row: Row) => number | string;
  class?: string;
}

interface Options<Row> {
  shown?: number; // until the reader asks for all
  sortedBy?: string; // the order that the rows come in
  details?: (row: Row) => Child;
}

export class Table<Row> {
  readonly element = h("div", "table");
  private readonly body = h("tbody");
  private readonly headings: HTMLElement[];
  private readonly more = button("", () => this.toggleAll(), { class: "more" });
  private rows: Row[] = [];
  private order?: Column<Row>;
  private reversed = false;
  private all = false;

  constructor(
    private readonly columns: Column<Row>[],
    private readonly options: Options<Row> = {},
  ) {
    this.order = columns.find((column) => column.title === options.sortedBy);
    this.headings = columns.map((column) => {
      const label = column.key ? button(column.title, () => this.sortBy(column)) : column.title;
      return h("th", { scope: "col", class: column.class }, label);
    });
    const head = h("thead", "", h("tr", "", options.details && h("td", "toggle"), this.headings));
    fill(this.element, h("table", "", head, this.body), this.more);
  }

  show(rows: Row[]): HTMLElement {
    this.rows = rows;
    const sorted = this.sorted();
    const shown = this.options.shown ?? rows.length;
    const visible = this.all ? sorted : sorted.slice(0, shown);
    fill(
      this.body,
      visible.map((row) => this.draw(row)),
    );
    this.more.hidden = rows.length <= shown;
    this.more.textContent = this.all ? "Show fewer" : `Show all ${format.number(rows.length)}`;
    return this.element;
  }

  private sorted(): Row[] {
    const key = this.order?.key;
    if (!key || this.rows.length === 0) return this.rows;
    const ascending = (typeof key(this.rows[0]) === "string") !== this.reversed;
    this.columns.forEach((column, index) => {
      this.headings[index].ariaSort = column !== this.order ? null : ascending ? "ascending" : "descending";
    });
    const collator = new Intl.Collator("en", { numeric: true });
    return [...this.rows].sort((first, second) => {
      const [a, b] = ascending ? [key(first), key(second)] : [key(second), key(first)];
      return typeof a === "number" ? a - Number(b) : collator.compare(a, String(b));
    });
  }

  private draw(row: Row): HTMLElement {
    const cells = this.columns.map((column) => h("td", { class: column.class }, column.cell(row)));
    const details = this.options.details;
    if (!details) return h("tr", "", cells);
    const toggle = h("button", { type: "button", "aria-label": "Details", "aria-expanded": false }, "›");
    const line = h("tr", "opens", h("td", "toggle", toggle), cells);
    line.addEventListener("click", () => {
      if (getSelection()?.isCollapsed === false) return;
      const open = toggle.ariaExpanded !== "true";
      toggle.ariaExpanded = String(open);
      if (open) line.after(h("tr", "details", h("td"), h("td", { colspan: cells.length }, details(row))));
      else line.nextElementSibling?.remove();
    });
    return line;
  }

  private sortBy(column: Column<Row>): void {
    this.reversed = column === this.order && !this.reversed;
    this.order = column;
    this.show(this.rows);
  }

  private toggleAll(): void {
    this.all = !this.all;
    this.show(this.rows);
  }
}
