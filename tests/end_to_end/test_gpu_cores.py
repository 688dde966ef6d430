"""GPU cores that the tests write themselves. test_recordings.py reads a real one."""

import gzip
import shutil
import sys
import time

import pytest
from harness import JOBS, MIB, ROOT, WHYOOM, execute, line_of, record, report, simulator_only

sys.path.append(str(ROOT / "tests" / "fuzz"))
from gpu_core_seeds import ENTRY, cubin, gpu_core

JOB = JOBS / "dumped.py"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "core"


def fault_of(path, *others, **options):
    path.write_bytes(gpu_core(**options))
    return report(*others, path)["fault"]


@pytest.mark.parametrize("options", [{}, {"padding": 24}, {"more_sections": 70_000}], ids=str)
def test_the_faulting_warp_is_found(path, options):
    fault = fault_of(path, parameters=[3, 0x7F6000000000], registers=[0x7F6000000000, 0x7F7000000000], **options)
    assert (fault["exception"], fault["kernel"]) == ("Warp Illegal Address", "blur")
    assert (fault["file"], fault["line"], fault["pc_is_exact"]) == ("/src/blur.cu", 11, True)
    assert (fault["device"], fault["device_name"], fault["warps"]) == (3, "Test GPU", 1)
    assert (fault["block_index"], fault["thread_index"], fault["grid_size"]) == ([5, 1, 0], [33, 0, 0], [8, 2, 1])
    assert fault["pointers"] == [
        {"address": 0x7F6000000000, "sources": ["kernel parameter at byte 8", "registers R2:R3"]},
        {"address": 0x7F7000000000, "sources": ["registers R4:R5"]},
    ]
    assert fault["candidates"] is None


def test_a_compressed_core_reads_alike(path):
    expected = fault_of(path)
    path.write_bytes(gzip.compress(gpu_core()))
    assert report(path)["fault"] == expected


def test_a_device_function_has_its_callers(path):
    fault = fault_of(path, pc=ENTRY + 0x90, callers=[ENTRY + 0x40])
    assert [(frame["function"], frame["line"]) for frame in fault["frames"]] == [("clamp", 12), ("blur", 10)]


def test_a_warp_that_has_ended_still_has_its_kernel(path):
    fault = fault_of(path, warp_ended=True)
    assert (fault["kernel"], fault["line"], fault["thread_index"]) == ("blur", 11, None)
    assert [pointer["address"] for pointer in fault["pointers"]] == [0x7F6000000000]


def text_of(path, **options):
    path.write_bytes(gpu_core(**options))
    return execute(WHYOOM, "report", path).stdout


def test_the_text_claims_only_what_the_core_shows(path):
    assert text_of(path).startswith("Warp Illegal Address on GPU 3 (Test GPU) in kernel blur, at blur.cu:11.")
    assert "at or shortly before blur.cu:11" in text_of(path, exact=False)
    assert "-lineinfo" in text_of(path, image=cubin(lines=False))
    assert "holds no exception" in text_of(path, exception=0)
    assert report(path)["verdict"]["cause"] == "undetermined"


@pytest.mark.matrix
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_inlined_calls_in_a_cubin_from_nvcc(path, tmp_path):
    (tmp_path / "k.cu").write_text(
        "__device__ __forceinline__ void put(float* p) {\n  *p = 1;\n}\n"
        "__global__ void fill(float* p) {\n  put(p);\n}\n"
    )
    assert execute("nvcc", "-cubin", "-lineinfo", "-arch=sm_90", "k.cu", cwd=tmp_path).returncode == 0
    image = (tmp_path / "k.cubin").read_bytes()
    stacks = [fault_of(path, image=image, entry=0, pc=pc)["frames"] for pc in range(0x10, 0x60, 0x10)]
    assert [("put", 2), ("fill", 5)] in [[(frame["function"], frame["line"]) for frame in stack] for stack in stacks]


def test_a_cut_core_is_refused(path):
    path.write_bytes(gpu_core()[:-100])
    result = execute(WHYOOM, "report", path)
    assert (result.returncode, "cut short" in result.stderr) == (2, True)


@simulator_only
def test_pointers_are_traced_to_their_blocks(path, tmp_path):
    recording = record(tmp_path, sys.executable, JOB, "exit")
    _, kept, freed = map(int, recording.result.stdout.split())
    pointers = {"parameters": [kept, freed + 40 * MIB], "registers": [freed + 41 * MIB, 0x7F7000000000]}
    stale, live = fault_of(path, recording.folder, seconds=int(time.time()) + 1, **pointers)["candidates"]
    assert (stale["state"], stale["address"], stale["bytes"], len(stale["pointers"])) == ("freed", freed, 64 * MIB, 2)
    assert stale["allocated"]["frames"][0]["line"] == line_of(JOB, "# allocates")
    assert stale["freed"]["frames"][0]["line"] == line_of(JOB, "# frees")
    assert not stale["order_uncertain"]
    assert (live["state"], live["allocated"]["frames"][0]["line"]) == ("live", line_of(JOB, "# keeps"))

    path.write_bytes(gpu_core(seconds=int(time.time()) - 7200, **pointers))
    assert any("different runs" in note for note in report(path, recording.folder)["notes"])
