"""Writes snapshots of several kinds into the working folder, each beside PyTorch's own figures for that moment."""

import contextlib
import inspect
import json
import pickle
import random
from pathlib import Path

import torch
from torch.cuda import memory

MIB = 1 << 20
OPTIONS = inspect.signature(memory._record_memory_history_impl).parameters
generator = random.Random(1)


def raw(size, device=0):
    return torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")  # raw


def figures():
    return [
        {key: value for key, value in memory.memory_stats(device).items() if "_bytes.all." in key}
        for device in range(torch.cuda.device_count())
    ]


def save(name, **more):
    memory._dump_snapshot(f"{name}.pickle")
    Path(f"{name}.json").write_text(json.dumps({"devices": figures(), **more}))


def start(**options):
    memory._record_memory_history(None)
    memory.empty_cache()
    for device in range(torch.cuda.device_count()):
        memory.reset_peak_memory_stats(device)
    memory._record_memory_history(**{"stacks": "python", **options})


def churn(rounds, devices=1):
    kept = []
    for _ in range(rounds):
        kept.append(raw(int(2 ** generator.uniform(4, 25)), generator.randrange(devices)))
        if len(kept) > 12:
            kept.pop(generator.randrange(len(kept)))
        if generator.random() < 0.02:
            memory.empty_cache()
    return kept


def fail():
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        raw(64 << 30)
    return figures()


def two_devices():
    start()
    kept = churn(400, devices=2)
    with torch.cuda.stream(torch.cuda.Stream()):
        kept += churn(40)
    save("two_devices")
    Path("segments_only.pickle").write_bytes(pickle.dumps(memory.memory_snapshot()))


def wrapped():
    start(max_entries=150)
    kept = [torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")]  # old
    kept += churn(400)
    at_failure = fail()
    del kept[1:]
    save("wrapped", at_failure=at_failure)


def native_frames():
    start(stacks="all")
    kept = raw(30 * MIB)
    save("native_frames", bytes=kept.numel())


def backward():
    start()
    weight = torch.empty(4 * MIB, device="cuda", requires_grad=True)
    with torch.autograd.detect_anomaly(check_nan=False):
        loss = (weight * weight).sum()  # forward
        loss.backward()
    save("backward")


def annotated():
    start(**({"global_record_annotations": True} if "global_record_annotations" in OPTIONS else {}))
    with torch.profiler.record_function("load batch"):
        kept = raw(30 * MIB)
    save("annotated", bytes=kept.numel())


def private_pool():
    start()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kept = [raw(3 * MIB), raw(5 * MIB)]
    save("private_pool", pool=graph.pool(), blocks=len(kept))


def optional_features():
    if "skip_actions" in OPTIONS:
        for action in ("free_requested", "free_completed", "alloc"):
            start(skip_actions=[action])
            kept = churn(100)
            save(f"without_{action}", blocks=len(kept))
            del kept
    if "record_pinned_host_memory" in OPTIONS:
        start(record_pinned_host_memory=True)
        kept = [torch.empty(size, dtype=torch.uint8, pin_memory=True) for size in (3_000_000, 5000, 70 * MIB)]
        kept.pop()
        save("pinned", host=dict(memory.host_memory_stats()))


def settings():
    for name, text in [
        ("rounded", "roundup_power2_divisions:4,max_split_size_mb:24"),
        ("expandable", "expandable_segments:True"),
    ]:
        memory._set_allocator_settings(text)
        start()
        kept = churn(400)
        save(name, blocks=len(kept))
        del kept


torch.cuda.init()
for scenario in (two_devices, wrapped, native_frames, annotated, backward, optional_features, private_pool, settings):
    scenario()
