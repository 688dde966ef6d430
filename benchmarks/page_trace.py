"""Writes the trace of an imaginary training run of any length, for the page's benchmark and tests.

It leaks a block every step, has one spike that lasts a microsecond, and runs out of memory. Needs trace_pb2.
"""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trace_pb2 as pb
import zstandard

MIB = 1 << 20
BASE = 0x7F0000000000
SLOT = 4 * MIB
CARD = 80 << 30
LEAKED, SPIKE = 16 << 30, 30 << 30
LEAK_SITE, SPIKE_SITE, FIRST_MODEL_SITE = 1, 2, 3
STEP_VARIANTS = 16

Row = tuple[int, int, int, int]  # kind, address, site, size


@dataclass
class Run:
    steps: int
    blocks: int = 4000  # in a step, and as many again that stay
    sites: int = 2000
    rank: int = 0
    fails: bool = True
    name: str = "model"  # goes into every name that a job chooses


def columns(rows: Iterable[Row]) -> Any:
    events = pb.Events()
    for kind, address, site, size in rows:
        for column, value in (("kind", kind), ("time_delta", 1), ("heap", 1), ("address", address), ("site", site)):
            getattr(events, column).append(value)
        details = (("requested", size), ("extra", 0), ("tensor", site % 7 + 1), ("lane", 0), ("thread", 1))
        for column, value in details if kind != pb.FREE else ():
            getattr(events, column).append(value)
    return events


def definitions(run: Run) -> list[Any]:
    name = run.name.encode()
    notes = [
        pb.Note(process=pb.Process(host=name, pid=100 + run.rank, rank=run.rank, run_id=b"1", command=[name])),
        pb.Note(device=pb.Device(name=name, uuid=b"GPU-%d" % run.rank, total_bytes=CARD)),
        pb.Note(heap=pb.Heap(id=1, framework="pytorch")),
        pb.Note(setting=pb.Setting(name="PYTORCH_ALLOC_CONF", value=name)),
        pb.Note(warning=pb.Warning(text=name)),
        *(pb.Note(tensor=pb.Tensor(id=n, dtype=run.name, shape=[n, 1024])) for n in range(1, 8)),
        pb.Note(label=pb.Label(id=1, op=name)),
        pb.Note(source_line=pb.SourceLine(file=name + b".py", line=LEAK_SITE, text=name)),
    ]
    for site in range(1, run.sites + 1):
        library = [
            (b"inner%d" % ((site >> depth // 4) % 50), b"/site-packages/torch/nn.py", depth)
            for depth in range(40, 0, -1)
        ]
        own = [(name, name + b".py", site % 60), (b"layer", b"layers.py", site // 60 + 1), (b"main", b"train.py", 9)]
        function, file, line = zip(*library, *own, strict=True)
        stack = pb.NamedStack(id=site, function=function, file=file, line=line, is_native=[False] * len(line))
        label = int(site == SPIKE_SITE)
        notes += [pb.Note(named_stack=stack), pb.Note(site=pb.Site(id=site, named_stack=site, label=label))]
    return notes


def write(path: Path, run: Run) -> None:
    chance = random.Random(run.rank)
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    scratch, leaks = BASE + run.blocks * SLOT, BASE + 2 * run.blocks * SLOT
    leak = LEAKED // run.steps // 512 * 512
    spike = leaks + LEAKED

    def allocations(start: int) -> list[Row]:
        sites = (FIRST_MODEL_SITE + slot % (run.sites - FIRST_MODEL_SITE) for slot in range(run.blocks))
        return [(pb.ALLOC, start + slot * SLOT, site, 512 * chance.randint(1, 4096)) for slot, site in enumerate(sites)]

    def step() -> Any:
        forward = allocations(scratch)
        return columns([*forward, *((pb.FREE, address, 0, 0) for _, address, _, _ in reversed(forward))])

    variants = [step() for _ in range(min(run.steps, STEP_VARIANTS))]
    clock = 0
    with path.open("wb") as file:

        def add(events: Any, notes: Iterable[Any] = ()) -> None:
            nonlocal clock
            if events.kind:
                events.time_delta[0] = clock + chance.randint(100, 2000)
                clock = events.time_delta[0] + len(events.kind)
            chunk = pb.Chunk(events=events, notes=notes).SerializeToString()
            file.write(pb.Trace(chunks=[compressor.compress(chunk)]).SerializeToString())

        file.write(pb.Trace(magic="whyoom", version=1).SerializeToString())
        add(pb.Events(), definitions(run))
        segments = [(pb.SEGMENT_ALLOC, BASE, 0, leaks - BASE), (pb.SEGMENT_ALLOC, leaks, 0, LEAKED)]
        add(columns([*segments, *allocations(BASE)]))
        for number in range(run.steps):
            add(chance.choice(variants))
            rows: list[Row] = [(pb.ALLOC, leaks + number * leak, LEAK_SITE, leak)]
            if number == run.steps // 16:
                kinds = (pb.SEGMENT_ALLOC, pb.ALLOC, pb.FREE, pb.SEGMENT_FREE)
                rows += [(kind, spike, SPIKE_SITE, SPIKE) for kind in kinds]
            add(columns(rows))
        refusal = pb.Refusal(heap=1, requested=CARD // 2, growth=CARD // 2, site=LEAK_SITE, thread=1, error=2)
        ending = [pb.Note(time=clock + 1, refusal=refusal)] * run.fails
        add(pb.Events(), [*ending, pb.Note(time=clock + 2, exit=pb.Exit(status=int(run.fails)))])
