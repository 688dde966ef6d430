// Everything that shows one device at one moment, and the controls that choose the moment.
import type { Device, Process, Still, Tables } from "../data";
import { button, type Child, card, figure, fill, h, iconButton, size } from "../dom";
import * as format from "../format";
import { FlameView } from "./flame";
import { HoldersView } from "./holders";
import { ledgerCard } from "./ledger";
import { MapView } from "./map";
import { type Picker, TimelineView } from "./timeline";

export class DeviceView implements Picker {
  readonly ledger = h("div", "slot");
  readonly controls: Child;
  readonly cards: Child[] = [];
  private readonly views: { show(still: Still): void }[] = [];
  private readonly figures = h("dl", { class: "figures", "aria-live": "polite" });
  private readonly buttons = new Map<Still, HTMLElement>();
  private readonly clock = h("output", "clock");
  private still: Still;

  constructor(
    tables: Tables,
    private readonly process: Process,
    private readonly device: Device,
    private readonly oneOfSeveral: boolean,
  ) {
    const { stills } = device;
    const named = (at: Still["at"]) => stills.find((still) => still.at === at);
    this.still = stills.find((still) => still.reported) ?? named("failure") ?? named("peak") ?? stills[0];
    if (device.has_history) {
      const timeline = new TimelineView(tables, process, device, { picker: this });
      const hint = h("p", "note", "Click to pick a moment. Drag to zoom, and double-click to see all.");
      this.views.push(timeline);
      this.cards.push(
        card("timeline", "Memory over time", timeline.tools, timeline.body, h("div", "footer", this.figures, hint)),
      );
      this.controls = this.momentControls();
    }
    const detailed = [
      stills.some((still) => still.holders.length > 0) && new HoldersView(tables, device),
      stills.some((still) => still.map.length > 0) && new MapView(tables, process, device),
      stills.some((still) => still.stacks.some(([node]) => tables.parents[node] !== 0)) && new FlameView(tables),
    ].filter((view) => view !== false);
    this.views.push(...detailed);
    this.cards.push(detailed.map((view) => view.element));
    this.pick(this.still);
  }

  pick(still: Still): void {
    this.still = still;
    fill(this.ledger, ledgerCard(this.device, still));
    for (const [named, element] of this.buttons) element.ariaPressed = String(named === still);
    this.clock.value = format.time(still.time);
    const { current, ledger } = still.device;
    const free = ledger.find((row) => row.shade === "free");
    const options = this.commandLine(still);
    fill(
      this.figures,
      figure(
        `Live${this.device.timeline.pooled ? " in the pool" : ""} ${format.moment(still)}`,
        size(current.requested_bytes),
      ),
      figure("Reserved", size(current.reserved_bytes)),
      free && figure("Free on the card", size(free.bytes)),
      options && figure("In a terminal", h("code", "option", options)),
    );
    for (const view of this.views) view.show(still);
  }

  step(by: number): void {
    const next = this.device.stills[this.device.stills.indexOf(this.still) + by];
    if (next) this.pick(next);
  }

  // The options that give `report` the same figures, if any do.
  private commandLine(still: Still): string | undefined {
    const { report, devices, device: reported } = this.process;
    const { ordinal } = this.device;
    if ((still.at === "refusal" && report.failure) || (ordinal < 0 && reported >= 0)) return undefined;
    const at = still.at === "time" ? `${(still.time / 1e6).toFixed(6)}s` : still.at.replace("refusal", "failure");
    const device = ordinal >= 0 && (devices.length > 1 || ordinal !== reported) ? ` --device ${ordinal}` : "";
    return `--at ${at}${device}${this.oneOfSeveral ? ` --rank ${report.process.rank}` : ""}`;
  }

  private momentControls(): Child {
    for (const still of this.device.stills) {
      if (still.at === "time" || still.at === "input") continue;
      const name = format.MOMENT_NAMES[still.at];
      this.buttons.set(
        still,
        button(name, () => this.pick(still)),
      );
    }
    return [
      h("div", { class: "choice", role: "group", "aria-label": "Moment" }, [...this.buttons.values()]),
      h(
        "div",
        "choice",
        iconButton("‹", "Earlier moment", () => this.step(-1)),
        this.clock,
        iconButton("›", "Later moment", () => this.step(1)),
      ),
    ];
  }
}
