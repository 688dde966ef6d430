"""Makes a driver call that only CUPTI can see, and then runs PyTorch's profiler, which needs CUPTI for itself."""

import ctypes
import json

import driver
import torch
from driver import MIB

# The C library's own dlsym, which no wrapper stands before.
dlvsym = ctypes.CDLL(None).dlvsym
dlvsym.restype = ctypes.c_void_p
address = dlvsym(None, b"dlsym", b"GLIBC_2.34") or dlvsym(None, b"dlsym", b"GLIBC_2.2.5")
dlsym = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)(address)
Allocate = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
allocate_unseen = Allocate(dlsym(driver.cuda._handle, b"cuMemAlloc_v2"))

matrix = torch.ones(256, 256, device="cuda")
driver.pause()
block = ctypes.c_uint64()
assert allocate_unseen(ctypes.byref(block), 6 * MIB) == 0  # seen by CUPTI alone
assert allocate_unseen(ctypes.byref(ctypes.c_uint64()), 1 << 50) == 2
kept = [torch.empty(30 * MIB, dtype=torch.uint8, device="cuda") for _ in range(9)]

gpu_events = []
for _ in range(2):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        (matrix + 1).relu()
        torch.cuda.synchronize()
    gpu_events.append(sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events()))
assert allocate_unseen(ctypes.byref(block), 10 * MIB) == 0  # seen by nobody
kept.append(torch.empty(50 * MIB, dtype=torch.uint8, device="cuda"))  # after the profiler
print(json.dumps(gpu_events), flush=True)
