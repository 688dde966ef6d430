"""Predictions against the real thing: the same job run again with the change, or its recording on a real GPU."""

import json
import lzma
import pickle
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import JOBS, MIB, WHYOOM, execute, record, report, simulator_only

CARD = ["--memory", "2G", "--lazy-events"]
SETTINGS = [
    "expandable_segments:True",
    "max_split_size_mb:32",
    "roundup_power2_divisions:4",
    "roundup_power2_divisions:[4:8,32:2,>:1]",
]


def whatif(*arguments):
    result = execute(WHYOOM, "whatif", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    answer = json.loads(result.stdout)
    assert answer["reproduced"], answer["not_replayed"]
    return answer


@dataclass
class Run:
    trace: Path
    failed: bool
    reserved: int
    allocated: int
    requested: int

    @property
    def fix(self):
        return report(self.trace)["remedies"]["fixes"][0]


def run_all(folder, torch, *names, env=None, simulator=CARD):
    folder.mkdir(exist_ok=True)
    recording = record(folder, torch, JOBS / "torch_whatif.py", *names, env=env, simulator=simulator)
    runs = {}
    for account in map(json.loads, recording.result.stdout.splitlines()):
        (trace,) = recording.folder.glob(f"*.{account.pop('pid')}.whyoom")
        name = account.pop("run")
        runs[name] = Run(trace, **account)
    assert list(runs) == list(names), recording.result.stderr
    return runs


def version_of(torch):
    installed = execute(torch, "-c", "from importlib.metadata import version; print(version('torch'))").stdout
    return tuple(map(int, installed.split(".")[:2]))


def assert_predicts(answer, run):
    assert answer["fits"] != run.failed
    assert answer["peak_reserved_bytes"] == pytest.approx(run.reserved, rel=0.01)
    assert answer["peak_allocated_bytes"] == pytest.approx(run.allocated, rel=0.01)


@simulator_only
def test_one_run_predicts_the_others(tmp_path, torch):
    collected = "garbage_collection_threshold:0.5"
    names = ["churn", *(f"churn@{settings}" for settings in SETTINGS), "graphs", f"graphs@{SETTINGS[0]}"]
    names += ["capped_churn:0.5", f"capped_churn:0.5@{collected}", f"capped_churn:0.5@{SETTINGS[1]}"]
    runs = run_all(tmp_path, torch, *names)
    for name, run in runs.items():
        job, _, settings = name.partition("@")
        unchanged = whatif(run.trace)
        assert (unchanged["peak_reserved_bytes"], unchanged["peak_allocated_bytes"]) == (run.reserved, run.allocated)
        assert_predicts(whatif(runs[job].trace, "--conf", settings), run)
    assert_predicts(whatif(runs["churn"].trace, "--conf", "per_process_memory_fraction:0.5"), runs["capped_churn:0.5"])


@simulator_only
def test_fixes_in_code_do_what_was_predicted(tmp_path, torch):
    before = run_all(tmp_path / "before", torch, "capped:0.25", "starved", "churn", "train:8", "train:64")
    cap, release = before["capped:0.25"].fix, before["starved"].fix
    assert "torch.cuda.set_per_process_memory_fraction" in cap["text"]
    assert "torch.cuda.empty_cache() before torch_whatif.py" in release["text"]
    least, spare = round(cap["limit_bytes"] / (2048 * MIB), 2), cap["replay"]["spare_bytes"]
    smallest = whatif(before["churn"].trace)["smallest"]["pool_bytes"] / (2048 * MIB)
    forecast = whatif(before["train:8"].trace, before["train:64"].trace, "--batches", "8,64")
    largest = forecast["forecast"]["largest_batch"]

    passing = [f"capped:{least}", f"capped::{spare}", "starved:1", f"capped_churn:{smallest}", f"train:{largest}"]
    failing = [f"capped:{least - 0.01:.2f}", f"capped::{spare + 4 * MIB}", f"capped_churn:{smallest * 0.9}"]
    failing += [f"train:{largest + 4}"]
    after = run_all(tmp_path / "after", torch, *passing, *failing)
    assert [name for name, run in after.items() if run.failed] == failing
    assert_predicts(forecast, after[f"train:{largest}"])


@simulator_only
@pytest.mark.parametrize(
    ("job", "variable", "settings", "advised"),
    [
        ("fragmentation", "PYTORCH_ALLOC_CONF", "pinned_num_register_threads:2", "expandable_segments:True"),
        pytest.param("fragmentation", "", "", "PYTORCH_CUDA_ALLOC_CONF=expandable", marks=pytest.mark.matrix),
        pytest.param(
            "rounded", "PYTORCH_CUDA_ALLOC_CONF", "roundup_power2_divisions:2", "Take roundup", marks=pytest.mark.matrix
        ),
        pytest.param(
            "capped:",
            "PYTORCH_CUDA_ALLOC_CONF",
            "per_process_memory_fraction:0.25",
            "Take per_",
            marks=pytest.mark.matrix,
        ),
    ],
)
def test_fixes_in_the_environment_do_what_was_predicted(tmp_path, torch, job, variable, settings, advised):
    environment = {variable: settings} if variable else {}
    version = version_of(torch)
    if settings.startswith("per_process") and version < (2, 10):
        pytest.skip("this PyTorch takes no memory fraction from the environment")
    fix = run_all(tmp_path / "before", torch, job, env=environment)[job].fix
    assert advised in fix["text"]
    assert list(fix["environment"]) == [variable if variable and version >= (2, 10) else "PYTORCH_CUDA_ALLOC_CONF"]
    names = [job, *(f"{job}:{fix['replay']['spare_bytes'] + more}" for more in (0, 64 * MIB))]
    after = run_all(tmp_path / "after", torch, *names, env={**environment, **fix["environment"]})
    assert [run.failed for run in after.values()] == [False, False, True]
    assert_predicts(fix["replay"], after[job])


@simulator_only
@pytest.mark.matrix
def test_pinned_blocks_fit_once_they_are_not_rounded(tmp_path, torch):
    if version_of(torch) < (2, 14):
        pytest.skip("this PyTorch always rounds pinned blocks")
    host = ["--pinned", "600M"]
    job = [torch, JOBS / "torch_whatif.py", "pinned"]
    fix = record(tmp_path, *job, simulator=host).report()["remedies"]["fixes"][0]
    assert "pinned_max_round_threshold_mb" in fix["text"]
    assert not run_all(tmp_path / "after", torch, "pinned", env=fix["environment"], simulator=host)["pinned"].failed


@pytest.mark.parametrize(
    ("variant", "settings"),
    [("expandable", SETTINGS[0]), ("max_split_128", "max_split_size_mb:128"), ("roundup_4", SETTINGS[2])],
)
def test_a_real_gpus_variants_are_predicted_from_its_default_run(cases, variant, settings):
    default, real = (json.loads((cases / f"h100/ragged.{name}.json").read_text()) for name in ("default", variant))
    capacity = default["device_free"] + default["memory_stats"]["reserved_bytes.all.current"]
    answer = whatif(cases / "h100/ragged.default.pickle.xz", "--conf", settings, "--capacity", capacity)
    assert answer["peak_reserved_bytes"] == pytest.approx(real["memory_stats"]["reserved_bytes.all.peak"], rel=0.01)


def test_every_real_snapshot_is_reproduced(cases):
    snapshots = sorted(cases.glob("h100/*.pickle.xz"))
    assert snapshots
    for snapshot in snapshots:
        truth = json.loads(snapshot.with_name(snapshot.name.replace(".pickle.xz", ".json")).read_text())
        answer = whatif(snapshot)
        assert answer["peak_reserved_bytes"] == truth["memory_stats"]["reserved_bytes.all.peak"], snapshot
        assert answer["peak_allocated_bytes"] == truth["memory_stats"]["allocated_bytes.all.peak"], snapshot
        assert answer["passes_failure"] is (False if truth["fatal"] else None), snapshot


@pytest.mark.parametrize("variant", ["default", "expandable", "max_split_128"])
def test_a_history_that_starts_late_is_replayed_from_the_blocks_that_were_live(cases, tmp_path, variant):
    snapshot = pickle.loads(lzma.decompress((cases / f"h100/ragged.{variant}.pickle.xz").read_bytes()))
    del snapshot["device_traces"][0][:1000]
    late = tmp_path / "late.pickle"
    late.write_bytes(pickle.dumps(snapshot))
    answer = whatif(late)
    assert answer["peak_reserved_bytes"] == answer["recorded"]["peak_reserved_bytes"]
    assert any("The replay starts after" in note for note in answer["notes"])
    expandable = json.loads((cases / "h100/ragged.expandable.json").read_text())["memory_stats"]
    predicted = whatif(late, "--conf", SETTINGS[0])["peak_reserved_bytes"]
    assert predicted == pytest.approx(expandable["reserved_bytes.all.peak"], rel=0.05)


def test_expandable_segments_are_advised_only_where_they_help(cases):
    logs = [log for log in sorted(cases.glob("h100/*.log")) if log.with_suffix(".pickle.xz").exists()]
    assert logs
    for log in logs:
        verdict = report(log.with_suffix(".pickle.xz"), log)["verdict"]
        assert ("expandable_segments" in verdict["fixes"][0]) == (log.stem == "fragmentation"), log
        said = " ".join(verdict["fixes"][1:] + verdict["wont_help"])
        assert ("expandable_segments" in said) == (log.stem != "fragmentation"), log
        assert ("already in force" in said) == (log.stem == "activations_expandable"), log


def run_bfc(folder, python, framework, *arguments, env=None, status=0):
    folder.mkdir()
    job = [python, JOBS / "bfc_whatif.py", framework, *arguments]
    return record(folder, *job, env=env, status=status, simulator=["--memory", "1G"])


def assert_predicts_bfc(answer, recording):
    peak = recording.report()["devices"][0]["peak"]
    # JAX frees on a thread of its own, so no two of its runs have quite the same order.
    spread = 0.15 if recording.report()["frameworks"][0]["name"] == "jax" else 0.01
    assert answer["fits"]
    assert answer["peak_reserved_bytes"] == pytest.approx(peak["reserved_bytes"], rel=0.01)
    assert answer["peak_allocated_bytes"] == pytest.approx(peak["allocated_bytes"], rel=spread)


def check_bfc_setting(folder, python, framework, name, value, back):
    default = run_bfc(folder / "default", python, framework, "churn")
    changed = run_bfc(folder / "changed", python, framework, "churn", env={name: value})
    assert_predicts_bfc(whatif(default.folder, "--conf", f"{name}={value}"), changed)
    assert_predicts_bfc(whatif(changed.folder, "--conf", f"{name}={back}"), default)


def check_bfc_fix(folder, python, framework, job, *arguments, env=None, advised):
    fix = run_bfc(folder / "before", python, framework, job, *arguments, env=env, status=1).report()["remedies"][
        "fixes"
    ][0]
    assert advised in fix["text"]
    if not fix["environment"]:
        arguments = [fix["limit_bytes"] // MIB]
    after = run_bfc(folder / "after", python, framework, job, *arguments, env={**(env or {}), **fix["environment"]})
    if fix["environment"]:
        assert_predicts_bfc(fix["replay"], after)


@simulator_only
def test_tensorflows_growth_is_predicted_both_ways(tmp_path, tensorflow):
    check_bfc_setting(tmp_path, tensorflow, "tensorflow", "TF_FORCE_GPU_ALLOW_GROWTH", "true", "false")


@simulator_only
def test_jaxs_preallocation_is_predicted_both_ways(tmp_path, jax):
    check_bfc_setting(tmp_path, jax, "jax", "XLA_PYTHON_CLIENT_PREALLOCATE", "false", "true")


@simulator_only
@pytest.mark.matrix
@pytest.mark.parametrize(
    ("arguments", "env", "advised"),
    [
        (["capped", 350], {}, "memory_limit"),
        (["starved"], {}, "TF_FORCE_GPU_ALLOW_GROWTH=true"),
        (["split_regions", 766], {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}, "TF_FORCE_GPU_ALLOW_GROWTH=false"),
    ],
)
def test_tensorflows_fixes_do_what_was_predicted(tmp_path, tensorflow, arguments, env, advised):
    check_bfc_fix(tmp_path, tensorflow, "tensorflow", *arguments, env=env, advised=advised)


@simulator_only
@pytest.mark.matrix
def test_tensorflows_garbage_collection_is_predicted(tmp_path, tensorflow):
    name, job = "TF_ENABLE_GPU_GARBAGE_COLLECTION", [tensorflow, "tensorflow", "idle_regions", 766]
    growth = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    before = run_bfc(tmp_path / "before", *job, env={**growth, name: "false"}, status=1)
    after = run_bfc(tmp_path / "after", *job, env={**growth, name: "true"})
    assert_predicts_bfc(whatif(before.folder, "--conf", f"{name}=true"), after)


@simulator_only
@pytest.mark.matrix
def test_tensorflows_pinned_limit_is_raised_enough(tmp_path, tensorflow):
    name, job = "TF_GPU_HOST_MEM_LIMIT_IN_MB", [tensorflow, "tensorflow", "pinned"]
    fix = run_bfc(tmp_path / "before", *job, env={name: 16}, status=1).report()["remedies"]["fixes"][0]
    assert list(fix["environment"]) == [name]
    assert run_bfc(tmp_path / "after", *job, env=fix["environment"]).report()["verdict"]["cause"] == "none"


def check_drivers_pool(folder, python, framework, advised):
    fixes = run_bfc(folder / "before", python, framework, "holes", status=1).report()["remedies"]["fixes"]
    (fix,) = (fix for fix in fixes if advised in fix["text"])
    after = run_bfc(folder / "after", python, framework, "holes", env=fix["environment"])
    assert after.report()["verdict"]["cause"] == "none"


@simulator_only
@pytest.mark.matrix
def test_the_drivers_pool_joins_tensorflows_holes(tmp_path, tensorflow):
    check_drivers_pool(tmp_path, tensorflow, "tensorflow", "TF_GPU_ALLOCATOR=cuda_malloc_async")


@simulator_only
def test_the_drivers_pool_joins_jaxs_holes(tmp_path, jax):
    check_drivers_pool(tmp_path, jax, "jax", "XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async")


@simulator_only
@pytest.mark.parametrize(
    ("job", "env", "advised"),
    [
        ("capped", {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.35"}, "XLA_PYTHON_CLIENT_MEM_FRACTION=0.8"),
        ("starved", {}, "XLA_PYTHON_CLIENT_PREALLOCATE=false"),
    ],
)
def test_jaxs_fixes_do_what_was_predicted(tmp_path, jax, job, env, advised):
    check_bfc_fix(tmp_path, jax, "jax", job, env=env, advised=advised)
