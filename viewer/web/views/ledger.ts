import type { Device, Still } from "../data";
import { card, h, percent, size, swatch } from "../dom";
import * as format from "../format";

export function ledgerCard(device: Device, still: Still): HTMLElement {
  const { ledger, unknown_rows = [], other_processes = [], managed_bytes } = still.device;
  const rows = ledger.filter((row) => row.bytes !== 0 || row.shade === "free");
  const total = device.capacity || rows.reduce((sum, row) => sum + Math.max(0, row.bytes), 0);
  const parts = rows.map((row) => {
    const part = h("i", { class: row.shade, title: row.name });
    part.style.width = percent(row.bytes, total);
    return row.bytes > 0 && row.shade !== "unmapped" && part;
  });
  const lines = rows.map((row) =>
    h(
      "tr",
      "",
      h("th", { scope: "row" }, swatch(row.shade), row.name),
      h("td", "figure", size(row.bytes)),
      h("td", "figure dim", format.share(row.bytes, total)),
    ),
  );
  const neighbours = other_processes
    .slice(0, 4)
    .map(({ pid, bytes }) => `pid ${pid}${bytes ? ` (${format.bytes(bytes)})` : ""}`);
  const notes = [
    unknown_rows.length > 0 && `Not measured: ${unknown_rows.join("; ")}.`,
    neighbours.length > 0 && `Other processes: ${neighbours.join(", ")}.`,
    !!managed_bytes && `Managed memory, on the card only where touched: ${format.bytes(managed_bytes)}.`,
  ];
  return card(
    "ledger",
    device.capacity ? `Where the ${format.bytes(total)} went` : "Where the memory went",
    h("span", "dim", `${format.deviceName(device)}, ${format.moment(still)}`),
    rows.length > 0 && [h("div", "parts", parts), h("table", "", h("tbody", "", lines))],
    notes.map((note) => note && h("p", "note", note)),
  );
}
