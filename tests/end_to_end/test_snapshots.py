"""PyTorch snapshots: those that real versions write on the simulator, and made-up ones for the awkward cases."""

import gzip
import json
import pickle
import pickletools
import sys

import pytest
from harness import JOBS, MIB, ROOT, WHYOOM, execute, holder_at, machine, report, simulator_only

sys.path.append(str(ROOT / "tests" / "fuzz"))
from pickle_seeds import Allocator, frames, with_everything

JOB = JOBS / "torch_snapshots.py"
FIGURES = ("requested_bytes", "allocated_bytes", "reserved_bytes")


def has_note(result, words):
    return any(words in note for note in result["notes"])


def assert_figures(result, devices, which, names=FIGURES):
    assert result["devices"]
    for device in result["devices"]:
        assert {n: device[which][n] for n in names} == {n: devices[device["device"]][f"{n}.all.{which}"] for n in names}


def check_real_snapshots(folder, python):
    job = execute(*machine("--gpus", "2", "--memory", "4G"), python, JOB, cwd=folder)
    assert job.returncode == 0, job.stderr
    truth = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
    ends = {name: report(folder / f"{name}.pickle", "--at", "end") for name in truth}

    for name in truth.keys() - {"pinned"}:
        assert_figures(ends[name], truth[name]["devices"], "current")
    for name in truth.keys() - {"pinned", "wrapped", "without_alloc"}:
        estimated = has_note(ends[name], "rounding is estimated")
        assert name == "rounded" or not estimated
        assert_figures(ends[name], truth[name]["devices"], "peak", FIGURES[::2] if estimated else FIGURES)
        assert ends[name]["verdict"]["cause"] == "none"
    assert len(ends["two_devices"]["devices"]) == 2
    assert_figures(report(folder / "segments_only.pickle"), truth["two_devices"]["devices"], "current")

    wrapped = report(folder / "wrapped.pickle")
    assert wrapped["failure"]["requested_bytes"] == 64 << 30
    assert_figures(wrapped, truth["wrapped"]["at_failure"], "current")
    assert holder_at(wrapped["holders"], JOB, "# old")["bytes"] == 100 * MIB
    assert has_note(wrapped, "wrapped")

    native = holder_at(ends["native_frames"]["holders"], JOB, "# raw")
    assert (native["bytes"], native["groups"][0]["op"]) == (30 * MIB, "aten::empty")
    pools = [segment["pool"] for segment in ends["private_pool"]["devices"][0]["fragmentation"]["segments"]]
    assert truth["private_pool"]["pool"] in pools
    assert "expandable_segments:True" in ends["expandable"]["settings"]["PYTORCH_CUDA_ALLOC_CONF"]

    if b"load batch" in (folder / "annotated.pickle").read_bytes():
        assert ends["annotated"]["holders"][0]["annotation"] == "load batch"
    if b"forward_frames" in (folder / "backward.pickle").read_bytes():
        assert holder_at(ends["backward"]["holders"], JOB, "# forward")["bytes"] >= 16 * MIB
    if "without_alloc" in truth:
        assert ends["without_alloc"]["verdict"]["cause"] == "undetermined"
    if "pinned" in truth:
        pinned, stated = ends["pinned"]["pinned_host"], truth["pinned"]["host"]
        assert pinned["current"]["allocated_bytes"] == stated["active_bytes.current"]
        assert pinned["peak"]["allocated_bytes"] == stated["active_bytes.peak"]


@simulator_only
def test_real_snapshots(tmp_path, torch):
    check_real_snapshots(tmp_path, torch)


@simulator_only
def test_real_snapshots_of_old_versions(tmp_path, old_torch):
    check_real_snapshots(tmp_path, old_torch)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "snapshot"


def read(path, snapshot, *options):
    path.write_bytes(snapshot if isinstance(snapshot, bytes) else pickle.dumps(snapshot))
    return report(path, *options)


@pytest.mark.parametrize("seed", range(12))
def test_a_history_may_start_anywhere(path, seed):
    allocator = Allocator().churn(seed, 300)
    at_failure = (allocator.requested, allocator.reserved)
    allocator.refuse(1 << 40, 0)
    for address in list(allocator.segments):
        allocator.advance(address)
    last = len(allocator.history) - 25 * seed
    result = read(path, allocator.snapshot(last=last))
    (device,) = result["devices"]
    assert (device["current"]["requested_bytes"], device["current"]["reserved_bytes"]) == at_failure
    peaks = [max(column) for column in zip(*allocator.totals[-last - 1 :], strict=True)]
    assert [device["peak"]["requested_bytes"], device["peak"]["reserved_bytes"]] == peaks
    assert has_note(result, "wrapped") == (seed != 0 and allocator.totals[-last - 1] != (0, 0))


def test_every_way_of_saving_reads_alike(path):
    snapshot = Allocator().churn(1, 2100).snapshot()
    expected = read(path, snapshot)
    ways = [pickle.dumps(snapshot, protocol) for protocol in (2, 3, 5)]
    ways += [pickletools.optimize(ways[0]), pickle._dumps(snapshot), gzip.compress(ways[2])]
    ways.append(pickle.dumps({"unknown": [{1, 2}, b"x", 1 << 80, 0.5, ()], **snapshot}))
    for data in ways:
        assert read(path, data) == expected
    piped = execute(WHYOOM, "report", "--json", "-", input=ways[0], text=False, errors=None)
    assert json.loads(piped.stdout)["devices"] == expected["devices"]


def test_the_oldest_schema(path):
    history = [{"addr": 1 << 40, "real_size": 1000, "frames": frames(7)}]
    blocks = [
        {"size": 1024, "state": "active_allocated", "history": history},
        {"size": 512, "state": "active_awaiting_free"},
        {"size": 2 * MIB - 1536, "state": "inactive", "history": history},
    ]
    result = read(path, [{"device": 1, "address": 1 << 40, "total_size": 2 * MIB, "blocks": blocks}])
    (device,) = result["devices"]
    assert (device["device"], [device["current"][name] for name in FIGURES]) == (1, [1512, 1024, 2 * MIB])
    assert (result["holders"][0]["bytes"], result["holders"][0]["frames"][0]["line"]) == (1000, 7)
    assert result["verdict"]["cause"] == "undetermined"
    assert has_note(result, "no history")


def test_settings_that_the_text_leaves_out_are_named(path):
    assert read(path, with_everything())["settings"]["PYTORCH_CUDA_ALLOC_CONF"] == (
        "roundup_power2_divisions:4,expandable_segments:True,max_split_size_mb:32,garbage_collection_threshold:0.6"
    )


def test_a_block_that_came_after_the_history_is_not_counted_in_it(path):
    allocator = Allocator()
    address = allocator.allocate(3 * MIB)
    allocator.advance(address)
    allocator.advance(address)
    history = list(allocator.history)
    allocator.allocate(4 * MIB)
    result = read(path, {**allocator.snapshot(), "device_traces": [history]})
    assert result["devices"][0]["peak"]["requested_bytes"] == 3 * MIB
    assert has_note(result, "stops before the snapshot")


def refusal(path, data):
    path.write_bytes(data)
    result = execute(WHYOOM, "report", path)
    assert result.returncode == 2
    assert result.stderr.count(str(path)) == 1
    return result.stderr


@pytest.mark.parametrize("protocol", [2, 4])
def test_code_is_never_run(path, protocol):
    class Payload:
        def __reduce__(self):
            return open, (str(path.with_name("ran")), "w")

    assert "Python class or function" in refusal(path, pickle.dumps({"segments": [Payload()]}, protocol))
    assert not path.with_name("ran").exists()


WHOLE = pickle.dumps(Allocator().churn(1, 50).snapshot())
BAD = {
    "cut short": WHOLE[:-100],
    "no `segments`": pickle.dumps({"loss": [1.0]}),
    "deeper than 100": b"\x80\x04" + b"](" * 101,
    "longer than 16 MiB": b"\x80\x04X\xff\xff\xff\x7f",
    "a reference to nothing": b"\x80\x04h\x05.",
    "do not fit": pickle.dumps([{"total_size": 512, "blocks": [{"size": 1024}]}]),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_is_named(path, cause):
    assert cause in refusal(path, BAD[cause])


def test_a_file_past_the_limit_is_refused_unread(path):
    with path.open("wb") as file:
        file.write(WHOLE)
        file.truncate(33 << 30)
    result = execute(WHYOOM, "report", path, timeout=20)
    path.unlink()
    assert (result.returncode, "larger than 32 GiB" in result.stderr) == (2, True)
