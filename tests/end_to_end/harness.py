"""Runs jobs under whyoom: on the simulator, or on this machine's GPU when WHYOOM_TEST_HARDWARE is set."""

import functools
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("WHYOOM_BUILD", ROOT / "build"))
WHYOOM = BUILD / "bin" / "whyoom"
LIBRARY = BUILD / "lib" / "libwhyoom.so"
PROGRAMS = BUILD / "programs"
JOBS = ROOT / "tests" / "jobs"
HARDWARE = bool(os.environ.get("WHYOOM_TEST_HARDWARE"))
MIB = 1 << 20
# A real card's use is sampled, and moves without a call that could be recorded.
SAMPLING_ERROR = 64 * MIB if HARDWARE else 0
# Seconds until a job counts as hung. Time on a real GPU is short.
PATIENCE = 75 if HARDWARE else 300

simulator_only = pytest.mark.skipif(HARDWARE, reason="needs the simulator's ledger, limits or exact behaviour")
hardware_only = pytest.mark.skipif(not HARDWARE, reason="the simulator cannot run this; scripts/gpu-check does")


def execute(*command, env=None, **options):
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    options = {"capture_output": True, "text": True, "errors": "replace", "timeout": PATIENCE, **options}
    return subprocess.run([str(word) for word in command], env=environment, check=False, **options)


def machine(*simulator_options):
    if not HARDWARE:
        return [ROOT / "scripts" / "sim", *simulator_options, "--"]
    # `gpu-check --simulate` has one simulator for all jobs, and only some of them can live with this option.
    return ["env", "SIM_LAZY_EVENTS=1"] if "--lazy-events" in simulator_options else []


def report(*arguments):
    result = execute(WHYOOM, "report", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    parsed = json.loads(result.stdout)
    for device in parsed["devices"]:
        assert device["total_bytes"] in (None, sum(row["bytes"] for row in device["ledger"]))
    return parsed


def ledger(device):
    return {row["name"]: row["bytes"] for row in device["ledger"]}


def caveats(result):
    return [note for note in result["notes"] if not note.startswith("Read the newest run")]


def line_of(path, comment):
    (number,) = (n for n, text in enumerate(path.read_text().splitlines(), 1) if text.endswith(f" {comment}"))
    return number


def holder_at(holders, path, comment):
    (holder,) = (
        h for h in holders if (h["frames"][0]["file"], h["frames"][0]["line"]) == (str(path), line_of(path, comment))
    )
    return holder


@dataclass
class Recording:
    result: subprocess.CompletedProcess
    folder: Path

    @property
    def traces(self):
        return sorted(self.folder.glob("*.whyoom"))

    def report(self, *options):
        return report(self.folder, *options)


def record(folder, *command, simulator=(), options=(), env=None, status=0):
    traces = folder / "traces"
    result = execute(*machine(*simulator), WHYOOM, "run", "-o", traces, *options, "--", *command, env=env, cwd=folder)
    assert result.returncode == status, result.stderr
    return Recording(result, traces)


def preload(folder, *command, simulator=(), env=None):
    settings = [f"{name}={value}" for name, value in {"LD_PRELOAD": LIBRARY, **(env or {})}.items()]
    return Recording(execute(*machine(*simulator), "env", *settings, *command, cwd=folder), folder / "whyoom-traces")


def driver_job(code):
    """The command for a few lines of Python that use tests/jobs/driver.py."""
    return [
        sys.executable,
        "-c",
        f"import os, sys, time; sys.path.insert(0, {str(JOBS)!r}); from driver import *\n{code}",
    ]


@functools.cache
def interpreter(name):
    """`name` is a path, or what scripts/framework takes."""
    if "/" in name:
        return name
    result = execute(ROOT / "scripts" / "framework", name, timeout=3600)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
