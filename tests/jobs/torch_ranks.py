"""One rank of four. Each touches GPU 0 by mistake; ranks 2 and 3 keep their outputs, and 2 fails first."""

import os
import sys
import time
from pathlib import Path

import torch

MIB = 1 << 20
rank = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
signals = Path(sys.argv[1])


def wait_for(*names):
    while not all((signals / str(name)).exists() for name in names):
        time.sleep(0.02)


seed = torch.empty(1, device="cuda")  # too early
torch.cuda.set_device(rank)
weights = torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")
(signals / str(rank)).touch()
wait_for(0, 1, 2, 3)
if rank == 3:
    wait_for("2 failed")
kept = []
try:
    for _ in range(20):
        output = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")  # output
        if rank >= 2:
            kept.append(output)
finally:
    (signals / f"{rank} failed").touch()
    wait_for("3 failed")
