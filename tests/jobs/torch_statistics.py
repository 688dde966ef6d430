"""Works PyTorch's allocator from four threads on up to two GPUs, and prints its own account of the end."""

import json
import random
import sys
import threading

import torch
from torch import nn

DEVICES = min(torch.cuda.device_count(), 2)
NATIVE = torch.cuda.get_allocator_backend() == "native"
kept = []


def churn(seed):
    chance, device = random.Random(seed), seed % DEVICES
    side, live = torch.cuda.Stream(device), []
    kept.append(live)
    for _ in range(3000):
        size = chance.choice([1, 1000, 70_000, 1_500_000, 5_000_000, 12_000_000]) + chance.randrange(10_000)
        with torch.cuda.stream(side if chance.random() < 0.1 else None):
            live.append(torch.empty(size, dtype=torch.uint8, device=device))
        if chance.random() < 0.1:
            live[-1].record_stream(side)
        if len(live) > 30:
            live.pop(chance.randrange(30))
        if chance.random() < 0.02:
            torch.cuda.synchronize(device)
        if chance.random() < 0.003:
            torch.cuda.empty_cache()


def train():
    model = nn.Sequential(nn.Embedding(1000, 128), nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for length in (16, 100, 37):
        optimizer.zero_grad()
        model(torch.randint(1000, (8, length), device="cuda")).mean().backward()
        optimizer.step()
    kept.append(optimizer)


def capture_graph():
    graph, source = torch.cuda.CUDAGraph(), torch.ones(1 << 20, device="cuda")
    with torch.cuda.graph(graph):
        kept.extend([graph, source * 2 + 1])


def survive_refusal():
    try:
        torch.empty(torch.cuda.get_device_properties(0).total_memory + 1, dtype=torch.uint8, device="cuda")
    except torch.cuda.OutOfMemoryError:
        kept.append(torch.empty(1, device="cuda"))


def leave_a_free_waiting():
    side, block = torch.cuda.Stream(), torch.empty(3_000_001, dtype=torch.uint8, device="cuda")
    block.record_stream(side)


threads = [threading.Thread(target=churn, args=(seed,)) for seed in range(4)]
for thread in threads:
    thread.start()
train()
for thread in threads:
    thread.join()
survive_refusal()
if NATIVE:
    capture_graph()
    leave_a_free_waiting()

json.dump(
    {
        "statistics": [torch.cuda.memory_stats(device) for device in range(DEVICES)],
        "free": [torch.cuda.mem_get_info(device)[0] for device in range(DEVICES)],
        "segments": torch.cuda.memory_snapshot() if NATIVE else [],
    },
    sys.stdout,
)
