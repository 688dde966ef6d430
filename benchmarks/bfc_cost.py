"""Prints what recording adds to an allocation and its free in TensorFlow's BFC allocator, with stack, op and shape.

usage: python3 benchmarks/bfc_cost.py TENSORFLOW_PYTHON LIBWHYOOM
It uses the allocator's CPU pool, which is the same code as a GPU's. The bare and the recorded process take turns.
"""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 30
TENSORS = 50_000
DEPTH = 20
SETTINGS = {"TF_CPU_ALLOCATOR_USE_BFC": "true", "TF_CPU_BFC_MEM_LIMIT_IN_MB": "64"}


def serve(library: str) -> None:
    measure = ctypes.CDLL(library).measure
    elapsed, busy = ctypes.c_double(), ctypes.c_double()
    for threads in sys.stdin:
        measure(int(threads), DEPTH, TENSORS, ctypes.byref(elapsed), ctypes.byref(busy))
        print(elapsed.value * 1e9, busy.value * 1e9, flush=True)


def build_loop(python: str, folder: str) -> str:
    find = "import importlib.util; print(importlib.util.find_spec('tensorflow').submodule_search_locations[0])"
    package = subprocess.check_output([python, "-c", find], text=True).strip()
    # The name makes it one of TensorFlow's libraries, whose shapes are recorded.
    library = f"{folder}/libtensorflow_loop.so"
    source = Path(__file__).with_name("bfc_loop.cc")
    links = [f"{package}/libtensorflow_framework.so.2", f"-Wl,-rpath,{package}"]
    subprocess.run(["c++", "-std=c++20", "-O2", "-shared", "-fPIC", source, *links, "-o", library], check=True)
    return library


def time_round(worker: subprocess.Popen[str], threads: int) -> list[float]:
    assert worker.stdin and worker.stdout
    print(threads, file=worker.stdin, flush=True)
    return [float(word) for word in worker.stdout.readline().split()]


def main(python: str, whyoom: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, __file__, "--serve", build_loop(python, folder)]
        workers = [
            subprocess.Popen(
                command, env=os.environ | SETTINGS | extra, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            for extra in ({}, {"LD_PRELOAD": os.path.abspath(whyoom), "WHYOOM_OUTPUT": folder})
        ]
        print(f"A BFC allocation and free, {DEPTH} native frames deep (median of {ROUNDS} rounds, in ns)")
        print(f"  {'':28}{'bare':>8}{'whyoom':>8}{'added':>8}")
        for threads in (1, 4):
            rounds = [[time_round(worker, threads) for worker in workers] for _ in range(ROUNDS + 2)][2:]
            for column, clock in enumerate(("elapsed", "processor time")):
                times = [(bare[column], own[column], own[column] - bare[column]) for bare, own in rounds]
                medians = "".join(f"{statistics.median(series):8.0f}" for series in zip(*times, strict=True))
                print(f"  {f'{threads} thread(s), {clock}':28}{medians}")
        for worker in workers:
            worker.communicate()
        assert list(Path(folder).glob("*.whyoom")), "nothing was recorded"


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(sys.argv[2])
    else:
        main(*sys.argv[1:])
