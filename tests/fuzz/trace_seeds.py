"""Writes the traces of made-up jobs into a folder: whole, and as the bare chunks that trace_fuzzer.cc compresses."""

import importlib
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import zstandard

MIB, GIB = 1 << 20, 1 << 30

with tempfile.TemporaryDirectory() as folder:
    schema = Path(__file__).parents[2] / "trace_format"
    subprocess.run(["protoc", "--proto_path", schema, "--python_out", folder, "trace.proto"], check=True)
    sys.path.append(folder)
    trace = importlib.import_module("trace_pb2")


def add_event(events, kind, address, size=0, heap=2, site=1):
    row = {"kind": kind, "time_delta": 1000, "heap": heap, "address": address, "site": site}
    if kind not in (trace.FREE, trace.FREE_REQUESTED):
        row |= {"requested": size, "extra": 0, "tensor": 1, "lane": 0, "thread": 1}
    for column, value in row.items():
        getattr(events, column).append(value)


def definitions(framework):
    notes = [
        {"process": {"pid": 7, "command": [b"python"], "recorder_version": "1", "environment": [b"LOCAL_RANK=0"]}},
        {"device": {"name": b"card", "total_bytes": 16 * GIB}},
        {"framework": {"name": framework, "version": b"2.9.0"}},
        {"setting": {"name": "PYTORCH_CUDA_ALLOC_CONF", "value": b"max_split_size_mb:512"}},
        {"heap": {"id": 1}},
        {"heap": {"id": 2, "framework": framework}},
        {"heap": {"id": 3, "device": -1, "memory": trace.PINNED}},
        {"pool_policy": {"heap": 2, "limit": 15 * GIB, "grows": True}},
        {"tensor": {"id": 1, "dtype": "float32", "shape": [1024, 256]}},
        {"module": {"id": 1, "path": b"/none/libcublas.so"}},
        {"native_stack": {"id": 1, "module": [1], "offset": [64]}},
        {"symbols": {"module": 1, "offset": [64], "function": [b"f"], "file": [b"f.c"], "line": [3]}},
        {
            "python_code": {
                "id": 1,
                "file": b"a.py",
                "name": b"f",
                "line_table": b"\x80\x00\xd8\x04\x05",
                "python_minor": 12,
            }
        },
        {"python_stack": {"id": 1, "code": [1], "offset": [2], "entry": [True]}},
        {"named_stack": {"id": 1, "function": [b"g"], "file": [b"b.py"], "line": [9], "is_native": [False]}},
        {"label": {"id": 1, "op": b"MatMul"}},
        {"site": {"id": 1, "python_stack": 1}},
        {"site": {"id": 2, "native_stack": 1, "origin": 1, "label": 1, "named_stack": 1}},
    ]
    return trace.Chunk(notes=notes)


def work(kept):
    chunk = trace.Chunk()
    for step in range(1, 8):
        address = step * 2 * GIB
        add_event(chunk.events, trace.ALLOC, address, 2 * GIB, heap=1, site=2)
        add_event(chunk.events, trace.SEGMENT_ALLOC, address, 2 * GIB)
        add_event(chunk.events, trace.ALLOC, address, kept)
        add_event(chunk.events, trace.ALLOC, address + kept, MIB, site=2)
        add_event(chunk.events, trace.FREE_REQUESTED, address + kept)
        add_event(chunk.events, trace.FREE, address + kept)
        chunk.notes.add(position=6 * step, time=6000 * step, step={"number": step})
    return chunk


def ending(refused_by):
    sample = {
        "free_bytes": GIB,
        "settled": True,
        "has_context": True,
        "has_processes": True,
        "pid": [7],
        "process_bytes": [15 * GIB],
    }
    notes = [{"sample": sample}, {"host_memory": {"total_bytes": GIB}}]
    if refused_by:
        notes.append({"refusal": {"heap": refused_by, "requested": 2 * GIB, "site": 1, "thread": 1, "error": 2}})
    notes += [{"teardown": {}}, {"exit": {"status": int(refused_by != 0)}}]
    return trace.Chunk(notes=[{"time": 50000, **note} for note in notes])


def variations():
    for framework, kept, refused_by in itertools.product(["pytorch", "tensorflow"], [MIB, 2 * GIB - MIB], range(4)):
        yield [definitions(framework), work(kept), ending(refused_by)]
    thinned = trace.Chunk(checkpoint=work(MIB).events)
    usage = {"least_requested": [1], "most_requested": [2], "most_reserved": [3]}
    thinned.notes.add(time=9, thinned={"events": 9, "summarised": True, "interval_us": 9, "usage": [usage]})
    yield [definitions("pytorch"), thinned, work(GIB), ending(2)]
    for extra in (
        {"gap": {"lost_events": 5}},
        {"statement": {"allocated": GIB, "free_bytes": MIB}},
        {"kernel_exception": {}},
    ):
        yield [definitions("pytorch"), work(GIB), trace.Chunk(notes=[extra]), ending(2)]


for number, chunks in enumerate(variations()):
    encoded = [chunk.SerializeToString() for chunk in chunks]
    Path(sys.argv[1], f"{number}.chunks").write_bytes(b"<chunk>".join(encoded))
    if number < 4:
        whole = trace.Trace(magic="whyoom", version=1, chunks=[zstandard.compress(chunk) for chunk in encoded])
        Path(sys.argv[1], f"{number}.whyoom").write_bytes(whole.SerializeToString())
