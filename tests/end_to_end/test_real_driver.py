"""Habits of real drivers, and of what people run beside them, that the simulator or a small shim imitates."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from harness import (
    JOBS,
    LIBRARY,
    MIB,
    PROGRAMS,
    ROOT,
    driver_job,
    execute,
    ledger,
    preload,
    record,
    report,
    simulator_only,
)
from live_jobs import attached, bytes_at, finish, one_torch, ready_job

pytestmark = simulator_only
SHIMS = PROGRAMS / "shims"
QUOTA = SHIMS / "libquota.so"


def filling(name):
    """A job that loads an extension privately, as Python does, prints how much that got, and fails."""
    return [sys.executable, "-c", f"import ctypes; print(ctypes.CDLL('{SHIMS}/lib{name}.so').fill()); exit(1)"]


def rows_of(result):
    return ledger(result["devices"][0])


@pytest.mark.parametrize("job", [filling("linked"), driver_job("start(), run_out()")], ids=["linked", "dlsym"])
def test_a_shims_quota_holds_and_is_named(tmp_path, job):
    result = record(tmp_path, *job, env={"LD_PRELOAD": QUOTA}, status=1).report()
    assert result["devices"][0]["current"]["requested_bytes"] == 256 * MIB
    assert result["verdict"]["cause"] == "configured_limit" and "HAMi" in " ".join(result["verdict"]["fixes"])
    assert (rows_of(result)["free"], rows_of(result)["other processes"]) == (736 * MIB, 0)


def test_behind_a_shim_that_hides_the_driver_whyoom_says_so(tmp_path):
    code = "call('cuInit', 0)"
    result = preload(tmp_path, *driver_job(code), env={"LD_PRELOAD": f"{QUOTA}:{LIBRARY}"}).result
    assert f"{QUOTA} comes before whyoom" in result.stderr and "nothing was recorded" in result.stderr
    partly = preload(tmp_path, *filling("linked"), env={"LD_PRELOAD": f"{QUOTA}:{LIBRARY}"})
    assert partly.result.stdout == "256\n"
    assert any(f"{QUOTA} comes before whyoom" in note for note in partly.report()["notes"])


def test_an_earlier_shim_may_pass_calls_on(tmp_path):
    recording = preload(tmp_path, *filling("linked"), env={"LD_PRELOAD": f"{SHIMS}/libchain.so:{LIBRARY}"})
    assert (recording.result.returncode, recording.result.stdout) == (1, "960\n")
    assert recording.report()["verdict"]["cause"] == "capacity"


def test_a_library_may_name_its_variables_after_the_drivers_functions(tmp_path):
    recording = record(tmp_path, *filling("variables"), status=1)
    assert recording.result.stdout == "960\n"
    assert recording.report()["devices"][0]["current"]["requested_bytes"] == 960 * MIB


EVERY_QUERY = """
start(), pause()
start(1), allocate(MIB), start(0)
stream = make("cuStreamCreate", 0)
make("cuMemAllocAsync", 5 * MIB, stream)
assert call("cuStreamBeginCapture_v2", stream, 0) == 0
make("cuMemAllocAsync", 32 * MIB, stream)
graph = ctypes.c_uint64()
assert call("cuStreamEndCapture", stream, ctypes.byref(graph)) == 0
assert call("cuGraphLaunch", make("cuGraphInstantiateWithFlags", graph, 0), stream) == 0
call("cuDevicePrimaryCtxRelease_v2", 1)
try: run_out()
except MemoryError: exit(1)
"""


@pytest.mark.parametrize("locked", [[], ["--locked-callbacks"]], ids=["free", "locked"])
def test_an_attach_makes_no_driver_call_inside_a_callback(tmp_path, locked):
    with (
        ready_job(tmp_path, *driver_job(EVERY_QUERY), simulator=["--gpus", 2, *locked]) as job,
        attached(job.pid, tmp_path / "traces"),
    ):
        assert finish(job) == ("", "", 1)
    result = report(tmp_path / "traces")
    assert result["failure"]["requested_bytes"] == 64 * MIB
    if not locked:
        assert (result["failure"]["error_name"], len(result["devices"])) == ("CUDA_ERROR_OUT_OF_MEMORY", 2)
        assert (rows_of(result)["graph memory"], rows_of(result)["free"]) == (32 * MIB, 32 * MIB)
        assert result["devices"][0]["current"]["requested_bytes"] == (5 + 32 + 896) * MIB


def test_queries_do_not_spoil_a_graph_capture(tmp_path):
    code = """
start()
captured, other, graph = make("cuStreamCreate", 0), make("cuStreamCreate", 0), ctypes.c_uint64()
assert call("cuStreamBeginCapture_v2", captured, 0) == 0
make("cuMemAllocAsync", MIB, captured), make("cuMemAllocAsync", MIB, other), call("cuDeviceGraphMemTrim", 0)
assert call("cuStreamEndCapture", captured, ctypes.byref(graph)) == 0"""
    assert rows_of(record(tmp_path, *driver_job(code)).report())["stream-ordered cache"] == 31 * MIB


def test_memory_unmapped_beneath_a_pool(tmp_path, pytestconfig):
    job = JOBS / "torch_sleep.py"
    recording = record(tmp_path, one_torch(pytestconfig), job, SHIMS / "libmapping_allocator.so", status=1)
    truth, result = json.loads(recording.result.stdout), recording.report()
    rows = rows_of(result)
    assert (rows["asleep in the pool"], rows["unmapped beneath the pool"]) == (600 * MIB, -600 * MIB)
    assert (rows["free"], rows["unexplained"], rows["holes in the pool"]) == (truth["free"], 0, 0)
    assert rows["live tensors"] == bytes_at(result, job, "# fills") == truth["kept"] * 100 * MIB
    assert result["devices"][0]["current"]["reserved_bytes"] == truth["reserved"]
    assert (result["verdict"]["cause"], len(result["holders"])) == ("capacity", 1)
    assert "replayed:" not in " ".join(result["verdict"]["fixes"] + result["verdict"]["wont_help"])


def test_a_pool_that_cannot_wake_holds_only_what_is_mapped(tmp_path, pytestconfig):
    job = [JOBS / "torch_sleep.py", SHIMS / "libmapping_allocator.so", "wake"]
    verdict = record(tmp_path, one_torch(pytestconfig), *job, status=1).report()["verdict"]
    assert verdict["cause"] == "outside_allocator" and "held 700 MiB" in json.dumps(verdict)


def test_managed_pages_are_the_jobs_own(tmp_path):
    code = "start(); call('cuMemsetD8_v2', make('cuMemAllocManaged', 512 * MIB, 1), 0, 512 * MIB); run_out()"
    result = record(tmp_path, *driver_job(code), status=1).report()
    rows = rows_of(result)
    assert (rows["other processes"], rows["unexplained"]) == (0, 0)
    assert (rows["context, code and managed pages"], result["verdict"]["cause"]) == (544 * MIB, "capacity")


def test_memory_in_no_process_is_blamed_on_none(tmp_path):
    result = record(
        tmp_path, *driver_job("start(), allocate(600 * MIB)"), simulator=["--unlisted", "500M"], status=1
    ).report()
    assert (rows_of(result)["other processes"], rows_of(result)["unexplained"]) == (0, 500 * MIB)
    assert result["verdict"]["cause"] == "undetermined" and "no process that NVML lists" in result["verdict"]["summary"]


@pytest.mark.parametrize("ending", ["run_out()", "allocate(256 * MIB)"])
def test_under_mps_free_is_the_cards(tmp_path, ending):
    fails = ending == "run_out()"
    result = record(tmp_path, *driver_job(f"start(), {ending}"), simulator=["--quota", "300M"], status=fails).report()
    assert [rows_of(result)[name] for name in ("free", "other processes", "unexplained")] == [736 * MIB, 0, 0]
    assert result["verdict"]["cause"] == ("configured_limit" if fails else "none")


def test_the_page_cache_of_an_integrated_gpu_has_a_row(tmp_path):
    isolated = ["unshare", "--user", "--map-root-user", "--mount"]
    if execute(*isolated, "true").returncode != 0:
        pytest.skip("this system allows no namespaces")
    (tmp_path / "meminfo").write_text(f"MemTotal: {1 << 20} kB\nMemAvailable: {(600 + 8) << 10} kB\n")
    shell = [*isolated, "sh", "-c", 'mount --bind meminfo /proc/meminfo && exec "$@"', "sh"]
    options = {"simulator": ["--integrated", "--unlisted", "600M"], "status": 1}
    result = record(
        tmp_path, *shell, *driver_job("start(), allocate(384 * MIB), allocate(100 * MIB)"), **options
    ).report()
    assert (rows_of(result)["page cache"], rows_of(result)["free"]) == (600 * MIB, 8 * MIB)
    assert "page cache" in result["verdict"]["summary"] and "drop_caches" in result["verdict"]["fixes"][0]


FAILING_CALLS = ["cuMemSetAccess", "cuMulticastBindMem", "cuLibraryLoadData", "cuEventCreate", "cuMemMap"]
FAILING_CALLS += ["cuMemImportFromShareableHandle", "cuExternalMemoryGetMappedBuffer", "cuGraphAddNode_v2"]


@pytest.mark.parametrize("name", FAILING_CALLS)
@pytest.mark.parametrize("options", [[], ["--cupti"]], ids=["wrappers", "cupti"])
def test_any_call_that_runs_out_is_the_failure(tmp_path, name, options):
    job = driver_job(f"start(); exit(call('{name}', *[0] * 8))")
    result = record(tmp_path, *job, simulator=["--refuse", name], options=options, status=2).report()
    assert (result["failure"]["call"], result["survived"]["count"]) == (name, 0)


def test_an_attach_sees_such_a_call_too(tmp_path):
    job = driver_job("start(), pause(); exit(call('cuMemSetAccess', 0, 0, 0, 0))")
    with (
        ready_job(tmp_path, *job, simulator=["--refuse", "cuMemSetAccess"]) as job,
        attached(job.pid, tmp_path / "traces"),
    ):
        finish(job)
    assert report(tmp_path / "traces")["failure"]["call"] == "cuMemSetAccess"


def test_a_locality_domain_is_on_its_device(tmp_path):
    job = driver_job("start(1), create(64 * MIB, (6, 1 | 3 << 8))")
    result = record(tmp_path, *job, simulator=["--driver", 615, "--gpus", 2]).report()
    assert [(device["device"], device["peak"]["requested_bytes"]) for device in result["devices"]] == [(1, 64 * MIB)]


def test_the_table_has_every_form_of_every_call_that_the_newest_header_says_can_run_out():
    include = Path(os.environ.get("WHYOOM_TEST_NEWEST_CUDA") or pytest.skip("scripts/test fetches the newest headers"))
    rows = re.findall(r"X\((cu\w+), (\w*), (\d+), (\w+),", (ROOT / "interpose/cuda/call_table.cc").read_text())
    ours = {(name, int(version), suffix.endswith("_ptsz")): words for name, suffix, version, words in rows}
    declarations = re.findall(
        r"/\*\*(.*?)\*/\s*(?:(?:__\w+ )?CUresult CUDAAPI (\w+))?", (include / "cuda.h").read_text(), re.S
    )
    can_run_out = {re.sub(r"_v\d$", "", name) for text, name in declarations if name and "ERROR_OUT_OF_MEMORY" in text}
    assert len(can_run_out) > 60
    forms = re.findall(r"\*PFN_(cu\w+?)_v(\d+)(_ptsz)?\)\((.*?)\);", (include / "cudaTypedefs.h").read_text(), re.S)
    for name, version, per_thread, parameters in forms:
        form = (name, int(version), bool(per_thread))
        oldest = min((known for base, known, _ in ours if base == name), default=None)
        # Forms from before CUDA 3.2 have 32-bit pointers.
        if (oldest is None and name in can_run_out) or (oldest is not None and form[1] >= min(oldest, 3020)):
            assert form in ours
            count = parameters.count(",") + 1
            assert ours[form] in ("IPC_HANDLE", f"WORDS_{count}" if count > 6 else "WORDS"), form


NEIGHBOURS = """
import subprocess
code = "start(1), allocate(200 * MIB), pause()"
others = [subprocess.Popen([*sys.orig_argv[:2], sys.orig_argv[2].splitlines()[0] + "\\n" + code], stdin=-1, stdout=-1,
                           env={**os.environ, "LD_PRELOAD": ""}) for _ in range(2)]
print(*(other.pid for other in others if other.stdout.readline()))
start(1), run_out()"""


@pytest.mark.parametrize("driver", [535, 595])
def test_nvml_lists_the_neighbours_and_leaves_other_cards_alone(tmp_path, driver):
    options = {
        "simulator": ["--driver", driver, "--gpus", 2],
        "env": {"MALLOC_PERTURB_": 90},
    }  # fresh memory is not zero
    recording = record(tmp_path, *driver_job(NEIGHBOURS), **options, status=1)
    neighbours = {entry["pid"]: entry["bytes"] for entry in recording.report()["devices"][0]["other_processes"]}
    assert neighbours == {int(pid): 232 * MIB for pid in recording.result.stdout.split()}
    assert "sim: " not in recording.result.stderr
