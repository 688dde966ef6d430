import type { Process, Tables } from "../data";
import { type Child, figure, h, list, size, sourceLine } from "../dom";
import * as format from "../format";

function advice(title: string, shade: string, sentences: string[]): Child {
  const items = sentences.map((sentence) => h("dd", "", sentence));
  return items.length > 0 && h("div", "", h("dt", shade, title), items);
}

// Where nothing failed, the next question is how close it came.
function margin(tables: Tables, { devices, device: ordinal }: Process): Child {
  const device = devices.find((some) => some.ordinal === ordinal);
  const peak = device?.stills.find((still) => still.at === "peak");
  if (!peak) return null;
  const free = peak.device.ledger.find((row) => row.shade === "free");
  const [largest] = peak.holders;
  return h(
    "dl",
    "figures",
    figure("Most ever reserved", size(peak.device.peak.reserved_bytes)),
    free && figure("Free at the peak", size(free.bytes)),
    largest && figure(`Largest holder at the peak: ${tables.holders[largest[0]].name}`, size(largest[1])),
  );
}

export function verdictCard(tables: Tables, process: Process): HTMLElement {
  const { report, headline, fault_text } = process;
  const { verdict, failure } = report;
  const [fault, ...faultDetails] = fault_text.trim().split("\n");
  const tone = failure || fault_text ? "failed" : verdict.cause === "none" ? "healthy" : "";
  return h(
    "section",
    { id: "verdict", class: `card ${tone}` },
    h("h1", "", fault || headline),
    h(
      "p",
      "summary",
      failure && h("strong", "cause", format.capitalised(verdict.title)),
      h("span", "", verdict.summary),
    ),
    fault && h("pre", "fault", faultDetails.join("\n")),
    verdict.line && sourceLine(verdict.line),
    list(verdict.evidence, "evidence"),
    !failure && margin(tables, process),
    h("dl", "advice", advice("Fix", "good", verdict.fixes), advice("Won't help", "dim", verdict.wont_help)),
  );
}
