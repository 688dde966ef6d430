"""Planted failures and features, sized to the card. A test finds a line by its comment. usage: SCENARIO"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

MIB = 1 << 20
CARD = torch.cuda.get_device_properties(0).total_memory
kept = []


def share(percent):
    return CARD * percent // 100 // (2 * MIB) * (2 * MIB)


def bytes_tensor(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def driver_allocate(size):
    pointer = ctypes.c_void_p()
    return ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size))  # raw


def capacity():
    while True:
        kept.append(torch.empty(share(7) // 2048, 1024, dtype=torch.bfloat16, device="cuda"))  # fills


def fragmentation():
    large = []
    while torch.cuda.mem_get_info()[0] > share(11):
        large.append(bytes_tensor(share(10)))
    for _ in range(len(large)):
        large.pop()
        kept.append(torch.empty(2 * MIB, dtype=torch.uint8, device="cuda"))  # pins
        large.insert(0, bytes_tensor(share(10) - 2 * MIB))
    large.clear()
    bytes_tensor(share(20))


def other_process():
    code = f"import torch; x = torch.empty({share(70)}, dtype=torch.uint8, device='cuda'); print(flush=True); input()"
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    kept.append(subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes))
    kept[0].stdout.readline()
    capacity()


def configured_limit():
    torch.cuda.set_per_process_memory_fraction(0.25)
    capacity()


def oversized_request():
    torch.empty(CARD, 3, device="cuda")  # too large


def absurd_request():
    bytes_tensor(1 << 61)


def outside_allocator():
    bytes_tensor(1)
    assert driver_allocate(share(60)) == 0
    capacity()


def starved_library():
    bytes_tensor(share(80))
    sys.exit(driver_allocate(share(30)))


def starved_launch():
    ptx = b""".version 7.0
        .target sm_75
        .address_size 64
        .visible .entry deep(.param .u64 index) {
            .local .align 16 .b8 __local_depot0[262144];
            .reg .u64 %a, %b, %c;
            ld.param.u64 %a, [index];
            mov.u64 %b, __local_depot0;
            add.u64 %c, %b, %a;
            st.local.u64 [%c], %a;
            ld.local.u64 %c, [%b];
            st.global.u64 [%a], %c;
            ret;
        }"""
    cuda, module, kernel, index = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
    bytes_tensor(share(90))
    assert cuda.cuModuleLoadData(ctypes.byref(module), ptx) == 0
    assert cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"deep") == 0
    arguments, null = (ctypes.c_void_p * 1)(ctypes.addressof(index)), ctypes.c_void_p()
    sys.exit(cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, null, arguments, null))


def pinned_host():
    while True:
        kept.append(torch.empty(3_000_000, dtype=torch.uint8, pin_memory=True))  # locks


def recovered_then_killed():
    try:
        capacity()
    except torch.cuda.OutOfMemoryError:
        kept.clear()
    torch.cuda.empty_cache()
    nn.Linear(64, 64).cuda()(torch.ones(8, 64, device="cuda")).sum().backward()
    os.kill(os.getpid(), signal.SIGKILL)


def work_after_failure():
    def keep_going():
        for _ in range(500):
            bytes_tensor(512)

    bytes_tensor(512)
    try:
        capacity()
    finally:
        keep_going()
        threading.Thread(target=keep_going).start()


def backward():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(_, value):
            return value * 2

        @staticmethod
        def backward(_, gradient):
            kept.append(torch.empty(777, device="cuda"))  # custom backward
            return gradient * 2

    def on_thread(weight):
        (weight * weight).sum().backward()  # thread's backward

    first, second, third, fourth = (torch.ones(size, 64, device="cuda", requires_grad=True) for size in (1, 2, 3, 4))
    kept.extend([first, second, third, fourth])
    thread = threading.Thread(target=on_thread, args=(second,))
    thread.start()
    first.exp().sum().backward()  # main backward
    thread.join()
    Doubled.apply(third).sum().backward()  # calls custom
    checkpoint(torch.sin, fourth, use_reentrant=True).sum().backward()  # nested backward
    # PyTorch aborts, with or without whyoom, if Python exits before the engine's thread has dropped the last pass.
    time.sleep(1)


def settings():
    torch.cuda.memory._set_allocator_settings("max_split_size_mb:64")
    kept.append(torch.empty(3_000_000, dtype=torch.uint8, pin_memory=True))  # pinned
    torch.empty(1000, pin_memory=True)
    kept.append(torch.ones(5, 7, dtype=torch.float64, device="cuda").t().clone())  # strided


def profiler():
    matrix = torch.ones(256, 256, device="cuda")
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    torch.cuda.memory._record_memory_history(max_entries=1000)
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        kept.append((matrix + 1).relu())
        torch.cuda.synchronize()
    kept.append(torch.empty(50 * MIB, dtype=torch.uint8, device="cuda"))  # after the profiler
    events = profile.events()
    print(
        json.dumps(
            {
                "gpu_events": sum(event.device_type == torch.autograd.DeviceType.CUDA for event in events),
                "ops": sorted(event.name for event in events if event.name.startswith("aten::")),
                "memory_events": sum(event.name == "[memory]" for event in events),
                "history": [entry["action"] for entry in torch.cuda.memory._snapshot()["device_traces"][0]],
            }
        )
    )


def data_loader():
    kept.append(bytes_tensor(MIB))
    batches = torch.utils.data.DataLoader(torch.arange(64), batch_size=8, num_workers=2, pin_memory=True)
    print(sum(int(batch.sum()) for batch in batches))


def cudnn():
    kept.append(nn.Conv2d(16, 32, 3).cuda()(torch.ones(8, 16, 64, 64, device="cuda")))


def nccl():
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    torch.distributed.all_reduce(torch.ones(1024, device="cuda"))
    torch.cuda.synchronize()


def compiled():
    function = torch.compile(lambda value: (value.sin() + 1).relu())
    kept.append(function(torch.ones(1000, 1000, device="cuda")))  # compiled


globals()[sys.argv[1]]()
