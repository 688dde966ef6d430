import { type Device, load, type Page, type Process } from "./data";
import { type Child, fill, h, iconButton } from "./dom";
import * as format from "./format";
import { DeviceView } from "./views/device";
import { diffPage } from "./views/diff";
import { aboutCard, findingsCard, refusalsCard, statedCard, whatIfCard } from "./views/explanation";
import { ranksCard } from "./views/ranks";
import { verdictCard } from "./views/verdict";

const root = document.documentElement;

function setDark(dark: boolean): void {
  root.classList.toggle("dark", dark);
  for (const canvas of document.querySelectorAll("canvas")) canvas.dispatchEvent(new Event("theme"));
}

function selector<Item>(
  name: string,
  items: Item[],
  current: Item,
  label: (item: Item) => string,
  choose: (item: Item) => void,
): Child {
  const options = items.map((item) => new Option(label(item), undefined, false, item === current));
  const select = h("select", { id: name, "aria-label": format.capitalised(name) }, options);
  select.addEventListener("change", () => {
    choose(items[select.selectedIndex]);
    document.getElementById(name)?.focus();
  });
  return items.length > 1 && select;
}

function showPage(title: string, subject: string, controls: Child, content: Child): void {
  document.title = `${title} · whyoom`;
  const theme = iconButton("◐", "Switch between light and dark", () => setDark(!root.classList.contains("dark")));
  const brand = h("span", "brand", "why", h("b", "", "oom"));
  fill(
    document.body,
    h("nav", "", h("div", "", brand, h("span", { class: "subject", title: subject }, subject), controls, theme)),
    h("main", "", content),
  );
}

function showReport(page: Page, process: Process, ordinal = process.device): void {
  const { report, devices } = process;
  const device: Device | undefined = devices.find((some) => some.ordinal === ordinal) ?? devices[0];
  const view = device?.stills.length
    ? new DeviceView(page.tables, process, device, page.processes.length > 1)
    : undefined;
  const open = (other: Process) => showReport(page, other);
  const ranks = [...page.processes].sort((a, b) => a.index - b.index);
  const rankName = ({ report: { process: some } }: Process) => `Rank ${some.rank}${some.failed ? " (failed)" : ""}`;
  const deviceName = (some: Device) => format.deviceName(some) + (some.name ? `: ${some.name}` : "");
  const command = report.process.command?.map((word, index) => (index < 2 ? format.baseName(word) : word)).join(" ");
  showPage(
    process.headline,
    command || format.baseName(report.process.trace),
    [
      selector("rank", ranks, process, rankName, open),
      selector("device", devices, device, deviceName, (other) => showReport(page, process, other.ordinal)),
      view?.controls,
    ],
    [
      h("div", "answer", verdictCard(page.tables, process), view?.ledger),
      ranksCard(page, process, open),
      view?.cards,
      statedCard(process),
      findingsCard(report),
      whatIfCard(report),
      refusalsCard(report),
      aboutCard(process),
    ],
  );
}

async function start(): Promise<void> {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.addEventListener("change", () => setDark(prefersDark.matches));
  setDark(prefersDark.matches);
  // The text report stays for a reader who has no script, or whose browser fails here.
  root.classList.add("loading");
  try {
    const page = await load(document.getElementById("data")?.textContent ?? "");
    if (page.diff) showPage(page.diff.summary, "What changed from A to B", null, diffPage(page, page.diff));
    else showReport(page, page.processes[0]);
  } finally {
    root.classList.remove("loading");
  }
  requestAnimationFrame(() => setTimeout(() => performance.mark("ready")));
}

start();
