"""Attaching to real frameworks while they are busy."""

import json
import statistics
from collections import defaultdict

import pytest
from harness import JOBS, LIBRARY, MIB, PROGRAMS, execute, ledger, report, simulator_only
from live_jobs import ask, attached, bytes_at, finish, one_torch, ready_job

pytestmark = simulator_only
JOB = JOBS / "busy_pool.py"


def replay(reader, trace):
    """The device pool's totals at the end, by a reader that shares no code with whyoom."""
    pools, blocks, reserved = set(), {}, defaultdict(int)
    for record in reader.records(trace):
        if not isinstance(record, reader.Event):
            assert not record.HasField("audit") and not record.HasField("gap"), record
            if record.heap.framework and record.heap.device == 0:
                pools.add(record.heap.id)
        elif record.heap not in pools:
            continue
        elif record.kind == "ALLOC":
            assert record.address not in blocks
            blocks[record.address] = {"requested": record.requested, "allocated": record.size}
        elif record.kind == "FREE":
            del blocks[record.address]
        elif record.kind == "FREE_REQUESTED":
            blocks[record.address]["allocated"] = 0
        else:
            reserved[record.heap] += record.size if record.kind in ("SEGMENT_ALLOC", "SEGMENT_MAP") else -record.size
    totals = {name: sum(block[name] for block in blocks.values()) for name in ("requested", "allocated")}
    return {**totals, "reserved": sum(reserved.values())}


def cycle(folder, reader, python, framework, count, env=None):
    """Every cycle borrows a thread, though only the first needs to. Returns the last report."""
    traces, pauses = folder / "traces", []
    simulator = ["--lazy-events"] if framework == "torch" else []  # the others would wait for ever
    with ready_job(folder, python, JOB, framework, env=env, simulator=simulator, patience=300 + 3 * count) as job:
        for number in range(count):
            for older in traces.glob("*"):
                older.unlink()
            if number > 0:
                pauses.append(int(execute(PROGRAMS / "load_again", job.pid, LIBRARY, 1).stdout))
            with attached(job.pid, traces):
                own = json.loads(ask(job, "pause"))
            ask(job, "resume")
            recorded = replay(reader, next(traces.iterdir()))
            assert {name: recorded[name] for name in own} == own, number
        # These end while the threads are at work.
        for _ in range(count // 10 + 1):
            with attached(job.pid, folder / "busy"):
                pass
        assert finish(job)[::2] == ('{"alive": 3, "wrong": 0}\n', 0)
    for trace in (folder / "busy").iterdir():
        replay(reader, trace)
    print(f"{framework}: {count} cycles, median pause {statistics.median(pauses):.0f} us, longest {max(pauses)} us")
    result = report(traces, "--at", "end")
    assert result["devices"][0]["current"]["allocated_bytes"] == own["allocated"]
    assert (result["verdict"]["cause"], result["trace"]["complete"]) == ("none", True)
    assert ledger(result["devices"][0])["unexplained"] == 0
    (before,) = (holder for holder in result["holders"] if holder["name"] == "before attach")
    assert before["bytes"] >= 7_000_000
    return result


def test_pytorch_cycles(tmp_path, reader, torch):
    result = cycle(tmp_path, reader, torch, "torch", 8)
    assert any(frame["function"] == "run" for holder in result["holders"] for frame in holder["frames"])


def test_pytorch_cycles_with_expandable_segments(tmp_path, reader, pytestconfig):
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    cycle(tmp_path, reader, one_torch(pytestconfig), "torch", 4, settings)


@pytest.mark.matrix
def test_pytorch_500_cycles(tmp_path, reader, pytestconfig):
    cycle(tmp_path, reader, one_torch(pytestconfig), "torch", 500)


def test_tensorflow_cycles(tmp_path, reader, tensorflow, matrix):
    cycle(tmp_path, reader, tensorflow, "tensorflow", 100 if matrix else 4)


def test_jax_cycles(tmp_path, reader, jax, matrix):
    cycle(tmp_path, reader, jax, "jax", 100 if matrix else 4)


@pytest.mark.parametrize(
    "way",
    [
        "idle",
        "dormant",
        *(pytest.param(way, marks=pytest.mark.matrix) for way in ("before-first-use", "profiler-has-cupti")),
    ],
)
def test_pytorch_runs_out_while_attached(tmp_path, pytestconfig, way):
    torch, job_file = one_torch(pytestconfig), JOBS / "torch_attached.py"
    env = {"LD_PRELOAD": LIBRARY, "WHYOOM_DORMANT": 1} if way == "dormant" else {}
    with (
        ready_job(tmp_path, torch, job_file, way, env=env, simulator=["--gpus", "2"]) as job,
        attached(job.pid, tmp_path / "traces") as command,
    ):
        output, errors, status = finish(job)
    assert status == 1 and "OutOfMemoryError" in errors and "Out of memory on GPU 1" in command.words
    own, result = json.loads(output), report(tmp_path / "traces")
    (device,) = (device for device in result["devices"] if device["device"] == 1)
    assert own["contexts"] == [False, True]
    assert device["current"]["allocated_bytes"] == own["allocated"]
    assert (ledger(device)["free"], ledger(device)["unexplained"]) == (own["free"], 0)
    assert [size for name, size in ledger(device).items() if name.startswith("context")] == [own["context"]]
    assert bytes_at(result, job_file, "grows") == own["allocated"] - 200 * MIB
    assert (result["verdict"]["cause"], result["failure"]["requested_bytes"]) == ("capacity", 100 * MIB)
    assert any("another tool has it" in note for note in result["notes"]) == (way == "profiler-has-cupti")
