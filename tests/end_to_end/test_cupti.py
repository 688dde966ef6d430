"""whyoom holds CUPTI, which a call that passes no wrapper proves, until the job's own profiler wants it."""

import contextlib
import json

import pytest
from harness import JOBS, LIBRARY, MIB, holder_at, line_of, report
from live_jobs import attached, bytes_at, finish, ready_job

JOB = JOBS / "torch_cupti.py"
pytestmark = pytest.mark.essential


@pytest.fixture(scope="module")
def bare_output(torch, tmp_path_factory):
    with ready_job(tmp_path_factory.mktemp("bare"), torch, JOB) as job:
        output, errors, status = finish(job)
    assert status == 0 and min(json.loads(output)) > 0, errors
    return output


@pytest.mark.parametrize("mode", ["attached", "preloaded"])
def test_cupti_is_live_and_then_goes_to_the_profiler(tmp_path, torch, bare_output, mode):
    traces = tmp_path / "traces"
    preloaded = {"LD_PRELOAD": LIBRARY, "WHYOOM_CUPTI": 1, "WHYOOM_OUTPUT": traces}
    with (
        ready_job(tmp_path, torch, JOB, env=preloaded if mode == "preloaded" else {}) as job,
        attached(job.pid, traces) if mode == "attached" else contextlib.nullcontext(),
    ):
        output, errors, status = finish(job)
    assert (output, status) == (bare_output, 0), errors

    result = report(traces, "--at", "end")
    located = [holder for holder in result["holders"] if holder["frames"]]
    assert holder_at(located, JOB, "seen by CUPTI alone")["bytes"] == 6 * MIB
    assert (result["survived"]["count"], result["survived"]["largest"]["error_name"]) == (1, "CUDA_ERROR_OUT_OF_MEMORY")
    assert line_of(JOB, "seen by nobody") not in [holder["frames"][0]["line"] for holder in located]
    assert bytes_at(result, JOB, "after the profiler") == 50 * MIB
    (note,) = (note for note in result["notes"] if "CUPTI" in note)
    assert "profiler took over" in note
