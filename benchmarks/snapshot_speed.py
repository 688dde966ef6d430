"""Times the whole `whyoom report` of a large snapshot against Python's pickle.load alone.

usage: snapshot_speed.py WHYOOM [--events N] [--depth FRAMES] [--repeats N]
"""

import argparse
import multiprocessing
import pickle
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from timing import measure

MIB = 1 << 20


def write_snapshot(path: Path, events: int, depth: int) -> None:
    """A training loop that leaks and then fails, with objects shared as PyTorch 2.11 shares them."""
    generator = random.Random(1)
    library = [
        {"name": f"call{n}", "filename": f"/venv/site-packages/torch/nn/modules/m{n % 30}.py", "line": n + 1}
        for n in range(400)
    ]
    own = [{"name": "train", "filename": "/job/train.py", "line": n + 1} for n in range(40)]
    stacks = [[*generator.choices(library, k=depth - 1), generator.choice(own)] for _ in range(500)]
    sizes = [generator.choice([2, 12, 16, 48, 64]) * MIB for _ in stacks]
    history: list[dict[str, Any]] = []
    segments: dict[int, dict[str, Any]] = {}
    idle: dict[int, list[int]] = {size: [] for size in sizes}

    def record(action: str, size: int, frames: list[Any], **place: int) -> None:
        time = 1_700_000_000_000_000 + 7 * len(history)
        unshared = b"N/A".decode()
        more = {"stream": 0, "time_us": time, "compile_context": unshared, "user_metadata": "", "frames": frames}
        history.append({"action": action, **place, "size": size, **more})

    def allocate(size: int, stack: list[Any]) -> int:
        frames = list(stack)
        if not idle[size]:
            idle[size].append((1 << 40) + len(segments) * 64 * MIB)
            record("segment_alloc", size, frames, addr=idle[size][0])
        address = idle[size].pop()
        block = {"size": size, "requested_size": size, "state": "active_allocated", "frames": frames}
        segments[address] = {"device": 0, "address": address, "total_size": size, "stream": 0, "blocks": [block]}
        record("alloc", size, frames, addr=address)
        return address

    while len(history) < events:
        step = [allocate(size, stack) for size, stack in zip(sizes, stacks, strict=True)]
        for address in reversed(step[1:]):
            (block,) = segments[address]["blocks"]
            block["state"], frames = "inactive", list(stacks[-1])
            record("free_requested", block["size"], frames, addr=address)
            record("free_completed", block["size"], frames, addr=address)
            idle[block["size"]].append(address)
    for size, stack in zip(sizes[:-1], stacks, strict=False):
        allocate(size, stack)
    record("oom", 128 * MIB, stacks[-1], device_free=MIB)
    with path.open("wb") as file:
        pickle.dump({"segments": list(segments.values()), "device_traces": [history]}, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("whyoom")
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--depth", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "snapshot.pickle")
        # In a process of its own: a child's peak memory starts at its parent's.
        writer = multiprocessing.Process(target=write_snapshot, args=(path, options.events, options.depth))
        writer.start()
        writer.join()
        print(f"{options.events:,} events, {options.depth} frames a stack, {path.stat().st_size / MIB:.0f} MiB")
        # It leaves without freeing what it loaded.
        load = "import os, pickle, sys; loaded = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"
        python = measure(sys.executable, "-c", load, path, repeats=options.repeats)
        whyoom = measure(options.whyoom, "report", path, repeats=options.repeats)
    print(f"pickle.load    {python.cpu_seconds:6.2f} s CPU  {python.mebibytes:6.0f} MiB")
    print(f"whyoom report  {whyoom.cpu_seconds:6.2f} s CPU  {whyoom.mebibytes:6.0f} MiB")
    speed, memory = python.cpu_seconds / whyoom.cpu_seconds, whyoom.mebibytes / python.mebibytes
    print(f"{speed:.1f} times as fast, in {memory:.0%} of the memory")


if __name__ == "__main__":
    main()
