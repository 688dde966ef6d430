import type { Page, Process } from "../data";
import { bar, button, type Child, card, h, list, percent, size } from "../dom";
import * as format from "../format";
import type { ProcessSummary } from "../report";
import { Table } from "../table";

const STRIP_FROM = 9; // ranks; fewer fit the table

export function ranksCard(page: Page, current: Process, open: (process: Process) => void): Child {
  const { overview = [], ranks_text = "" } = page;
  if (overview.length < 2) return null;
  const inFull = new Map(page.processes.map((process) => [overview[process.index], process]));
  const peak = (rank: ProcessSummary) => rank.peak_requested_bytes ?? 0;
  const top = overview.reduce((most, rank) => Math.max(most, peak(rank), rank.gpus[0]?.total_bytes ?? 0), 0);
  const shade = (rank: ProcessSummary) => (rank.failed ? "alarm" : "tensors");
  const opener = (rank: ProcessSummary) => {
    const process = inFull.get(rank);
    if (process === current) return h("span", "dim", "on show");
    if (!process) return h("code", { class: "dim", title: "Gives this rank a page" }, `--rank ${rank.rank}`);
    return button("Show", () => open(process), { class: "link", "aria-label": `Show rank ${rank.rank}` });
  };
  const outcome = (rank: ProcessSummary) => (rank.failed ? "out of memory" : "");
  const table = new Table<ProcessSummary>(
    [
      { title: "Rank", class: "short", key: (rank) => String(rank.rank), cell: (rank) => String(rank.rank) },
      { title: "Host", class: "name", key: (rank) => rank.host, cell: (rank) => rank.host },
      { title: "GPUs", class: "short", cell: (rank) => rank.gpus.map((gpu) => gpu.device).join(", ") },
      { title: "Outcome", class: "name bad", key: (rank) => Number(rank.failed), cell: outcome },
      { title: "Peak", class: "figure", key: peak, cell: (rank) => size(rank.peak_requested_bytes) },
      { title: "", cell: (rank) => bar(peak(rank), top, shade(rank)) },
      { title: "", class: "figure", cell: opener },
    ],
    { shown: overview.length >= STRIP_FROM ? 4 : overview.length },
  );
  const columns = overview.map((rank) => {
    const column = h("i", {
      class: shade(rank),
      title: `rank ${rank.rank}: ${format.bytes(peak(rank))} ${outcome(rank)}`,
    });
    column.style.height = percent(peak(rank), top);
    return column;
  });
  const many = overview.length >= STRIP_FROM;
  const charted = many && overview.some(peak);
  const ends = [overview[0], overview[overview.length - 1]].map((rank) => h("span", "", `rank ${rank.rank}`));
  return card(
    "ranks",
    "All ranks",
    h("span", "dim", `${format.number(overview.length)} processes`),
    list(ranks_text.trim().split("\n").slice(1), "sentences"),
    charted &&
      h(
        "div",
        { class: `strip ${overview.length < 200 ? "spaced" : ""}`, role: "img", "aria-label": "Each rank's peak" },
        columns,
      ),
    charted && h("div", "ends dim", ends[0], `Each rank's peak, on a scale of ${format.bytes(top)}`, ends[1]),
    table.show(many ? [...inFull.keys(), ...overview.filter((rank) => !inFull.has(rank))] : overview),
  );
}
