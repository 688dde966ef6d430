"""ELF cores: real ones, from the kernel and from gcore, and made-up ones for the awkward cases."""

import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import (
    JOBS,
    LIBRARY,
    MIB,
    ROOT,
    WHYOOM,
    execute,
    holder_at,
    line_of,
    machine,
    preload,
    report,
    simulator_only,
)

sys.path.append(str(ROOT / "tests" / "fuzz"))
from core_seeds import HEAP, MESSAGE, bfc_allocator, core, headers, recording

JOB = JOBS / "dumped.py"
# The simulator keeps GPU memory in the process, and gcore writes every page that is mapped.
SMALL_CORE = ["TF_FORCE_GPU_ALLOW_GROWTH=true", "MALLOC_ARENA_MAX=1", "OPENBLAS_NUM_THREADS=1"]
CHUNKS = [(MIB, MIB - 8), (2 * MIB, 0), (256, 4)]
needs_gcore = pytest.mark.skipif(not shutil.which("gcore"), reason="gdb is not installed")
needs_kernel_cores = pytest.mark.skipif(
    Path("/proc/sys/kernel/core_pattern").read_text().strip() != "core"
    or not resource.getrlimit(resource.RLIMIT_CORE)[1],
    reason="this machine does not write cores into the working folder",
)


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "core"
    for big in tmp_path.glob("core*"):
        big.unlink()


def has_note(result, words):
    return any(words in note for note in result["notes"])


def compress(path):
    import zstandard

    packed = path.with_name("core.zst")
    with path.open("rb") as source, packed.open("wb") as target:
        zstandard.ZstdCompressor(level=1).copy_stream(source, target)
    return packed


def take_core(path, *command):
    """Returns the numbers that the job printed after its pid."""
    words = [str(word) for word in (*machine("--memory", "4G"), "env", *SMALL_CORE, *command)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=path.parent) as job:
        pid, *printed = map(int, job.stdout.readline().split())
        result = execute("gcore", "-o", path, pid)
    assert result.returncode == 0, result.stderr
    path.with_name(f"core.{pid}").rename(path)
    return printed


@simulator_only
@needs_kernel_cores
def test_the_kernels_core_of_a_recorded_job_stands_alone(path):
    job = preload(path.parent, sys.executable, JOB, "abort")
    from_trace = job.report()
    shutil.rmtree(job.folder)
    next(path.parent.glob("core*")).rename(path)
    for result in report(path), report(compress(path)):
        assert result["verdict"]["cause"] == "oversized_request"
        assert result["failure"]["frames"][0]["line"] == line_of(JOB, "# fails")
        assert holder_at(result["holders"], JOB, "# keeps")["bytes"] == 4 * MIB
        assert result["devices"] == from_trace["devices"]
        assert result["process"]["signal"] == 6

    # Wherever it is cut, it gives an answer or says why not.
    size, answers = path.stat().st_size, 0
    for part in (0.999, 0.9, 0.7, 0.5, 0.3, 0.1, 0.001):
        with path.open("r+b") as file:
            file.truncate(int(size * part))
        result = execute(WHYOOM, "report", path)
        assert result.returncode in {0, 2}
        assert "cut short" in result.stdout + result.stderr
        answers += "dumped.py" in result.stdout
    assert answers


@simulator_only
@needs_gcore
def test_gcore_of_a_recorded_job_stands_alone(path):
    take_core(path, f"LD_PRELOAD={LIBRARY}", sys.executable, JOB, "wait")
    shutil.rmtree(path.parent / "whyoom-traces")
    result = report(path, "--at", "end")
    assert holder_at(result["holders"], JOB, "# keeps")["bytes"] == 4 * MIB
    assert (result["devices"][0]["peak"]["requested_bytes"], result["devices"][0]["allocations"]) == (68 * MIB, 102)
    assert result["process"]["signal"] is None


@simulator_only
@needs_gcore
@pytest.mark.matrix
def test_gcore_of_tensorflow_that_was_not_recorded(path, tensorflow):
    (in_use,) = take_core(path, tensorflow, JOBS / "tensorflow_dumped.py")
    result = report(path)
    (device,) = result["devices"]
    assert device["current"]["allocated_bytes"] == in_use
    assert device["fragmentation"]["hole_count"] >= 9
    # The libraries' format strings are no message.
    assert (result["failure"], result["verdict"]["cause"]) == (None, "undetermined")


@simulator_only
@needs_gcore
@pytest.mark.matrix
def test_gcore_of_tensorflow_after_a_failure(path, tensorflow):
    take_core(path, tensorflow, JOBS / "tensorflow_dumped.py", "fail")
    result = report(path)
    assert result["failure"]["requested_bytes"] == pytest.approx(4 * 100_000**2, rel=0.005)
    # A core shows the pool's limit, but not the card's size.
    assert result["verdict"]["cause"] in {"oversized_request", "undetermined"}
    assert has_note(result, "found in memory")


@simulator_only
@needs_gcore
@pytest.mark.matrix
def test_gcore_of_pytorch_after_a_failure(path, torch):
    job = (
        "import os, sys, torch\ntry: torch.empty(16 << 30, device='cuda')\n"
        "except Exception: print(os.getpid(), flush=True); sys.stdin.read()"
    )
    take_core(path, torch, "-c", job)
    result = report(path)
    assert (result["failure"]["requested_bytes"], result["verdict"]["cause"]) == (64 << 30, "oversized_request")


@pytest.mark.parametrize("before", [0, (1 << 18) - 24, (1 << 18) - 256, (1 << 19) - 8])
def test_finds_may_lie_across_the_readers_windows(path, before):
    path.write_bytes(core({HEAP: bytes(before) + MESSAGE + b"\0" + MESSAGE[:60]}))
    result = report(path)
    assert (result["failure"]["requested_bytes"], result["verdict"]["cause"]) == (96 << 30, "oversized_request")
    assert has_note(result, "found in memory")

    path.write_bytes(core({HEAP: bytes(before) + bfc_allocator(HEAP + before, CHUNKS)}))
    figures = {"requested_bytes": MIB - 4, "allocated_bytes": MIB + 256, "reserved_bytes": 3 * MIB + 256}
    assert report(path)["devices"][0]["current"] == figures


def test_a_heap_is_read_from_a_compressed_file_and_from_a_pipe(path):
    path.write_bytes(core({HEAP: bfc_allocator(HEAP, CHUNKS)}, extended=True))
    expected = report(path)["devices"]
    packed = compress(path)
    piped = execute(WHYOOM, "report", "--json", "-", input=packed.read_bytes(), text=False, errors=None)
    assert report(packed)["devices"] == json.loads(piped.stdout)["devices"] == expected


def test_a_message_is_not_weighed_against_a_later_heap(path):
    heap = bfc_allocator(HEAP, [(MIB, MIB), (6 * MIB, 0), (MIB, MIB), (6 * MIB, 0)])
    message = b"OOM when allocating tensor with shape[2048,1024] and type float on /device:GPU:0 by allocator GPU_0_bfc"
    path.write_bytes(core({HEAP: heap, 2 * HEAP: message}))
    result = report(path)
    assert (result["failure"]["requested_bytes"], result["verdict"]["cause"]) == (8 * MIB, "undetermined")


def test_a_sparse_core_of_200_gb_is_read_in_little_memory(path):
    memory = recording(1 << 44)
    with path.open("wb") as file:
        file.write(headers({HEAP: 200 << 30, **{address: len(data) for address, data in memory.items()}}))
        file.seek(200 << 30, 1)
        file.write(b"".join(memory.values()))
    result = execute("prlimit", f"--data={200 * MIB}", WHYOOM, "report", "--json", path, timeout=60)
    assert json.loads(result.stdout)["holders"][0]["bytes"] == MIB


FORMATS = (
    b"CUDA out of memory. Tried to allocate \0OOM when allocating tensor with shape\0Out of memory allocating {:,}"
)
BAD = {
    "holds no recording": core({HEAP: FORMATS}),
    "is cut short, and what is left": core({HEAP: bytes(4096) + MESSAGE})[:-1000],
    "cut short before any of its memory": core({HEAP: MESSAGE})[:100],
    "more than 4 TiB": headers({HEAP: 1 << 50}),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_is_named(path, cause):
    path.write_bytes(BAD[cause])
    result = execute(WHYOOM, "report", path)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
