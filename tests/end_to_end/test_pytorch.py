import json
import shutil
from pathlib import Path

import pytest
from harness import (
    HARDWARE,
    JOBS,
    MIB,
    ROOT,
    SAMPLING_ERROR,
    caveats,
    execute,
    hardware_only,
    holder_at,
    ledger,
    line_of,
    machine,
    preload,
    record,
    simulator_only,
)

SCENARIOS = JOBS / "torch_scenarios.py"
TWO_GPUS = ["--gpus", 2, "--memory", "2G", "--lazy-events"]


def scenario(folder, torch, name, *, status=1, settings="", simulator=(), options=()):
    environment = {"PYTORCH_CUDA_ALLOC_CONF": settings} if settings else {}
    return record(folder, torch, SCENARIOS, name, env=environment, status=status, simulator=simulator, options=options)


def holes(segments):
    return sorted(block["size"] for segment in segments for block in segment["blocks"] if block["state"] == "inactive")


@simulator_only
@pytest.mark.matrix
def test_the_simulator_runs_pytorch(torch):
    result = execute(
        *machine("--gpus", 2, "--pinned", "256M", "--lazy-events"), torch, ROOT / "tests/sim/torch_check.py"
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.essential
@pytest.mark.parametrize(
    "settings", ["", "expandable_segments:True", "max_split_size_mb:32,roundup_power2_divisions:4"]
)
def test_totals_equal_memory_stats(tmp_path, torch, settings):
    environment = {"PYTORCH_CUDA_ALLOC_CONF": settings} if settings else {}
    recording = record(tmp_path, torch, JOBS / "torch_statistics.py", simulator=TWO_GPUS, env=environment)
    truth, result = json.loads(recording.result.stdout), recording.report("--at", "end")
    assert len(result["devices"]) == len(truth["statistics"]) and (HARDWARE or len(result["devices"]) == 2)
    assert (result["failure"], result["survived"]["count"], caveats(result)) == (None, 1, [])
    assert result["settings"].get("PYTORCH_CUDA_ALLOC_CONF", "") == settings

    for device, statistics, free in zip(result["devices"], truth["statistics"], truth["free"], strict=True):
        for when in ("current", "peak"):
            for name in ("requested_bytes", "allocated_bytes", "reserved_bytes"):
                assert device[when][name] == statistics[f"{name}.all.{when}"], (when, name)
        assert device["allocations"] == statistics["allocation.all.allocated"]

        rows = ledger(device)
        active, allocated = statistics["active_bytes.all.current"], statistics["allocated_bytes.all.current"]
        assert rows["live tensors"] + rows["rounding"] == allocated
        assert rows["frees waiting on a stream"] == active - allocated
        assert rows["holes in the pool"] == statistics["reserved_bytes.all.current"] - active
        assert "PyTorch" not in rows, "the pool's segments are counted a second time"
        assert abs(rows["free"] - free) + abs(rows["unexplained"]) <= SAMPLING_ERROR

        segments = [segment for segment in truth["segments"] if segment["device"] == device["device"]]
        found = device["fragmentation"]
        assert (found["hole_count"], found["largest_hole_bytes"]) == (len(holes(segments)), holes(segments)[-1])
        by_address = {segment["address"]: segment for segment in segments}
        for view in found["segments"]:
            segment = by_address[view["address"]]
            assert (view["bytes"], view["hole_bytes"]) == (segment["total_size"], sum(holes([segment])))
            assert view["stream"] == segment["stream"]
            assert view["pool"] == segment["segment_pool_id"]
    assert ledger(result["devices"][0])["frees waiting on a stream"] > 0


def test_totals_with_the_async_backend(tmp_path, torch):
    environment = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    recording = record(tmp_path, torch, JOBS / "torch_statistics.py", simulator=TWO_GPUS, env=environment)
    result = recording.report("--at", "end")
    assert result["frameworks"][0]["backend"] == "cudaMallocAsync"
    for device, statistics in zip(result["devices"], json.loads(recording.result.stdout)["statistics"], strict=True):
        assert device["current"]["reserved_bytes"] == statistics["reserved_bytes.all.current"]
        # The driver's own figure includes its rounding.
        assert 0.999 < ledger(device)["live tensors"] / statistics["allocated_bytes.all.current"] <= 1


@pytest.mark.essential
@pytest.mark.parametrize("settings", ["", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_capacity_names_the_line_and_the_tensor(tmp_path, torch, settings):
    result = scenario(tmp_path, torch, "capacity", settings=settings).report()
    failure, holder = result["failure"], result["holders"][0]
    assert (result["verdict"]["cause"], result["survived"]["count"], caveats(result)) == ("capacity", 0, [])
    assert failure["frames"][0] == holder["frames"][0]
    assert failure["frames"][0]["line"] == line_of(SCENARIOS, "# fills")
    assert (failure["op"], failure["dtype"], failure["shape"]) == (
        "aten::empty",
        "bfloat16",
        [failure["requested_bytes"] // 2048, 1024],
    )
    assert (
        holder["bytes"] == holder["count"] * failure["requested_bytes"] == ledger(result["devices"][0])["live tensors"]
    )


@pytest.mark.parametrize(
    ("name", "cause", "settings"),
    [
        ("other_process", "other_process", ""),
        ("configured_limit", "configured_limit", ""),
        ("configured_limit", "configured_limit", "backend:cudaMallocAsync"),
        ("oversized_request", "oversized_request", ""),
        ("absurd_request", "oversized_request", ""),
        ("outside_allocator", "outside_allocator", ""),
        ("starved_library", "outside_allocator", ""),
        ("work_after_failure", "capacity", ""),
    ],
)
def test_causes(tmp_path, torch, name, cause, settings):
    recording = scenario(tmp_path, torch, name, settings=settings, status=2 if name == "starved_library" else 1)
    assert recording.report()["verdict"]["cause"] == cause


def test_a_launch_that_finds_no_room_for_local_memory(tmp_path, torch):
    result = scenario(tmp_path, torch, "starved_launch", status=2).report()
    assert (result["failure"]["call"], result["failure"]["requested_bytes"]) == ("cuLaunchKernel", None)
    assert result["verdict"]["cause"] == "outside_allocator"
    assert "empty_cache" in result["verdict"]["fixes"][0]


def test_fragmentation_names_the_pins(tmp_path, torch):
    result = scenario(tmp_path, torch, "fragmentation").report()
    found = result["devices"][0]["fragmentation"]
    assert result["verdict"]["cause"] == "fragmentation"
    assert found["largest_hole_bytes"] < result["failure"]["requested_bytes"] < found["hole_bytes"]
    assert {block["frame"]["line"] for segment in found["segments"] for block in segment["blocks"]} == {
        line_of(SCENARIOS, "# pins")
    }
    assert f"torch_scenarios.py:{line_of(SCENARIOS, '# pins')} pins" in result["verdict"]["summary"]


@simulator_only
def test_pinned_cache(tmp_path, torch):
    result = scenario(tmp_path, torch, "pinned_host", simulator=["--pinned", "64M"]).report()
    assert (result["verdict"]["cause"], result["failure"]["requested_bytes"]) == ("pinned_host", 3_000_000)
    assert holder_at(result["holders"], SCENARIOS, "# locks")["bytes"] == 16 * 3_000_000
    assert ledger(result["pinned_host"])["rounding"] == 16 * (4 * MIB - 3_000_000)


def test_a_caught_refusal_is_no_failure_even_if_the_job_is_killed(tmp_path, torch):
    result = scenario(tmp_path, torch, "recovered_then_killed", status=-9).report()
    assert (result["failure"], result["verdict"]["cause"], result["survived"]["count"]) == (None, "none", 1)


@pytest.mark.essential
def test_backward_is_charged_to_its_caller(tmp_path, torch):
    holders = scenario(tmp_path, torch, "backward", status=0).report("--at", "end")["holders"]
    for comment, rows, node in [
        ("# main backward", 1, "ExpBackward0"),
        ("# thread's backward", 2, None),
        ("# nested backward", 4, "SinBackward0"),
    ]:
        (gradient,) = (
            group for group in holder_at(holders, SCENARIOS, comment)["groups"] if group["shape"] == [rows, 64]
        )
        assert node is None or (gradient["autograd_node"], gradient["op"]) == (node, "aten::mul")
    custom = [
        frame["line"]
        for frame in holder_at(holders, SCENARIOS, "# custom backward")["frames"]
        if frame["file"] == str(SCENARIOS)
    ]
    assert line_of(SCENARIOS, "# calls custom") in custom


def test_settings_pinned_blocks_and_strided_shapes(tmp_path, torch):
    result = scenario(tmp_path, torch, "settings", status=0).report("--at", "end")
    assert result["settings"]["allocator_settings"] == "max_split_size_mb:64"
    assert ledger(result["pinned_host"]) == {
        "live tensors": 3_000_000,
        "rounding": 4 * MIB - 3_000_000,
        "frees waiting on a stream": 0,
        "holes in the pool": 4096,
    }
    (group,) = holder_at(result["holders"], SCENARIOS, "# strided")["groups"]
    assert (group["dtype"], group["shape"], group["op"]) == ("float64", [7, 5], "aten::clone")


def test_without_caching_each_tensor_is_a_driver_call(tmp_path, torch):
    result = record(
        tmp_path, torch, SCENARIOS, "capacity", env={"PYTORCH_NO_CUDA_MEMORY_CACHING": 1}, status=1
    ).report()
    assert result["verdict"]["cause"] == "capacity"
    assert result["holders"][0] == holder_at(result["holders"], SCENARIOS, "# fills")


@pytest.mark.parametrize("options", [(), ("--cupti",)], ids=["wrappers", "cupti"])
def test_pytorchs_own_tools_work_as_without_whyoom(tmp_path, torch, options):
    bare = json.loads(execute(*machine(), torch, SCENARIOS, "profiler").stdout)
    recording = scenario(tmp_path, torch, "profiler", status=0, options=options)
    assert bare["gpu_events"] > 0
    assert json.loads(recording.result.stdout) == bare
    result = recording.report("--at", "end")
    assert holder_at(result["holders"], SCENARIOS, "# after the profiler")["bytes"] == 50 * MIB
    assert len(caveats(result)) == len(options)
    assert bool(result["devices"][0]["modules_loaded"]) == bool(options)


def test_data_loader_workers_leave_no_trace(tmp_path, torch):
    recording = preload(tmp_path, torch, SCENARIOS, "data_loader")
    assert (recording.result.returncode, recording.result.stdout) == (0, "2016\n")
    assert len(list(recording.folder.iterdir())) == 1
    assert recording.report()["pinned_host"]["allocations"] == 8


def assert_driver_layer_only(result):
    assert result["verdict"]["cause"] == "undetermined"
    assert any("pool is not followed" in note for note in result["notes"])
    assert result["holders"][0] == holder_at(result["holders"], SCENARIOS, "# fills")


def test_an_older_version_is_recorded_at_the_driver_layer(tmp_path, old_torch):
    assert_driver_layer_only(scenario(tmp_path, old_torch, "capacity").report())


def test_an_allocator_that_is_not_recognised_is_left_alone(tmp_path, torch):
    package = Path(execute(torch, "-c", "import importlib.util as u; print(u.find_spec('torch').origin)").stdout).parent
    stripped = tmp_path / "libc10_cuda.so"
    shutil.copy(package / "lib" / stripped.name, stripped)
    assert execute("strip", stripped).returncode == 0
    # Loaded first, the copy takes the original's soname. Its own needs are found as the original's would be.
    needs = ":".join(map(str, [package / "lib", *package.parent.glob("nvidia/*/lib")]))
    code = f"import ctypes, runpy; ctypes.CDLL({str(stripped)!r}); runpy.run_path({str(SCENARIOS)!r})"
    result = record(tmp_path, torch, "-c", code, "capacity", env={"LD_LIBRARY_PATH": needs}, status=1).report()
    assert_driver_layer_only(result)


@pytest.mark.essential
def test_the_example_under_bare_preloading(tmp_path, torch):
    example = ROOT / "examples" / "leak.py"
    recording = preload(tmp_path, torch, example)
    assert "OutOfMemoryError" in recording.result.stderr
    assert "whyoom: " not in recording.result.stderr
    assert recording.report()["holders"][0]["frames"][0]["source"].startswith("predictions.append(")


@pytest.mark.essential
@hardware_only
@pytest.mark.parametrize(("name", "library"), [("cudnn", "cuDNN"), ("nccl", "NCCL")])
def test_nvidias_libraries_get_rows_of_their_own(tmp_path, torch, name, library):
    result = scenario(tmp_path, torch, name, status=0).report("--at", "end")
    rows = ledger(result["devices"][0])
    assert rows[library] > 0
    assert abs(rows["unexplained"]) <= 64 * MIB
    assert caveats(result) == []


@hardware_only
def test_code_compiled_for_nvidia_is_charged_to_the_users_line(tmp_path, torch):
    result = scenario(tmp_path, torch, "compiled", status=0).report("--at", "end")
    assert result["holders"][0]["frames"][0]["file"] == str(SCENARIOS)
    assert result["holders"][0]["bytes"] >= 4_000_000
    assert caveats(result) == []
