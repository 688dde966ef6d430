"""Opens each export with the program that it is meant for."""

import csv
import importlib
import json
import pickletools
import re

import pytest
from harness import JOBS, PROGRAMS, WHYOOM, execute, record, report, simulator_only

pytest_plugins = ["viewer_fixtures"]
FORMULA = '=HYPERLINK("x"),\n@1\x1b[31m'


def export(folder, kind, *arguments):
    file = folder / kind
    result = execute(WHYOOM, "export", *arguments, "--format", kind, "-o", file)
    assert result.returncode == 0, result.stderr
    return file


def peak_of(*inputs):
    return report(*inputs)["devices"][0]["peak"]


def rows_of(file):
    with file.open(newline="") as text:
        return list(csv.DictReader(text, strict=True))


@pytest.fixture(scope="module")
def recordings(tmp_path_factory, torch, leak):
    """A pool with a failure, one with expandable segments, and a program that has no pool."""
    simulator = ("--memory", "8G")
    expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    job = (torch, JOBS / "torch_scenarios.py", "recovered_then_killed")
    return [
        leak,
        record(tmp_path_factory.mktemp("job"), *job, simulator=simulator, env=expandable, status=-9).folder,
        record(tmp_path_factory.mktemp("job"), PROGRAMS / "runtime_13", simulator=simulator).folder,
    ]


@simulator_only
def test_torch_snapshot(tmp_path_factory, torch, recordings):
    files = [export(tmp_path_factory.mktemp("export"), "torch-snapshot", traces) for traces in recordings]
    result = execute(torch, JOBS / "torch_memory_viz.py", *files)
    assert result.returncode == 0, result.stderr
    seen = [json.loads(line) for line in result.stdout.splitlines()]
    for traces, file, found in zip(recordings, files, seen, strict=True):
        assert found["peak"] == peak_of(traces)["requested_bytes"] == peak_of(file)["requested_bytes"]
        assert (
            found["live"] == found["drawn"] == report(traces, "--at", "end")["devices"][0]["current"]["requested_bytes"]
        )
    assert [found["peak_reserved"] for found in seen[:2]] == [peak_of(t)["reserved_bytes"] for t in recordings[:2]]
    assert [found["refusals"] for found in seen[:2]] == [1, 1]
    assert re.search(r"leak.py:\d+:<module>;leak.py:\d+:train_step", seen[0]["stacks"])
    # memory_viz's page has a pickle reader of its own, which knows only some opcodes.
    known = "PROTO BININT1 LONG1 NEWTRUE NEWFALSE TUPLE2 BINUNICODE EMPTY_DICT MARK SETITEMS EMPTY_LIST APPEND MEMOIZE"
    used = {opcode.name for opcode, _, _ in pickletools.genops(files[1].read_bytes())}
    assert used <= {*known.split(), "BINGET", "LONG_BINGET", "STOP"}


@simulator_only
def test_pprof(tmp_path, recordings, web_tools):
    for traces in recordings:
        file = export(tmp_path, "pprof", traces, "--at", "peak")
        result = execute("go", "tool", "pprof", "-top", "-cum", "-lines", "-unit=B", "-nodefraction=0", file)
        assert (result.returncode, result.stderr) == (0, "")
        assert int(re.search(r"of (\d+)B total", result.stdout)[1]) == peak_of(traces)["requested_bytes"]
        if traces == recordings[0]:
            holder = report(traces, "--at", "peak")["holders"][0]
            assert re.search(rf" {holder['bytes']}B .*/{holder['name']}\n", result.stdout)


@simulator_only
def test_perfetto(tmp_path, recordings, web_tools):
    schema = importlib.import_module("perfetto.protos.perfetto.trace.perfetto_trace_pb2")
    for traces in recordings:
        trace = schema.Trace.FromString(export(tmp_path, "perfetto", traces).read_bytes())
        size = trace.ByteSize()
        trace.DiscardUnknownFields()
        assert trace.ByteSize() == size
        tracks, events = {}, {}
        for packet in trace.packet:
            if packet.HasField("track_descriptor"):
                tracks[packet.track_descriptor.uuid] = packet.track_descriptor
                continue
            track = tracks[packet.track_event.track_uuid]
            assert (packet.track_event.type == schema.TrackEvent.TYPE_COUNTER) == track.HasField("counter")
            events.setdefault(track.name, []).append(packet.track_event)
        result = report(traces)
        for total in ("requested", "reserved"):
            highest = max(event.counter_value for event in events[f"GPU 0 {total}"])
            assert highest == result["devices"][0]["peak"][f"{total}_bytes"]
        if result["failure"]:
            assert events["GPU 0 refusals"][-1].debug_annotations[0].uint_value == result["failure"]["requested_bytes"]
            assert len(events["steps"]) == 2 * len(result["diagnosis"]["steps"])


@simulator_only
def test_csv(tmp_path, recordings):
    for traces in recordings:
        device = report(traces)["devices"][0]
        rows = rows_of(export(tmp_path, "csv", traces, "--device", "0"))
        live = peak = 0
        for row in (row for row in rows if row["layer"] == device["layer"]):
            live += {"alloc": 1, "free": -1}.get(row["event"], 0) * int(row["requested_bytes"] or 0)
            assert live == int(row["live_bytes"])
            peak = max(peak, live)
        assert peak == device["peak"]["requested_bytes"]
    last = rows_of(export(tmp_path, "csv", recordings[0], "--at", "failure"))[-1]
    assert (last["event"], int(last["requested_bytes"])) == (
        "refused",
        report(recordings[0])["failure"]["requested_bytes"],
    )


def test_a_trace_whose_oldest_events_are_gone_still_adds_up(tmp_path, thinned):
    live, peak = {}, 0
    with export(tmp_path, "csv", thinned).open() as rows:
        for _, _, _, event, address, size, _, total, _ in (row.split(",", 8) for row in rows):
            if event == "alloc":
                live[address] = int(size)
                peak = max(peak, int(total))
            elif event == "free":
                assert live.pop(address) == int(size)
    (tmp_path / "csv").unlink()
    device = report(thinned, "--at", "end")["devices"][0]
    assert (sum(live.values()), peak) == (device["current"]["requested_bytes"], device["peak"]["requested_bytes"])


@pytest.mark.parametrize("start", ["", "+", "-", "@", " ", "\t", "\r"])
def test_formulas_stay_text(tmp_path, synthetic, start):
    trace = tmp_path / "run.whyoom"
    synthetic.write(trace, synthetic.Run(steps=2, blocks=2, sites=4, name=start + FORMULA))
    file = export(tmp_path, "csv", trace)
    rows = rows_of(file)
    assert len(rows) == file.read_text().count("\n") - 1
    assert "\x1b" not in file.read_text()
    assert all(not cell.lstrip().startswith(tuple("=+-@")) for row in rows for cell in row.values())
    for column in ("dtype", "holder", "file", "function", "op", "source"):
        assert any('=HYPERLINK("x"),' in row[column] for row in rows), column
