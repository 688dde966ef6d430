"""Reads a trace with stock protobuf and zstd, and prints its events.

protoc --proto_path trace_format --python_out . trace.proto
PYTHONPATH=. python examples/read_trace.py whyoom-traces/NAME.whyoom
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import trace_pb2
import zstandard


class Event(NamedTuple):
    kind: str
    time: int
    heap: int
    address: int
    site: int
    requested: int = 0
    size: int = 0
    tensor: int = 0
    lane: int = 0
    thread: int = 0


def events(columns: Any) -> Iterator[Event]:
    details = zip(columns.requested, columns.extra, columns.tensor, columns.lane, columns.thread, strict=True)
    time = 0
    for number, delta, *place in zip(
        columns.kind, columns.time_delta, columns.heap, columns.address, columns.site, strict=True
    ):
        time += delta
        kind = trace_pb2.EventKind.Name(number)
        if kind in ("FREE", "FREE_REQUESTED"):
            yield Event(kind, time, *place)
        else:
            requested, extra, *rest = next(details)
            yield Event._make([kind, time, *place, requested, (requested + extra) % 2**64, *rest])


def records(path: Path) -> Iterator[Any]:
    """Yields each Event and Note in order."""
    for frame in trace_pb2.Trace.FromString(path.read_bytes()).chunks:
        chunk = trace_pb2.Chunk.FromString(zstandard.decompress(frame))
        rows = [(note.position, 0, note) for note in chunk.notes]
        rows += [(position, 1, event) for position, event in enumerate(events(chunk.events))]
        yield from (record for _, _, record in sorted(rows, key=lambda row: row[:2]))


if __name__ == "__main__":
    for record in records(Path(sys.argv[1])):
        if isinstance(record, Event):
            print(record)
