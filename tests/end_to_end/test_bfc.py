"""The BFC hook on real TensorFlow and JAX, against what their allocators say themselves."""

import json
import math
import re
import shutil
from pathlib import Path

import pytest
from bfc_trace import Replay, as_logged, logged_dump
from harness import (
    BUILD,
    HARDWARE,
    JOBS,
    MIB,
    SAMPLING_ERROR,
    caveats,
    execute,
    holder_at,
    ledger,
    record,
    simulator_only,
)

JAX_JOB = JOBS / "jax_threads.py"
CPU_POOL = {
    "TF_CPU_ALLOCATOR_USE_BFC": "true",
    "TF_CPU_BFC_MEM_LIMIT_IN_MB": "256",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "CUDA_VISIBLE_DEVICES": "",
}


def check_threads(recording, reader, pool_name):
    replay = Replay(reader, *recording.traces)
    pool = replay.pools[pool_name]
    chunks, statistics = logged_dump(recording.result.stderr)
    assert pool.heap_map() == chunks
    ours = {"NumAllocs": pool.allocations, "InUse": pool.in_use, "MaxInUse": pool.peak, "Limit": replay.failure.limit}
    assert {name: as_logged(ours[name], statistics[name]) for name in ours}.items() <= statistics.items()
    assert pool.allocations > 4000 and not replay.notes["audit"]
    assert replay.policy(pool_name).limit == replay.failure.limit
    assert replay.op(replay.failure).startswith("huge/noise")
    assert replay.tensor(replay.failure) == ("float32", [4000, 70000])

    callers = set()
    for event in replay.allocations:
        dtype, shape = replay.tensor(event) or (None, None)
        assert not dtype or math.prod(shape) * int(re.sub(r"\D", "", dtype) or 8) // 8 == event.requested
        scope = replay.op(event).split("/")[0]
        if scope in ("left", "right") and replay.python_functions(event):
            # With several runs in flight, an op may have no caller, but never another run's.
            assert scope in replay.python_functions(event)
            callers.add(scope)
    assert callers == {"left", "right"}
    return replay


@simulator_only
def test_the_heap_at_a_failure_equals_tensorflows_dump(tmp_path, tensorflow, reader):
    growth = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    recording = record(tmp_path, tensorflow, JOBS / "tensorflow_threads.py", env=growth, status=1)
    pool = Replay(reader, *recording.traces, past_failure=True).pools["GPU_0_bfc"]
    assert {"current": pool.in_use, "peak": pool.peak} == json.loads(recording.result.stdout)
    replay = check_threads(recording, reader, "GPU_0_bfc")
    assert replay.policy("GPU_0_bfc").grows and replay.policy("GPU_0_bfc").garbage_collection
    assert replay.heap("gpu_host_bfc").device == -1 and replay.pools["gpu_host_bfc"].allocations > 0
    result = recording.report()
    assert result["failure"]["requested_bytes"] == 4000 * 70000 * 4
    assert ledger(result["devices"][0]).get("unexplained", 0) == 0


@simulator_only
def test_the_same_holds_for_old_releases_on_the_cpu(tmp_path, old_tensorflow, reader):
    recording = record(tmp_path, old_tensorflow, JOBS / "tensorflow_threads.py", env=CPU_POOL, status=1)
    check_threads(recording, reader, "bfc_cpu_allocator_for_gpu")


@simulator_only
def test_logical_gpus_are_placed_and_a_waiting_request_is_served(tmp_path, tensorflow, reader):
    job = JOBS / "tensorflow_eager.py"
    recording = record(tmp_path, tensorflow, job, simulator=["--gpus", "2"], env={"TF_CUDNN_WORKSPACE_LIMIT_IN_MB": 7})
    replay = Replay(reader, *recording.traces)
    assert replay.failure is None and not replay.notes["audit"]
    for name, theirs in zip(["GPU_0_bfc", "GPU_1_bfc"], json.loads(recording.result.stdout), strict=True):
        assert {"current": replay.pools[name].in_use, "peak": replay.pools[name].peak} == theirs
        assert (replay.heap(name).device, replay.policy(name).limit, replay.policy(name).grows) == (1, 300 * MIB, False)
    assert ("float16", [2, 70000, 3, 4]) in map(replay.tensor, replay.allocations)
    assert {note.name: note.value for note in replay.notes["setting"]} == {"TF_CUDNN_WORKSPACE_LIMIT_IN_MB": b"7"}
    (framework,) = replay.notes["framework"]
    assert (framework.name, framework.backend, framework.version[:2]) == ("tensorflow", "bfc", b"2.")
    assert holder_at(recording.report("--at", "end")["holders"], job, "waits for the free")["bytes"] >= 240 * MIB


@simulator_only
@pytest.mark.matrix
def test_tensorflows_stream_ordered_allocator_is_followed_at_the_driver(tmp_path, tensorflow):
    code = "import tensorflow as tf\nkept = tf.function(lambda: tf.random.uniform((1024, 8192), name='noise'))()"
    result = record(tmp_path, tensorflow, "-c", code, env={"TF_GPU_ALLOCATOR": "cuda_malloc_async"}).report()
    holder = result["holders"][0]
    assert (holder["bytes"], holder["op"], holder["frames"][0]["line"]) == (32 * MIB, "noise/RandomUniform", 2)
    assert ledger(result["devices"][0])["live tensors"] >= 32 * MIB


def check_jax(folder, jax, env):
    recording = record(folder, jax, JAX_JOB, simulator=["--gpus", "2"], env=env, status=1)
    own, result = json.loads(recording.result.stdout), recording.report()
    assert result["verdict"]["cause"] == "oversized_request"
    assert caveats(result) == ["The job ended with an uncaught JaxRuntimeError."]
    assert (result["failure"]["requested_bytes"], result["failure"]["function"]) == (own["result"], "outer")
    for device, theirs in zip(result["devices"], own["statistics"], strict=True):
        assert device["allocations"] == theirs["num_allocs"] > 1000 / len(own["statistics"])
        assert device["peak"]["allocated_bytes"] == theirs["peak_bytes_in_use"]
        assert device["current"]["reserved_bytes"] == theirs["pool_bytes"]
        # The failed call's argument is freed before the job can ask.
        assert device["current"]["allocated_bytes"] - theirs["bytes_in_use"] in (0, own["argument"])
    assert abs(ledger(result["devices"][0])["unexplained"]) <= SAMPLING_ERROR
    holder = holder_at(result["holders"], JAX_JOB, "kept")
    assert (holder["bytes"], holder["function"]) == (256 * MIB, "outer")
    return recording


def check_jax_trace(recording, reader):
    """The same figures, without whyoom's own reader."""
    own, replay = json.loads(recording.result.stdout), Replay(reader, *recording.traces)
    assert replay.failure.requested == own["result"] and not replay.notes["audit"]
    for device, theirs in enumerate(own["statistics"]):
        pool = replay.pools[f"GPU_{device}_bfc"]
        assert replay.heap(f"GPU_{device}_bfc").device == device
        assert (pool.allocations, pool.peak) == (theirs["num_allocs"], theirs["peak_bytes_in_use"])
        assert pool.allocations > 500 and sum(pool.regions.values()) == theirs["pool_bytes"]
        assert pool.in_use - theirs["bytes_in_use"] in (0, own["argument"])
    return replay


def test_jax_totals_equal_its_own(tmp_path, jax, request):
    recording = check_jax(tmp_path, jax, {})
    if not HARDWARE:  # a GPU machine need not have protobuf
        check_jax_trace(recording, request.getfixturevalue("reader"))


@simulator_only
def test_a_stripped_jax_that_grows_is_followed_too(tmp_path, jax, reader):
    (package,) = Path(jax).parents[1].glob("lib/*/site-packages/jax_plugins/xla_cuda*")
    copy = tmp_path / "jax_plugins" / package.name
    shutil.copytree(package, copy, ignore=shutil.ignore_patterns("*.so"))
    assert execute("strip", "-o", copy / "xla_cuda_plugin.so", package / "xla_cuda_plugin.so").returncode == 0
    (tmp_path / "nvidia").symlink_to(package.parents[1] / "nvidia")
    try:
        recording = check_jax(tmp_path, jax, {"PYTHONPATH": tmp_path, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    finally:
        shutil.rmtree(copy)
    replay = check_jax_trace(recording, reader)
    assert str(copy).encode() in b" ".join(module.path for module in replay.notes["module"])


@pytest.mark.parametrize("allocator", ["platform", "cuda_async"])
def test_xlas_other_allocators_are_followed_at_the_driver(tmp_path, jax, allocator):
    code = "import jax\ndef ones(): return jax.numpy.ones((1024, 8192))\nkept = jax.jit(ones)().block_until_ready()"
    result = record(tmp_path, jax, "-c", code, env={"XLA_PYTHON_CLIENT_ALLOCATOR": allocator}).report("--at", "end")
    holder = result["holders"][0]
    assert (holder["function"], holder["frames"][0]["line"]) == ("ones", 3)
    # On a real GPU, cuDNN's handle makes a few small blocks under the same line.
    assert holder["groups"][0]["bytes"] == 32 * MIB <= holder["bytes"] < 33 * MIB


@simulator_only
@pytest.mark.parametrize("part", ["methods", "members"])
def test_an_unknown_layout_is_left_alone_and_reported(tmp_path, part):
    recording = record(tmp_path, BUILD / "sim" / f"strange_bfc_{part}")
    assert recording.result.stdout == "3000 bytes, 3 frees\n"
    result = recording.report()
    assert any(f"not followed (its allocator's {part} are not laid out" in note for note in caveats(result))
    assert [holder["bytes"] for holder in result["holders"]] == [64 * MIB]
