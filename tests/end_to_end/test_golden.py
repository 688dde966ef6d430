"""Recorded traces of the planted jobs keep their reports, and need no framework. scripts/golden writes both."""

import gzip
import json
from dataclasses import replace

import pytest
import test_diagnosis as planted
from harness import ROOT, WHYOOM, execute

GOLDEN = ROOT / "tests" / "golden"
CASES = sorted(str(path.parent.relative_to(GOLDEN)) for path in GOLDEN.glob("*/*/0.whyoom"))
JOBS = {"torch": planted.TORCH_JOB, "tensorflow": planted.TENSORFLOW_JOB, "jax": planted.JAX_JOB}
CAUSES = {"torch": planted.TORCH_CAUSES, "tensorflow": planted.TENSORFLOW_CAUSES, "jax": planted.JAX_CAUSES}
HEALTHY = {"torch": planted.TORCH_HEALTHY, "tensorflow": planted.TENSORFLOW_HEALTHY, "jax": planted.JAX_HEALTHY}


def run_report(case, *options):
    traces = sorted(path.name for path in (GOLDEN / case).glob("*.whyoom"))
    result = execute(WHYOOM, "report", *traces, *options, cwd=GOLDEN / case)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def without_new_keys(new, old):
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_new_keys(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_new_keys, new, old))
    return new


@pytest.mark.parametrize("case", CASES)
def test_the_report_is_unchanged_and_the_json_only_gains_keys(case):
    assert run_report(case) == (GOLDEN / case / "report.txt").read_text()
    old = json.loads(gzip.decompress((GOLDEN / case / "report.json.gz").read_bytes()))
    assert without_new_keys(json.loads(run_report(case, "--json")), old) == old


@pytest.mark.parametrize(("framework", "name"), [(key, name) for key, names in CAUSES.items() for name in names])
def test_a_planted_cause_is_named(framework, name):
    result, truth = json.loads(run_report(f"{framework}/{name}", "--json")), CAUSES[framework][name]
    if name == "other_process":
        truth = replace(truth, fix="Stop process")  # this older trace does not say that the job started that process
    planted.check_planted(result, replace(truth, line=None), JOBS[framework])
    if truth.line:
        # By its text, since the job may have been edited after the recording.
        line = result["diagnosis"]["findings"][0]["line"]
        assert line["file"] == f"/job/{JOBS[framework].name}" and line["source"].endswith(f"# {truth.line}")


@pytest.mark.parametrize(("framework", "name"), [(key, name) for key, names in HEALTHY.items() for name in names])
def test_a_healthy_job_raises_nothing(framework, name):
    planted.check_healthy(json.loads(run_report(f"{framework}/{name}", "--json")), HEALTHY[framework][name])
