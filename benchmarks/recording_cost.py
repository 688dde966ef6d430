"""Prints what recording adds to a PyTorch job, for whyoom and for PyTorch's own recorder.

usage: PYTHON benchmarks/recording_cost.py WHYOOM
Each recorder has a process of its own. They take turns, so that all see the same machine.
"""

import functools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

RECORDERS = {
    "none": "no recorder",
    "whyoom": "whyoom, Python and native stacks",
    "modules": "whyoom, with --modules too",
    "python": "PyTorch's, Python stacks",
    "all": "PyTorch's, Python and C++ stacks",
}
ROUNDS = 40
DEPTH = 20
ALLOCATIONS = 40_000
STEPS = 10
# The title of each workload's table, its scale and its unit.
WORKLOADS = {
    "allocate": (f"A tensor's allocation and free, {DEPTH} Python frames deep", 1e9, "ns"),
    "train": ("A step of a small transformer, with varying lengths", 1e6, "us"),
    "llama": (
        "A step of a bf16 Llama of 490 M parameters; of 18 M on a card under 70 GiB",
        1e6,
        "us",
    ),
}


def make_workloads() -> dict[str, Callable[[], int]]:
    """Each workload returns how many operations it did."""
    import models
    import torch

    def allocate(depth: int = DEPTH - 3) -> int:
        if depth:
            return allocate(depth - 1)
        empty, device = torch.empty, torch.device("cuda")
        for _ in range(ALLOCATIONS):
            empty(256, device=device)
        return ALLOCATIONS

    layer = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)
    model = torch.nn.Sequential(torch.nn.Embedding(1000, 64), encoder, torch.nn.Linear(64, 1000)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    lengths = random.Random(0)

    def train() -> int:
        for _ in range(STEPS):
            tokens = torch.randint(1000, (4, lengths.randint(16, 128)), device="cuda")
            torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()
        return STEPS

    @functools.cache
    def llama_step() -> Callable[[], None]:
        # Every recorder's process has its own copy on the one card.
        is_large = torch.cuda.get_device_properties(0).total_memory >= 70 << 30
        return models.llama_step(2048, 7, 2, 2048) if is_large else models.llama_step(256, 2, 1, 256)

    def train_llama() -> int:
        for _ in range(2):
            llama_step()()
        torch.cuda.synchronize()
        return 2

    return {"allocate": allocate, "train": train, "llama": train_llama}


def serve(recorder: str) -> None:
    import torch

    workloads = make_workloads()
    if recorder in ("python", "all"):
        torch.cuda.memory._record_memory_history(stacks=recorder, max_entries=100_000)
    for name in sys.stdin:
        start = time.perf_counter()
        count = workloads[name.strip()]()
        print((time.perf_counter() - start) / count, flush=True)


def measure(workload: str, whyoom: str, folder: Path) -> dict[str, list[float]]:
    library = subprocess.check_output([whyoom, "lib"], text=True).strip()
    workers = {}
    for recorder in RECORDERS:
        preload = {"LD_PRELOAD": library, "WHYOOM_OUTPUT": str(folder / recorder)}
        settings = {"whyoom": preload, "modules": preload | {"WHYOOM_MODULES": "1"}}
        workers[recorder] = subprocess.Popen(
            [sys.executable, __file__, "--serve", recorder],
            env=os.environ | settings.get(recorder, {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
    times: dict[str, list[float]] = {recorder: [] for recorder in RECORDERS}
    for _ in range(ROUNDS + 3):
        for recorder, worker in workers.items():
            assert worker.stdin and worker.stdout
            print(workload, file=worker.stdin, flush=True)
            times[recorder].append(float(worker.stdout.readline()))
    for worker in workers.values():
        worker.communicate()
    return {recorder: rounds[3:] for recorder, rounds in times.items()}


def print_table(times: dict[str, list[float]], title: str, scale: float, unit: str) -> None:
    print(f"\n{title} (median of {ROUNDS} rounds)")
    for recorder, name in RECORDERS.items():
        added = statistics.median(own - bare for own, bare in zip(times[recorder], times["none"], strict=True))
        share = added / statistics.median(times["none"])
        extra = f"{added * scale:+8.0f} {unit}{share:+9.1%}" if recorder != "none" else ""
        print(f"  {name:34}{statistics.median(times[recorder]) * scale:8.0f} {unit}{extra}")


def print_trace_figures(whyoom: str, folder: Path) -> None:
    start = time.perf_counter()
    trace = json.loads(subprocess.check_output([whyoom, "report", "--json", folder]))["trace"]
    seconds = time.perf_counter() - start
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(
        f"  trace: {trace['events']:,} events, {trace['lost_events']} lost, {size / trace['events']:.2f} bytes each;"
        f" reported in {seconds:.2f} s"
    )


def main(whyoom: str) -> None:
    for workload in ("allocate", "train"):
        with tempfile.TemporaryDirectory() as folder:
            print_table(measure(workload, whyoom, Path(folder)), *WORKLOADS[workload])
            print_trace_figures(whyoom, Path(folder, "whyoom"))


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(sys.argv[2])
    else:
        main(sys.argv[1])
