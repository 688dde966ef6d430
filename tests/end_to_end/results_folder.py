"""Writes each test's outcome as it comes, so that a run that is cut short loses nothing."""

import re
import shutil
from pathlib import Path

import pytest

LARGEST_TRACE_KEPT = 1 << 20


class ResultsFolder:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def add_line(self, text):
        with (self.folder / "outcomes.txt").open("a") as outcomes:
            print(text, file=outcomes)

    def pytest_runtest_logstart(self, nodeid):
        self.add_line(f"started {nodeid}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if report.when == "call" or not report.passed:
            self.add_line(f"{report.outcome} {report.nodeid} {report.duration:.1f} s")
        if report.failed:
            name = re.sub(r"[^\w.-]+", "_", item.name)[:100]
            (self.folder / f"{name}.txt").write_text(f"{report.longreprtext}\n{report.capstdout}\n{report.capstderr}")
            folder = item.funcargs.get("tmp_path")
            for trace in sorted(folder.rglob("*.whyoom"))[:3] if folder else []:
                if trace.stat().st_size < LARGEST_TRACE_KEPT:
                    shutil.copy(trace, self.folder / f"{name}.{trace.name}")
        return report
