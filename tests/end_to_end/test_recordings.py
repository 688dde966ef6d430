"""Holds the importers to what PyTorch and cuda-gdb themselves said on an H100."""

import json
import os
from pathlib import Path

import pytest
from harness import WHYOOM, execute, report

CASES = Path(os.environ.get("WHYOOM_TEST_CASES", "/nonexistent")) / "h100"
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="WHYOOM_TEST_CASES names no folder of recordings"))


@pytest.mark.parametrize("case", sorted(path.stem for path in CASES.glob("*.json")) or [ABSENT])
def test_snapshot(case):
    truth = json.loads((CASES / f"{case}.json").read_text())
    result = report(CASES / f"{case}.pickle.xz")
    for name in ("requested_bytes", "allocated_bytes", "reserved_bytes"):
        assert result["devices"][0]["peak"][name] == truth["memory_stats"][f"{name}.all.peak"]
    assert (result["failure"] is not None) == truth["fatal"]
    # A snapshot lacks the card's size, which all other causes need.
    expected = truth["cause"] if truth["cause"] in ("none", "fragmentation") else "undetermined"
    assert result["verdict"]["cause"] == expected


@pytest.mark.parametrize(
    "case", sorted(path.stem for path in CASES.glob("*.log") if path.with_suffix(".json").exists()) or [ABSENT]
)
def test_snapshot_with_its_log(case):
    truth = json.loads((CASES / f"{case}.json").read_text())
    result = report(CASES / f"{case}.pickle.xz", CASES / f"{case}.log")
    assert result["verdict"]["cause"] == truth["cause"]
    assert result["devices"][0]["peak"]["requested_bytes"] == truth["memory_stats"]["requested_bytes.all.peak"]


def test_gpu_core(cases):
    fault = report(cases / "h100" / "stale_pointer.nvcudmp")["fault"]
    assert (fault["exception"], fault["kernel"]) == ("Warp Illegal Address", "scale_rows")
    assert (fault["file"], fault["line"], fault["pc"]) == ("/srv/job/stale_pointer.cu", 3, 0x7F67477AC250)
    assert 0x7F6722000000 in [pointer["address"] for pointer in fault["pointers"]]
    text = execute(WHYOOM, "report", cases / "h100" / "stale_pointer.nvcudmp").stdout
    assert "Candidate pointers\n  0x7f6722000000 (kernel parameter" in text
