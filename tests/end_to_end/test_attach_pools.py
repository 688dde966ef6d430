"""Attaching to real frameworks while they are busy."""

import functools
import itertools
import json
import statistics
from collections import defaultdict

import pytest
from harness import HARDWARE, JOBS, LIBRARY, MIB, PATIENCE, PROGRAMS, SAMPLING_ERROR, WHYOOM, execute, ledger, report
from live_jobs import ask, attached, bytes_at, finish, one_torch, ready_job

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


def reported(trace):
    result = report(trace, "--at", "end", "--device", 0)
    assert result["trace"]["lost_events"] == 0
    return {name.removesuffix("_bytes"): size for name, size in result["devices"][0]["current"].items()}


@pytest.fixture
def totals(request):
    """A GPU machine need not have protobuf, so there whyoom reads its own trace."""
    return reported if HARDWARE else functools.partial(replay, request.getfixturevalue("reader"))


def cycle(folder, totals, python, framework, count, env=None):
    """Every cycle borrows a thread, though only the first needs to. Returns the last report."""
    traces, pauses = folder / "traces", []
    simulator = ["--lazy-events"] if framework == "torch" else []  # the others would wait for ever
    with ready_job(folder, python, JOB, framework, env=env, simulator=simulator, patience=PATIENCE + 3 * count) as job:
        for number in range(count):
            for older in traces.glob("*"):
                older.unlink()
            if number > 0:
                pauses.append(int(execute(PROGRAMS / "load_again", job.pid, LIBRARY, 1).stdout))
            with attached(job.pid, traces):
                own = json.loads(ask(job, "pause"))
            ask(job, "resume")
            recorded = totals(next(traces.iterdir()))
            assert {name: recorded[name] for name in own} == own, number
        # These end while the threads are at work.
        for _ in range(count // 10 + 1):
            with attached(job.pid, folder / "busy"):
                pass
        assert finish(job)[::2] == ('{"alive": 3, "wrong": 0}\n', 0)
    for trace in (folder / "busy").iterdir():
        totals(trace)
    print(f"{framework}: {count} cycles, median pause {statistics.median(pauses):.0f} us, longest {max(pauses)} us")
    result = report(traces, "--at", "end")
    assert result["devices"][0]["current"]["allocated_bytes"] == own["allocated"]
    assert (result["verdict"]["cause"], result["trace"]["complete"]) == ("none", True)
    assert abs(ledger(result["devices"][0])["unexplained"]) <= SAMPLING_ERROR
    (before,) = (holder for holder in result["holders"] if holder["name"] == "before attach")
    assert before["bytes"] >= 7_000_000
    return result


@pytest.mark.essential
def test_pytorch_cycles(tmp_path, totals, torch):
    result = cycle(tmp_path, totals, torch, "torch", 8)
    assert any(frame["function"] == "run" for holder in result["holders"] for frame in holder["frames"])


@pytest.mark.essential
def test_a_steady_jobs_pool_is_counted_once(tmp_path, pytestconfig):
    code = """
import select, torch
held = torch.empty(torch.cuda.mem_get_info()[1] // 3, dtype=torch.uint8, device="cuda")
print("ready", flush=True), select.select([0], [], []), print(torch.cuda.mem_get_info()[0])"""
    with ready_job(tmp_path, one_torch(pytestconfig), "-c", code, simulator=["--memory", "24G"]) as job:
        for duration in ("1ms", "1500ms"):
            assert execute(WHYOOM, "attach", job.pid, "--duration", duration, "-o", tmp_path / duration).returncode == 0
        free = int(finish(job)[0])
    for duration, moment in itertools.product(("1ms", "1500ms"), ("peak", "end")):
        rows = ledger(report(tmp_path / duration, "--at", moment)["devices"][0])
        assert (
            abs(rows["free"] - free) + abs(rows["unexplained"]) + rows.get("other processes", 0) <= 2 * SAMPLING_ERROR
        )


def test_pytorch_cycles_with_expandable_segments(tmp_path, totals, pytestconfig):
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    cycle(tmp_path, totals, one_torch(pytestconfig), "torch", 4, settings)


@pytest.mark.matrix
def test_pytorch_500_cycles(tmp_path, totals, pytestconfig):
    cycle(tmp_path, totals, one_torch(pytestconfig), "torch", 500)


def test_tensorflow_cycles(tmp_path, totals, tensorflow, matrix):
    cycle(tmp_path, totals, tensorflow, "tensorflow", 100 if matrix else 4)


def test_jax_cycles(tmp_path, totals, jax, matrix):
    cycle(tmp_path, totals, jax, "jax", 100 if matrix else 4)


@pytest.mark.essential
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
    assert status == 1 and "OutOfMemoryError" in errors
    own, result = json.loads(output), report(tmp_path / "traces")
    assert own["contexts"] == [own["device"]] and (HARDWARE or own["device"] == 1)
    assert f"Out of memory on GPU {own['device']}" in command.words
    (device,) = (device for device in result["devices"] if device["device"] == own["device"])
    assert device["current"]["allocated_bytes"] == own["allocated"]
    rows = ledger(device)
    assert abs(rows["free"] - own["free"]) + abs(rows["unexplained"]) <= SAMPLING_ERROR
    (context,) = (size for name, size in rows.items() if name.startswith("context"))
    assert abs(context - own["context"]) <= SAMPLING_ERROR
    assert bytes_at(result, job_file, "grows") == own["allocated"] - 200 * MIB
    assert (result["verdict"]["cause"], result["failure"]["requested_bytes"]) == ("capacity", 100 * MIB)
    assert any("another tool has it" in note for note in result["notes"]) == (way == "profiler-has-cupti")
