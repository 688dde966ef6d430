"""A refusal that reached the job is a failure unless the job recovered, whatever its exit status."""

import sys

import pytest
from harness import JOBS, MIB, WHYOOM, execute, record, simulator_only

pytestmark = simulator_only
JOB = JOBS / "outlived.py"


@pytest.mark.parametrize(("name", "status"), [("worker", 0), ("thread", 0), ("handler", 1), ("abort", 0)])
def test_a_failure_that_something_outlives_is_explained(tmp_path, name, status):
    pipe = " | cat" if name == "abort" else ""
    recording = record(tmp_path, "sh", "-c", f'ulimit -c 0; "$@"{pipe}', "sh", sys.executable, JOB, name, status=status)
    result = recording.report()
    assert (result["verdict"]["cause"], result["failure"]["requested_bytes"]) == ("capacity", 64 * MIB)
    assert "Out of memory on GPU 0" in recording.result.stderr
    assert execute(WHYOOM, "check", "--max-peak", "1T", recording.folder).returncode == 1


def test_a_recovery_has_words_of_its_own_and_is_explained_on_request(tmp_path):
    recording = record(tmp_path, sys.executable, JOB, "halving")
    result = recording.report()
    assert (result["verdict"]["cause"], result["failure"], result["survived"]["count"]) == ("none", None, 3)
    assert execute(WHYOOM, "report", recording.folder).stdout.startswith("Ran out of memory, and recovered.")
    assert execute(WHYOOM, "check", "--max-peak", "1T", recording.folder).returncode == 0
    asked = recording.report("--at", "failure")
    assert (asked["verdict"]["cause"], asked["failure"]["recovered"]) == ("oversized_request", True)
