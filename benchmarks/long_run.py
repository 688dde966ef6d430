"""Prints how recording scales with threads, and how reading scales with events and live blocks.

usage: python3 benchmarks/long_run.py BUILD
The job makes nothing but events, each allocation with a native stack.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Cost, measure

EVENTS = 20_000_000


def run(*command: object, folder: str) -> Cost:
    return measure(*command, env=os.environ | {"WHYOOM_OUTPUT": folder})


def main(build: Path) -> None:
    job, whyoom = build / "tests" / "recorder" / "long_job", build / "bin" / "whyoom"
    print(f"Recording {EVENTS:,} events on {os.cpu_count()} cores; CPU time includes the writer's")
    for threads in (1, 2, 4, 8, 16):
        with tempfile.TemporaryDirectory() as folder:
            cost = run(job, EVENTS, threads, folder=folder)
            lost = json.loads(subprocess.check_output([whyoom, "report", "--json", folder]))["trace"]["lost_events"]
        wall, cpu = cost.seconds / EVENTS * 1e9, cost.cpu_seconds / EVENTS * 1e9
        print(f"  {threads:2} threads: {wall:4.0f} ns an event, {cpu:4.0f} ns of CPU, {lost} lost")

    print("Reading, in CPU time")
    for events, blocks in ((EVENTS // 10, 2000), (EVENTS, 2000), (EVENTS // 10, 500_000), (EVENTS, 500_000)):
        with tempfile.TemporaryDirectory() as folder:
            run(job, events, 1, blocks, folder=folder)
            for command in (["report"], ["top", "-n", "1"]):
                cost = run(whyoom, *command, folder, folder=folder)
                print(
                    f"  {command[0]:6} {events:11,} events, {blocks:7,} live: {cost.cpu_seconds:5.2f} s,"
                    f" {events / cost.cpu_seconds / 1e6:4.1f} million a second, {cost.mebibytes:4.0f} MiB"
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
