"""A planted failure for each cause, and healthy jobs that resemble them, for two cards of 1 GiB.

A test finds a line by its comment. usage: SCENARIO...
"""

import collections
import contextlib
import copy
import ctypes
import gc
import os
import random
import sys
from pathlib import Path

import torch
import torch._dynamo  # every optimizer imports it, which is slow
from forked import run_each
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

MIB = 1 << 20
WIDTH, VOCABULARY = 128, 2048
kept = []


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, hidden):
        wide = functional.gelu(self.up(self.norm(hidden)))  # widest
        return hidden + self.down(wide)


class Model(nn.Module):
    def __init__(self, width=WIDTH, layers=3, recompute=False):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.head = nn.Linear(width, VOCABULARY)
        self.recompute = recompute

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = checkpoint(block, hidden, use_reentrant=False) if self.recompute else block(hidden)
        return self.head(hidden)  # head


def build(**options):
    with torch.device("cuda"):
        return Model(**options)


def batch(rows, length):
    return torch.zeros(rows, length, dtype=torch.long, device="cuda")  # input


def loss_of(logits, tokens):
    return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())  # loss


def train(shapes, model=None, after=lambda step, logits: None, accumulate=1):
    model = model or build()
    optimizer = torch.optim.AdamW(model.parameters())
    for step, shape in enumerate(shapes, 1):
        tokens = batch(*shape)
        logits = model(tokens)
        loss_of(logits, tokens).backward()
        if step % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
        after(step, logits)


def steady(steps):
    return [(8, 256)] * steps


def block_of(megabytes, **options):
    return torch.empty(megabytes * MIB, dtype=torch.uint8, **{"device": "cuda", **options})


def driver_allocate(megabytes):
    return ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(megabytes * MIB))


def beside(*works):
    """Runs each function in a process that stays until this one ends."""
    ended, alive = os.pipe()
    for work in works:
        ready, done = os.pipe()
        if os.fork() == 0:
            os.close(alive)
            work()
            os.write(done, b".")
            os.read(ended, 1)
            sys.exit()
        os.close(done)
        assert os.read(ready, 1)


def evaluate(model, rows, batches=3):
    for _ in range(batches):
        model(batch(rows, 256)).argmax(-1)


def keep_probabilities(_, logits):
    kept.append(logits.detach().softmax(-1))  # leaks


def generate(model, tokens, extend):
    state = None
    for _ in range(tokens):
        state = extend(state, model(batch(64, 1)))


# Failures, in the order of docs/causes.md.


def survived_refusal():
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        train([(512, 256)])
    train(steady(4))


def configured_limit():
    torch.cuda.set_per_process_memory_fraction(0.2)
    train([(64, 256)])


def other_process():
    beside(lambda: kept.append(block_of(800)))
    train([(32, 256)])


def stray_contexts():
    def rank(number):
        os.environ["RANK"] = str(number)
        kept.append(block_of(20))  # before set_device
        torch.cuda.set_device(1)
        kept.append(block_of(100))

    beside(*(lambda number=number: rank(number) for number in (1, 2, 3, 4)))
    train([(72, 256)])


def starved_library():
    block_of(800)
    sys.exit(driver_allocate(300))


def library_overhead():
    block_of(1)
    assert driver_allocate(750) == 0
    train([(32, 256)])


def huge_tensor():
    points = torch.ones(9000, 16, device="cuda")
    distances = points @ points.T
    (distances * distances.exp()).sum(dim=1, keepdim=True) + distances.neg() * distances.cos()  # pairwise


def activations():
    train([(64, 256)], build(layers=24))


def model_state():
    train([(1, 16)] * 2, build(width=1024, layers=9))


def fragmentation():
    large = [block_of(100) for _ in range(9)]
    for _ in range(9):
        large.pop()
        kept.append(block_of(2))
        large.insert(0, block_of(98))
    large.clear()
    block_of(200)


def leak():
    try:
        train(steady(200), after=keep_probabilities)
    finally:
        Path("finished_steps").write_text(str(len(kept)))


def reference_cycle():
    class Record:
        def __init__(self, tensor):
            self.tensor, self.owner = tensor, self

    def log(step, logits):
        Record(logits.detach().repeat(3, 1, 1))  # cycles
        if step == 40:
            # A process that has grown holds so many objects that the collector seldom runs.
            gc.set_threshold(1_000_000)

    # Each step makes some objects that stay, so that the collector's turn comes at varying points.
    model, counts = build(), random.Random(1)
    for module in model.modules():
        module.register_forward_hook(lambda *_: kept.extend([] for _ in range(counts.choice([0, 0, 0, 60]))))
    train(steady(200), model, log)


def outlier_batch():
    train([*steady(6), (8, 8192)])


def evaluation_spike():
    model = build()
    train(steady(5), model)
    evaluate(model, 512)


def deferred_frees():
    # A pool that is about to refuse waits for its streams first, except while a graph is being captured.
    side = torch.cuda.Stream()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        while True:
            torch.empty(100 * MIB, dtype=torch.uint8, device="cuda").record_stream(side)  # shared


def private_pool():
    for _ in range(3):
        kept.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(kept[-1]):
            block_of(250).add_(1)
    block_of(400)


def workspace():
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":131072:6"
    matrix = torch.ones(8192, 8192, device="cuda")
    matrix[:64] @ matrix  # multiplies


def imbalance():
    # As nn.DataParallel does, which needs NCCL.
    replicas = [Model(layers=1).to(f"cuda:{device}") for device in (0, 1)]
    tokens = batch(128, 256)
    parts = [replicas[device](half.to(device)) for device, half in enumerate(tokens.chunk(2))]
    loss_of(torch.cat([part.to(0) for part in parts]), tokens).backward()


def dataset_on_gpu():
    everything = torch.empty(200_000, 1024).to("cuda")  # dataset
    train([(32, 256)])
    del everything


def pinned_host():
    block_of(1)
    kept.extend([block_of(100, device="cpu", pin_memory=True), block_of(200, device="cpu", pin_memory=True)])


# Other forms of those failures.


def leak_of_graphs():
    model, total = build(), 0
    while True:
        tokens = batch(8, 256)
        total += loss_of(model(tokens), tokens)


def leak_every_third_step():
    lengths = random.Random(1)
    shapes = [(16, lengths.randint(200, 300)) for _ in range(300)]
    train(shapes, after=lambda step, logits: step % 3 or keep_probabilities(step, logits))


def leak_in_inference():
    model = build()
    with torch.no_grad():
        while True:
            kept.append(model(batch(8, 256)))


def leak_by_concatenation():
    def join(_, logits):
        kept[:] = [torch.cat([*kept, logits.detach()])]  # joins

    train(steady(200), after=join)


def leak_after_clearing():
    def keep(step, logits):
        kept.clear() if step in (10, 20) else keep_probabilities(step, logits)

    train(steady(200), after=keep)


def leak_so_far():
    train(steady(12), after=keep_probabilities)


def growing_cache():
    with torch.no_grad():
        generate(
            build(), 10**6, lambda cache, new: torch.cat([cache, new.repeat(1, 16, 1)], 1) if cache is not None else new
        )


def checkpoint_spike():
    def save_best(step, _):
        if step == 4:
            kept.extend(copy.deepcopy(model.state_dict()) for _ in range(3))  # copies

    model = build(width=1024, layers=4)
    train([(1, 16)] * 5, model, save_best)


def activations_of_plain_layers():
    weights = [torch.ones(512, 512, device="cuda", requires_grad=True) for _ in range(40)]
    hidden = torch.ones(16384, 512, device="cuda")
    for weight in weights:
        product = hidden @ weight
        hidden = product.sin()


def activations_after_warm_up():
    model = build(layers=24)
    train([(1, 16)] * 3, model)
    train([(64, 256)], model)


def activations_in_backward():
    train([(44, 256)] * 2, build(layers=12))


def model_too_large_to_build():
    build(width=2048, layers=12)


def model_state_after_accumulation():
    train([(1, 16)] * 8, build(width=1024, layers=9), accumulate=4)


# Healthy jobs.


def plain_training():
    train(steady(12))


def gradient_accumulation():
    train(steady(24), accumulate=8)


def checkpointing():
    train(steady(12), build(layers=6, recompute=True))


def varying_lengths():
    lengths = random.Random(2)
    train([(8, lengths.randint(16, 900)) for _ in range(40)])


def rising_lengths():
    train([(8, 32 * step) for step in range(1, 25)])


def cache_by_concatenation():
    with torch.no_grad():
        generate(build(), 60, lambda old, new: new if old is None else torch.cat([old, new], 1))


def cache_by_appending():
    model = build()
    with torch.no_grad():
        for tokens in (30, 20, 40):
            generate(model, tokens, lambda old, new: [*(old or []), new])


def warm_up():
    train(steady(30), after=lambda step, logits: step > 8 or keep_probabilities(step, logits))


def evaluation_passes():
    model = build()
    train(steady(20), model, lambda step, _: step % 5 or evaluate(model, 24))


def bounded_history():
    recent = collections.deque(maxlen=8)
    train(steady(30), after=lambda _, logits: recent.append(logits.detach()))


def cleared_every_epoch():
    train(steady(38), after=lambda step, logits: keep_probabilities(step, logits) if step % 10 else kept.clear())


def logged_losses():
    train(steady(30), after=lambda _, logits: kept.append(logits.detach().mean()))


def loaded_in_a_loop():
    for _ in range(20):
        values = torch.ones(1024, 1024, device="cuda")
        kept.append(values * 0.02)
    train(steady(1))


def recurrent():
    cell, readout = nn.RNNCell(256, 256).cuda(), nn.Linear(256, 1).cuda()
    for _ in range(6):
        hidden = torch.zeros(1024, 256, device="cuda")
        for _ in range(40):
            hidden = cell(torch.ones(1024, 256, device="cuda"), hidden)
        readout(hidden).sum().backward()


def two_networks():
    maker, judge = nn.Linear(512, 512).cuda(), nn.Linear(512, 1).cuda()
    optimizers = [torch.optim.Adam(network.parameters()) for network in (maker, judge)]
    for _ in range(12):
        made = maker(torch.ones(2048, 512, device="cuda"))
        judge(made.detach()).mean().backward()
        optimizers[1].step()
        judge(made).mean().backward()
        optimizers[0].step()


run_each(globals())
