"""Holds the analyzer to PyTorch's own figures on an H100, by writing its snapshots out as traces."""

import json
import lzma
import os
import pickle
from pathlib import Path

import pytest
from harness import report, simulator_only

CASES = Path(os.environ.get("WHYOOM_TEST_CASES", "/nonexistent")) / "h100"
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="WHYOOM_TEST_CASES names no folder of recordings"))
KINDS = {"free_completed": "FREE"}
# A snapshot does not say who held the rest of the card, or what the cap was.
BEYOND_A_SNAPSHOT = {"other_process", "outside_allocator", "configured_limit"}


def as_trace(schema, entries, truth):
    import zstandard

    chunk = schema.Chunk()
    chunk.notes.add().process.pid = 1
    chunk.notes.add().device.total_bytes = truth["device_total"]
    chunk.notes.add().heap.MergeFrom(schema.Heap(id=1, framework="pytorch"))
    columns = chunk.events
    for entry in entries:
        here = {"position": len(columns.kind), "time": len(columns.kind)}
        if entry["action"] == "oom":
            chunk.notes.add(**here).sample.MergeFrom(schema.Sample(free_bytes=entry["device_free"], has_context=True))
            chunk.notes.add(**here).refusal.MergeFrom(schema.Refusal(heap=1, requested=entry["size"], error=2))
        elif entry["action"] != "snapshot":
            kind = KINDS.get(entry["action"], entry["action"].upper())
            row = {
                "kind": schema.EventKind.Value(kind),
                "time_delta": 1,
                "heap": 1,
                "address": entry["addr"],
                "site": 0,
            }
            if not kind.startswith("FREE"):
                row |= {"requested": entry["size"], "extra": 0, "tensor": 0, "lane": 0, "thread": 0}
            for name, value in row.items():
                getattr(columns, name).append(value)
    chunk.notes.add(position=len(columns.kind)).exit.status = int(truth["fatal"])
    return schema.Trace(magic="whyoom", version=1, chunks=[zstandard.compress(chunk.SerializeToString())])


@simulator_only
@pytest.mark.parametrize("case", sorted(path.stem for path in CASES.glob("*.json")) or [ABSENT])
def test_peaks_and_causes(tmp_path, reader, case):
    truth = json.loads((CASES / f"{case}.json").read_text())
    entries = pickle.loads(lzma.decompress((CASES / f"{case}.pickle.xz").read_bytes()))["device_traces"][0]
    (tmp_path / "case.whyoom").write_bytes(as_trace(reader.trace_pb2, entries, truth).SerializeToString())
    result = report(tmp_path / "case.whyoom")
    for name in ("requested_bytes", "reserved_bytes"):
        assert result["devices"][0]["peak"][name] == truth["memory_stats"][f"{name}.all.peak"]
    assert result["verdict"]["cause"] == ("undetermined" if truth["cause"] in BEYOND_A_SNAPSHOT else truth["cause"])
