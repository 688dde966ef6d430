import type { Process } from "../data";
import { type Child, h, list, sourceLine } from "../dom";
import * as format from "../format";

function advice(title: string, shade: string, sentences: string[]): Child {
  const items = sentences.map((sentence) => h("dd", "", sentence));
  return items.length > 0 && h("div", "", h("dt", shade, title), items);
}

export function verdictCard({ report, headline, fault_text }: Process): HTMLElement {
  const { verdict, failure } = report;
  const tone = failure || fault_text ? "failed" : verdict.cause === "none" ? "healthy" : "";
  return h(
    "section",
    { id: "verdict", class: `card ${tone}` },
    fault_text && h("pre", "fault", fault_text.trim()),
    h("h1", "", headline),
    h(
      "p",
      "summary",
      failure && h("strong", "cause", format.capitalised(verdict.title)),
      h("span", "", verdict.summary),
    ),
    verdict.line && sourceLine(verdict.line),
    list(verdict.evidence, "evidence"),
    h("dl", "advice", advice("Fix", "good", verdict.fixes), advice("Won't help", "dim", verdict.wont_help)),
  );
}
