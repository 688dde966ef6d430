"""Prints what a dormant, an attached and a detached whyoom cost a PyTorch job, and the pause of an attach.

usage: PYTHON benchmarks/attach_cost.py BUILD [ROUNDS]
Times are the whole process's CPU time, so whyoom's own threads count.
"""

import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from recording_cost import make_workloads

STATES = ("bare", "dormant", "attached", "detached")
LOADS = 200
HELD = 10_000
held: list[object] = []


def hold() -> int:
    import torch

    held.extend(torch.empty(256, device="cuda") for _ in range(HELD))
    return HELD


def serve() -> None:
    workloads = make_workloads() | {"hold": hold}
    while select.select([sys.stdin], [], []) and (name := sys.stdin.readline().strip()):
        start = time.process_time()
        count = workloads[name]()
        print((time.process_time() - start) / count, flush=True)


def run(worker: "subprocess.Popen[str]", workload: str) -> float:
    assert worker.stdin and worker.stdout
    print(workload, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main(build: Path, rounds: int, folder: str) -> None:
    whyoom, library = build / "bin" / "whyoom", build / "lib" / "libwhyoom.so"
    dormant = {"LD_PRELOAD": str(library), "WHYOOM_DORMANT": "1"}
    workers = {
        state: subprocess.Popen(
            [sys.executable, __file__, "--serve"],
            env=os.environ | (dormant if state == "dormant" else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for state in STATES
    }
    for worker in workers.values():
        run(worker, "train")

    def attach(state: str, title: str) -> "subprocess.Popen[bytes]":
        start = time.perf_counter()
        command = subprocess.Popen(
            [str(whyoom), "attach", str(workers[state].pid), "-o", folder],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert command.stderr and b"attached to" in command.stderr.readline()
        print(f"{title} was recording after {time.perf_counter() - start:.2f} s")
        return command

    def detach(command: "subprocess.Popen[bytes]") -> None:
        command.send_signal(signal.SIGINT)
        command.communicate()

    detach(attach("detached", "A first attach to an idle job"))
    command = attach("attached", "Another")
    for workload, title, scale, unit in [("allocate", "allocation and free", 1e9, "ns"), ("train", "step", 1e6, "us")]:
        times = [{state: run(worker, workload) for state, worker in workers.items()} for _ in range(rounds)]
        print(f"\nOne {title} (median of {rounds} rounds)")
        for state in STATES:
            own = statistics.median(turn[state] for turn in times)
            added = statistics.median(turn[state] - turn["bare"] for turn in times)
            print(f"  {state:10}{own * scale:8.0f} {unit}{added * scale:+8.0f} {unit}")
    detach(command)

    loader = [build / "programs" / "load_again", workers["detached"].pid, library, LOADS]
    pauses = [int(line) for line in subprocess.check_output(list(map(str, loader))).split()]
    print(f"\nOne waiting thread was held for {statistics.median(pauses):.0f} us (median of {LOADS})")
    for count in range(1, 11):
        run(workers["detached"], "hold")
        if count in (1, 10):
            detach(attach("detached", f"An attach to a job with {count * HELD:,} more live blocks"))
    for worker in workers.values():
        worker.communicate()


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve()
    else:
        with tempfile.TemporaryDirectory() as traces:
            main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if len(sys.argv) > 2 else 40, traces)
