"""Prints what the page and each export cost, and how long Chromium takes to show the page.

usage: page_cost.py WHYOOM [MILLIONS_OF_EVENTS...]    (scripts/web bench installs what this needs, and runs it)
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright
from timing import measure

ROOT = Path(__file__).resolve().parents[1]
LOADS = 5
LARGEST_LISTED_EXPORT = 10  # million events; these formats have a row for each


def print_cost(name: str, output: Path | None, *command: str | Path) -> None:
    cost = measure(*command)
    size = f"{output.stat().st_size / 1e6:8.2f} MB written" if output else ""
    print(f"  {name:<16}{cost.cpu_seconds:7.2f} s CPU {cost.mebibytes:6.0f} MiB {size}")


def show(page_file: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        ready, busy = [], []
        for _ in range(LOADS):
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            devtools = page.context.new_cdp_session(page)
            devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
            page.goto(page_file.as_uri())
            while not (marks := page.evaluate("performance.getEntriesByName('ready').map(mark => mark.startTime)")):
                page.wait_for_timeout(100)
            metrics = {metric["name"]: metric["value"] for metric in devtools.send("Performance.getMetrics")["metrics"]}
            ready.append(marks[0] / 1000)
            busy.append(metrics["ProcessTime"])
            page.close()
        browser.close()
    print(
        f"  drawn after {statistics.median(ready):.2f} s, with {statistics.median(busy):.2f} s CPU (median of {LOADS})"
    )


def main(whyoom: str, *millions: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["protoc", "-I", ROOT / "trace_format", "--python_out", folder, "trace.proto"], check=True)
        sys.path.append(name)
        import page_trace

        trace, page, export = folder / "run.whyoom", folder / "page.html", folder / "export"
        for size in map(float, millions or (1, 10, 100)):
            page_trace.write(trace, page_trace.Run(steps=round(size * 1e6 / (2 * page_trace.Run.blocks))))
            print(f"{size:g} million events")
            print_cost("report", None, whyoom, "report", trace)
            print_cost("report --html", page, whyoom, "report", trace, "--html", page)
            show(page)
            for kind in ["pprof", "perfetto", *["torch-snapshot", "csv"] * (size <= LARGEST_LISTED_EXPORT)]:
                print_cost(kind, export, whyoom, "export", trace, "--format", kind, "-o", export)


if __name__ == "__main__":
    main(*sys.argv[1:])
