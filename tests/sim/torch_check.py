"""Checks that a real PyTorch wheel runs on the simulator, one feature at a time.

usage: scripts/sim --gpus 2 --pinned 256M --lazy-events PYTHON tests/sim/torch_check.py [CHECK...]
Set PYTORCH_CUDA_ALLOC_CONF to check another allocator.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

MIB = 1 << 20
NATIVE_ALLOCATOR = "cudaMallocAsync" not in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")


def block(mib: int, device: str = "cuda") -> torch.Tensor:
    return torch.empty(mib * MIB, dtype=torch.uint8, device=device)


def error_of(function: Callable[[], object]) -> RuntimeError:
    try:
        function()
    except RuntimeError as error:
        return error
    raise AssertionError("it did not fail")


def check_training() -> None:
    for fused in (False, True):
        layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
        model = torch.nn.Sequential(torch.nn.Embedding(100, 64), layer, torch.nn.Linear(64, 100)).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        tokens = torch.randint(100, (8, 16), device="cuda")
        for _ in range(2):
            with torch.autocast("cuda", enabled=fused):
                loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
        assert loss.item() == 0
        assert all(optimizer.state[parameter]["exp_avg"].is_cuda for parameter in model.parameters())


def check_convolution() -> None:
    with torch.backends.cudnn.flags(enabled=False):
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8)).cuda()
        model(torch.randn(2, 3, 16, 16, device="cuda")).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def check_out_of_memory() -> None:
    kept: list[torch.Tensor] = []
    error = error_of(lambda: kept.extend(block(100) for _ in range(100)))
    assert isinstance(error, torch.cuda.OutOfMemoryError), error
    assert 7 <= len(kept) <= 9
    kept.clear()


def check_two_gpus() -> None:
    moved = block(64).to("cuda:1")
    assert torch.cuda.memory_allocated(1) == moved.numel()
    free, total = torch.cuda.mem_get_info(1)
    assert total - free > moved.numel()


def check_threads() -> None:
    def work(size: int) -> int:
        return sum((torch.ones(size, size, device="cuda") @ torch.ones(size, device="cuda")).numel() for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, [100, 200, 300, 400])) == 50_000


def check_delayed_free() -> None:
    tensor = block(32)
    address = tensor.data_ptr()
    tensor.record_stream(torch.cuda.Stream())
    del tensor
    other = block(32)
    if NATIVE_ALLOCATOR:
        assert other.data_ptr() != address
        assert torch.cuda.memory_stats()["active_bytes.all.current"] == torch.cuda.memory_allocated() + 32 * MIB
        torch.cuda.synchronize()
        assert block(32).data_ptr() == address


def check_pinned() -> None:
    pinned = torch.arange(1000).pin_memory()
    assert pinned.is_pinned() and pinned.sum() == 499_500
    assert pinned.cuda(non_blocking=True).is_cuda
    assert "out of memory" in str(error_of(lambda: torch.empty(512 * MIB, dtype=torch.uint8, pin_memory=True)))
    loader = torch.utils.data.DataLoader(range(8), batch_size=4, num_workers=1, pin_memory=True)
    assert [batch.is_pinned() for batch in loader] == [True, True]


def check_graphs() -> None:
    model = torch.nn.Linear(256, 256).cuda()
    inputs = torch.ones(256, 256, device="cuda")
    model(inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = model(inputs).relu()
    graph.replay()
    assert outputs.shape == inputs.shape
    if NATIVE_ALLOCATOR:
        assert any(segment["segment_pool_id"] == graph.pool() for segment in torch.cuda.memory_snapshot())


def check_history() -> None:
    if not NATIVE_ALLOCATOR:
        return
    torch.cuda.memory._record_memory_history(stacks="python")
    block(24)
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    torch.cuda.memory._record_memory_history(None)
    assert any(event["action"] == "alloc" and event["size"] == 24 * MIB for event in events)


def check_profiler() -> None:
    tensor = torch.ones(8, device="cuda")
    with torch.profiler.profile() as profile:
        tensor.add_(1)
    assert any("elementwise" in event.name for event in profile.events() if event.device_type.name == "CUDA")


def check_profiler_without_the_slot() -> None:
    code = """
import ctypes, torch
cupti = ctypes.CDLL("libcupti.so." + torch.version.cuda.split(".")[0])
callback = ctypes.CFUNCTYPE(None)(lambda: None)
assert cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), callback, None) == 0
tensor = torch.ones(8, device="cuda")
with torch.profiler.profile() as profile:
    tensor.add_(1)
print({event.device_type.name for event in profile.events()})
"""
    result = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True, timeout=120)
    assert result.stdout == "{'CPU'}\n", result


def check_other_process() -> None:
    kept = block(600)
    code = "import torch; print(torch.cuda.mem_get_info()[0])"
    free = int(subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, timeout=120).stdout)
    assert free < torch.cuda.mem_get_info()[0] < 1024 * MIB - kept.numel()


if __name__ == "__main__":
    checks = {name.removeprefix("check_"): check for name, check in globals().items() if name.startswith("check_")}
    for name in sys.argv[1:] or checks:
        checks[name]()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        print(name, "ok", flush=True)
