"""Jobs whose requests do not depend on the allocator's settings. Each prints PyTorch's own account as a line of JSON.

usage: RUN...   where RUN is NAME, or NAME@SETTINGS to change the settings by a call. Each is a process of its own.
"""

import ctypes
import json
import os
import random
import sys

import torch
from torch import nn

MIB = 1 << 20
kept = []


def raw(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def churn(seed=1):
    """Sizes from bytes to hundreds of MiB, on two streams, with the odd refusal and empty_cache."""
    rng = random.Random(int(seed))
    streams = [torch.cuda.current_stream(), torch.cuda.Stream()]
    live = []
    for turn in range(3000):
        while sum(map(len, live)) > 500 * MIB or (live and rng.random() < 0.45):
            live.pop(rng.randrange(len(live)))
        stream = rng.random() < 0.2
        with torch.cuda.stream(streams[stream]):
            live.append(raw(int(2 ** rng.uniform(6, 27))))
        if rng.random() < 0.05:
            live[-1].record_stream(streams[not stream])
        if turn % 20 == 0:
            torch.cuda.synchronize()
        if turn == 1000:
            torch.cuda.empty_cache()
        if turn == 2000:
            try:
                raw(1 << 40)
            except torch.cuda.OutOfMemoryError:
                continue


def capped_churn(fraction):
    torch.cuda.set_per_process_memory_fraction(float(fraction))
    churn()


def graphs():
    source = torch.ones(5 * MIB, device="cuda")
    for size in (3, 30):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            kept.append((graph, (source + 1).sum() + torch.empty(size * MIB, device="cuda")))
    del kept[0], graph
    churn()


def pinned_segments():
    """Leaves small blocks at the start of large segments, which are then idle."""
    large = [raw(400 * MIB) for _ in range(4)]
    for _ in range(4):
        large.pop()
        kept.append(raw(2 * MIB))
        large.insert(0, raw(398 * MIB))


def fragmentation(then=0):
    pinned_segments()
    kept.append(raw(700 * MIB))
    kept.append(raw(int(then)))


def rounded(then=0):
    """Sizes just above a step of roundup_power2_divisions:2."""
    kept.append(raw(520 * MIB))
    kept.append(raw(530 * MIB))
    kept.append(raw(260 * MIB))
    kept.append(raw(270 * MIB))
    kept.append(raw(int(then)))


def pinned():
    """Each is rounded up to 256 MiB."""
    raw(1)
    kept.extend(torch.empty(130 * MIB, dtype=torch.uint8, pin_memory=True) for _ in range(3))


def capped(fraction=None, then=0):
    if fraction:
        torch.cuda.set_per_process_memory_fraction(float(fraction))
    kept.extend(raw(150 * MIB) for _ in range(4))
    kept.append(raw(int(then)))


def starved(empty=False):
    raw(1500 * MIB)
    if empty:
        torch.cuda.empty_cache()
    pointer = ctypes.c_void_p()
    if ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(900 * MIB)) != 0:
        raise torch.cuda.OutOfMemoryError


def train(batch):
    with torch.device("cuda"):
        model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(2048, 2048, bias=False), nn.GELU())))
    moments = [torch.zeros_like(parameter) for parameter in model.parameters()]
    for _ in range(2):
        model(torch.empty(int(batch), 64, 2048, device="cuda")).sum().backward()
        updates = [moment * 0.9 + parameter.grad for moment, parameter in zip(moments, model.parameters(), strict=True)]
        model.zero_grad()
        del updates


def run(text):
    job, _, settings = text.partition("@")
    name, *arguments = job.split(":")
    if settings:
        torch.cuda.memory._set_allocator_settings(settings)
    try:
        globals()[name](*arguments)
        failed = False
    except torch.cuda.OutOfMemoryError:
        failed = True
    statistics = torch.cuda.memory_stats()
    account = {key: statistics[f"{key}_bytes.all.peak"] for key in ("reserved", "allocated", "requested")}
    print(json.dumps({"run": text, "pid": os.getpid(), "failed": failed, **account}), flush=True)
    return failed


# Importing PyTorch takes longer than any of the jobs, so they are forked from one process that has not touched CUDA.
for argument in sys.argv[1:]:
    if (child := os.fork()) == 0:
        ctypes.CDLL(None).exit(run(argument))
    os.waitpid(child, 0)
