"""Planted causes get their pattern and line, and healthy jobs get none."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from harness import JOBS, MIB, line_of, preload, report, simulator_only

TORCH_JOB = JOBS / "torch_causes.py"
TENSORFLOW_JOB = JOBS / "tensorflow_causes.py"
JAX_JOB = JOBS / "jax_causes.py"
TORCH_MACHINE = ("--gpus", "2", "--pinned", "256M")


@dataclass
class Planted:
    cause: str
    pattern: str | None
    line: str | None = None  # the comment on the guilty line
    finding: str | None = None  # the first one, where it is not the pattern
    step: int | None = None
    fix: str | None = field(kw_only=True)  # a part of the advice, or None where there must be none


TORCH_CAUSES = {
    "survived_refusal": Planted("none", None, finding="survived_refusal", fix=None),
    "configured_limit": Planted(
        "configured_limit", None, finding="configured_limit", fix="set_per_process_memory_fraction"
    ),
    "other_process": Planted("other_process", None, finding="other_process", fix="a GPU of its own"),
    "stray_contexts": Planted("other_process", "stray_contexts", fix="torch.cuda.set_device"),
    "starved_library": Planted("outside_allocator", None, finding="starved_library", fix="empty_cache()"),
    "library_overhead": Planted("outside_allocator", None, finding="library_overhead", fix="Free or shrink"),
    "huge_tensor": Planted("capacity", "huge_tensor", "pairwise", fix="slice"),
    "activations": Planted("capacity", "activations", "widest", fix="checkpoint("),
    "model_state": Planted("capacity", "model_state", fix="fully_shard"),
    "fragmentation": Planted("fragmentation", None, finding="fragmentation", fix="expandable_segments:True"),
    "leak": Planted("capacity", "leak", "leaks", fix=".cpu()"),
    "reference_cycle": Planted("capacity", "reference_cycle", "cycles", fix="gc.collect"),
    "outlier_batch": Planted("capacity", "outlier_batch", step=7, fix="Cap the length"),
    "evaluation_spike": Planted("capacity", "evaluation_spike", "widest", fix="smaller batch"),
    "deferred_frees": Planted("capacity", "deferred_frees", "shared", fix="record_stream"),
    "private_pool": Planted("fragmentation", "private_pool", fix="share one pool"),
    "workspace": Planted("capacity", "workspace", "multiplies", fix="CUBLAS_WORKSPACE_CONFIG"),
    "imbalance": Planted("capacity", "imbalance", "loss", fix="Move part"),
    "dataset_on_gpu": Planted("capacity", "dataset_on_gpu", "dataset", fix="DataLoader"),
    "pinned_host": Planted("pinned_host", None, finding="pinned_host", fix="Pin less"),
    # Other forms of them.
    "leak_of_graphs": Planted("capacity", "leak", fix="loss.item()"),
    "leak_every_third_step": Planted("capacity", "leak", "leaks", fix=".cpu()"),
    "leak_in_inference": Planted("capacity", "leak", "head", fix=".cpu()"),
    "leak_by_concatenation": Planted("capacity", "leak", "joins", fix="join them once"),
    "leak_after_clearing": Planted("capacity", "leak", "leaks", fix="gc.collect"),
    "leak_so_far": Planted("none", "leak", "leaks", fix=".cpu()"),
    "growing_cache": Planted("capacity", "growing_cache", fix="fewer tokens"),
    "checkpoint_spike": Planted("capacity", "checkpoint_spike", "copies", step=5, fix="map_location"),
    "activations_of_plain_layers": Planted("capacity", "activations", fix="smaller batch"),
    "activations_after_warm_up": Planted("capacity", "activations", "widest", fix="smaller batch"),
    "activations_in_backward": Planted("capacity", "activations", fix="smaller batch"),
    "model_too_large_to_build": Planted("capacity", "model_state", fix="smaller type"),
    "model_state_after_accumulation": Planted("capacity", "model_state", step=4, fix="less state"),
}

# With the number of steps that each takes.
TORCH_HEALTHY = {
    "plain_training": 12,
    "gradient_accumulation": 24,
    "checkpointing": 12,
    "varying_lengths": 40,
    "rising_lengths": 24,
    "cache_by_concatenation": 60,
    "cache_by_appending": 90,
    "warm_up": 30,
    "evaluation_passes": 20,
    "bounded_history": 30,
    "cleared_every_epoch": 38,
    "logged_losses": 30,
    "loaded_in_a_loop": None,
    "recurrent": 6,
    "two_networks": 12,
}


TENSORFLOW_CAUSES = {
    "leak": Planted("capacity", "leak", "leaks", fix=".numpy()"),
    "eager_leak": Planted("capacity", "leak", "leaks", fix=".numpy()"),
    "activations": Planted("capacity", "activations", fix="tf.recompute_grad"),
    "eager_activations": Planted("capacity", "activations", fix="smaller batch"),
    "model_state": Planted("capacity", "model_state", fix="less state"),
    "outlier_batch": Planted("capacity", "outlier_batch", step=7, fix="bucket_by_sequence_length"),
    "dataset_on_gpu": Planted("capacity", "dataset_on_gpu", "dataset", fix="tf.data"),
}
TENSORFLOW_HEALTHY = {"two_runs_a_step": 10, "eager_training": 8, "keras_fit": 18}

JAX_CAUSES = {
    "leak": Planted("capacity", "leak", "leaks", fix="jax.device_get"),
    "outlier_batch": Planted("capacity", "outlier_batch", step=7, fix="Cap the length"),
    "dataset_on_gpu": Planted("capacity", "dataset_on_gpu", "dataset", fix="NumPy"),
}
JAX_HEALTHY = {"two_runs_a_step": 10, "one_run_a_step": 12}


def traces_of(folder, name, pid):
    """A scenario's trace, and those of the processes that it started."""
    siblings = sorted(folder.glob("*.rank[1-9].*.whyoom")) if name == "stray_contexts" else []
    return [*folder.glob(f"*.{pid}.whyoom"), *siblings]


def record_all(folder, python, job, scenarios, simulator=()):
    """Gives a function from a scenario's name to its report, which covers the processes that it started."""
    recording = preload(folder, python, job, *scenarios, simulator=simulator)
    assert recording.result.returncode == 0, recording.result.stderr
    pids = {name: pid for name, pid, _ in map(str.split, recording.result.stdout.splitlines())}
    return lambda name: report(*traces_of(recording.folder, name, pids[name]))


@pytest.fixture(scope="module")
def torch_report(torch, tmp_path_factory):
    scenarios = [*TORCH_CAUSES, *TORCH_HEALTHY]
    return record_all(tmp_path_factory.mktemp("causes"), torch, TORCH_JOB, scenarios, TORCH_MACHINE)


def check_planted(result, planted, job):
    verdict, diagnosis = result["verdict"], result["diagnosis"]
    assert (verdict["cause"], verdict["pattern"]) == (planted.cause, planted.pattern), verdict
    best = diagnosis["findings"][0]
    assert best["pattern"] == (planted.finding or planted.pattern)
    assert best["bytes"] > 0
    if planted.line:
        assert (best["line"]["file"], best["line"]["line"]) == (str(job), line_of(job, planted.line))
    if planted.step:
        assert diagnosis["failed_step"] == planted.step
    assert planted.fix in " ".join(verdict["fixes"]) if planted.fix else verdict["fixes"] == []


def check_healthy(result, steps):
    assert (result["verdict"]["cause"], result["verdict"]["pattern"]) == ("none", None)
    diagnosis = result["diagnosis"]
    assert (diagnosis["findings"], diagnosis["growth"], diagnosis["step_count"]) == ([], None, steps)


@simulator_only
@pytest.mark.parametrize("name", TORCH_CAUSES)
def test_a_planted_cause_is_named(torch_report, name):
    check_planted(torch_report(name), TORCH_CAUSES[name], TORCH_JOB)


@simulator_only
@pytest.mark.parametrize("name", TORCH_HEALTHY)
def test_a_healthy_job_raises_nothing(torch_report, name):
    check_healthy(torch_report(name), TORCH_HEALTHY[name])


def check_all(folder, python, job, causes, healthy):
    report_of = record_all(folder, python, job, [*causes, *healthy])
    for name, planted in causes.items():
        check_planted(report_of(name), planted, job)
    for name, steps in healthy.items():
        check_healthy(report_of(name), steps)


@simulator_only
@pytest.mark.matrix
def test_tensorflow_jobs(tmp_path, tensorflow):
    check_all(tmp_path, tensorflow, TENSORFLOW_JOB, TENSORFLOW_CAUSES, TENSORFLOW_HEALTHY)


@simulator_only
def test_jax_jobs(tmp_path, jax):
    check_all(tmp_path, jax, JAX_JOB, JAX_CAUSES, JAX_HEALTHY)


@simulator_only
def test_the_failed_step_is_the_one_that_the_job_counted(torch_report):
    result = torch_report("leak")
    finished = Path(result["process"]["trace"]).parents[1] / "finished_steps"
    assert result["diagnosis"]["failed_step"] == int(finished.read_text()) + 1


@simulator_only
def test_a_short_run_foretells_the_step_that_fails(torch_report):
    short, full = torch_report("leak_so_far")["diagnosis"], torch_report("leak")["diagnosis"]
    assert short["growth"]["bytes_per_step"] == full["growth"]["bytes_per_step"] == 16 * MIB
    # The forecast leaves out holes, so it is the latest that the failure can come.
    foretold = short["step_count"] + short["growth"]["steps_left"] + 1
    assert full["failed_step"] <= foretold <= full["failed_step"] * 1.1
    # Older releases run out in another step.
    if torch_report("leak")["frameworks"][0]["version"].startswith("2.16."):
        assert full["failed_step"] == 54 and foretold <= full["failed_step"] + 2


@simulator_only
def test_categories_match_the_model(torch_report):
    width, vocabulary, layers = 1024, 2048, 9
    parameters = 4 * (2 * vocabulary * width + vocabulary + layers * (8 * width * width + 7 * width))
    result = torch_report("model_state")
    categories = result["diagnosis"]["categories"]
    assert categories["parameters"] == categories["gradients"] == parameters
    assert parameters < categories["optimizer_state"] < 2 * parameters
    (live,) = (row["bytes"] for row in result["devices"][0]["ledger"] if row["name"] == "live tensors")
    assert sum(categories.values()) == live


def test_recordings_from_hardware_get_their_cause_pattern_and_line(cases):
    truths = sorted((cases / "h100").glob("*.json"))
    assert truths
    for path in truths:
        truth = json.loads(path.read_text())
        inputs = [Path(str(path).removesuffix("json") + ending) for ending in ("pickle.xz", "log")]
        result = report(*filter(Path.exists, inputs))
        verdict = result["verdict"]
        assert (verdict["cause"], verdict["pattern"]) == (truth["cause"], truth["pattern"]), path.name
        if truth["holder_line"]:
            assert truth["holder_line"] in [frame["line"] for frame in result["holders"][0]["frames"]], path.name
        if not truth["fatal"]:
            assert {finding["pattern"] for finding in result["diagnosis"]["findings"]} <= {"survived_refusal"}
