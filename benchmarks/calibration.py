"""Saves what common workloads ask of a GPU, as PyTorch counts it, for comparing the simulator with.

usage: PYTHON benchmarks/calibration.py FOLDER [--stand-ins] [--only NAME]
Each workload runs in a process of its own, and leaves NAME.json.gz or, if it fails, its traceback in NAME.txt.
--stand-ins replaces what the simulator lacks (cuDNN, Triton and NCCL), to try the script itself.
"""

import argparse
import functools
import gzip
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

Step = Callable[[], None]
ATTENTION = {"flash": "FLASH_ATTENTION", "efficient": "EFFICIENT_ATTENTION", "cudnn": "CUDNN_ATTENTION", "math": "MATH"}
NAMES = ["llama", "resnet", *(f"attention-{name}" for name in ATTENTION), "nccl", "compile"]
STEPS = 3
SECONDS = {"compile": 170}
USUAL_SECONDS = 40


def attention_step(backend: str) -> Step:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    inputs = [torch.randn(2, 16, 2048, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]

    def step() -> None:
        with sdpa_kernel(getattr(SDPBackend, backend)):
            torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True).sum().backward()

    return step


def make_step(name: str, stand_ins: bool) -> Step:
    import models
    import torch

    torch.backends.cudnn.enabled = not stand_ins
    small_llama = functools.partial(models.llama_step, 1024, 2, 2, 1024)
    if name == "llama":
        return models.llama_step(2048, 8, 2, 2048)
    if name == "resnet":
        return models.resnet_step(32)
    if name == "compile":
        return small_llama(functools.partial(torch.compile, backend="aot_eager" if stand_ins else "inductor"))
    if name == "nccl":
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo" if stand_ins else "nccl", store=store, rank=0, world_size=1)
        return small_llama() if stand_ins else small_llama(torch.nn.parallel.DistributedDataParallel)
    backend = name.removeprefix("attention-")
    return attention_step(ATTENTION["math" if stand_ins and backend == "cudnn" else backend])


def record(name: str, stand_ins: bool) -> dict[str, object]:
    import torch

    torch.cuda.memory._record_memory_history(context=None, stacks="python")
    step = make_step(name, stand_ins)
    outside_pool = []
    for _ in range(STEPS):
        step()
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        outside_pool.append(total - free - torch.cuda.memory_reserved())
    signs = {"alloc": 1, "free_completed": -1}
    history = torch.cuda.memory._snapshot()["device_traces"][0]
    statistics = torch.cuda.memory_stats()
    return {
        "workload": name,
        "stand_ins": stand_ins,
        "gpu": torch.cuda.get_device_name(),
        "capability": torch.cuda.get_device_capability(),
        "total_bytes": total,
        "versions": {"torch": torch.__version__, "cuda": torch.version.cuda},
        "peak": {kind: statistics[f"{kind}_bytes.all.peak"] for kind in ("requested", "allocated", "reserved")},
        "outside_pool_bytes": outside_pool,
        "requests": [signs[entry["action"]] * entry["size"] for entry in history if entry["action"] in signs],
        "segments": [entry["size"] for entry in history if entry["action"] == "segment_alloc"],
    }


def run_apart(name: str, folder: Path, stand_ins: bool) -> bool:
    command = [
        sys.executable,
        "-X",
        "faulthandler",
        __file__,
        str(folder),
        "--only",
        name,
        *(["--stand-ins"] if stand_ins else []),
    ]
    log = folder / f"{name}.txt"
    with log.open("w") as output:
        limited = ["timeout", "--kill-after=5", str(SECONDS.get(name, USUAL_SECONDS)), *command]
        status = subprocess.run(limited, stdout=output, stderr=output, check=False).returncode
    saved = (folder / f"{name}.json.gz").exists()
    print(name, "saved" if saved else f"failed with status {status}; see {log}", flush=True)
    if saved:
        log.unlink()
    return saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stand-ins", action="store_true")
    parser.add_argument("--only", choices=NAMES)
    options = parser.parse_args()
    if options.only:
        content = json.dumps(record(options.only, options.stand_ins)).encode()
        (options.folder / f"{options.only}.json.gz").write_bytes(gzip.compress(content))
    else:
        saved = [run_apart(name, options.folder, options.stand_ins) for name in NAMES]
        sys.exit(not all(saved))


if __name__ == "__main__":
    main()
