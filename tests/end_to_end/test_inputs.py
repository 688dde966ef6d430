"""Telling inputs apart, and joining them."""

import gzip
import json
import sys

import pytest
from harness import ROOT, WHYOOM, execute, report
from log_samples import GIB, MIB, SAMPLES, torch_message, traceback


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """Of a job on a 16 GiB card that ended well, and of one whose pool of 14 GiB was too fragmented for 2 GiB."""
    folder = tmp_path_factory.mktemp("traces")
    result = execute(sys.executable, ROOT / "tests/fuzz/trace_seeds.py", folder)
    assert result.returncode == 0, result.stderr
    return {"healthy": folder / "0.whyoom", "failed": folder / "2.whyoom"}


def piped(content, *arguments):
    result = execute(WHYOOM, "report", "--json", *arguments, input=content, text=False, errors=None)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_trace_is_known_by_its_content(traces, tmp_path):
    content, plain = traces["failed"].read_bytes(), report(traces["failed"])
    (tmp_path / "train.log").write_bytes(gzip.compress(content))
    for result in (report(tmp_path / "train.log"), piped(content, "-"), piped(gzip.compress(content), "-")):
        assert (result["verdict"], result["devices"]) == (plain["verdict"], plain["devices"])


def test_standard_input_can_be_one_of_several_processes(traces):
    result = piped(traces["healthy"].read_bytes(), traces["failed"], "-")
    assert (result["verdict"]["cause"], result["ranks"]["median"]["trace"]) == ("fragmentation", "-")


def test_a_log_takes_nothing_from_its_trace(traces, tmp_path):
    (tmp_path / "log").write_text(traceback(torch_message(2 * GIB, 7 * MIB, 13.99 * GIB, GIB, total=16 * GIB)))
    alone, joined = report(traces["failed"]), report(tmp_path / "log", traces["failed"])
    assert [joined[key] for key in ("verdict", "failure", "devices")] == [
        alone[key] for key in ("verdict", "failure", "devices")
    ]
    assert "The log shows the same failure as the trace." in joined["notes"]


def test_a_log_of_another_run_is_refused(traces, tmp_path):
    (tmp_path / "log").write_text(SAMPLES["torch_oversized"].text)
    result = execute(WHYOOM, "report", traces["failed"], tmp_path / "log")
    assert (result.returncode, "not of one run" in result.stderr) == (2, True)


def test_other_binary_files_are_refused(tmp_path):
    (tmp_path / "weights").write_bytes(bytes(range(256)) * 99)
    (tmp_path / "cut.gz").write_bytes(gzip.compress(bytes(range(256)))[:20])
    for name, cause in (
        ("weights", "not a whyoom trace, a PyTorch snapshot, a core file or a log"),
        ("cut.gz", "cut short"),
    ):
        result = execute(WHYOOM, "report", tmp_path / name)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
