"""Three workers on a GPU each, of which the last runs out of memory. With an address, Ray runs them; else srun has."""

import os
import sys
import time
from pathlib import Path


def work(number, signals):
    from driver import MIB, allocate, run_out, start

    start(number)
    allocate(100 * MIB)
    (signals / f"ready {number}").touch()
    while len(list(signals.glob("ready *"))) < 3:
        time.sleep(0.02)
    if number == 2:
        run_out()  # fails


if len(sys.argv) == 2:
    work(int(os.environ["SLURM_PROCID"]), Path(sys.argv[1]))
else:
    import ray

    ray.init(sys.argv[2], _node_ip_address=sys.argv[2].split(":")[0])
    nodes = ["head", "head", "other"]
    task = ray.remote(work)
    results = [task.options(resources={node: 1}).remote(n, Path(sys.argv[1])) for n, node in enumerate(nodes)]
    ray.wait(results, num_returns=3)
