"""Waits to be attached to, in the state that its argument names, and then fills the last GPU."""

import ctypes
import json
import select
import sys
import time

import torch

MIB = 1 << 20
way = sys.argv[1]
torch.cuda.is_available()


def wait_for_attach():
    print("ready", flush=True)
    select.select([sys.stdin], [], [])


if way == "profiler-has-cupti":
    cupti = ctypes.CDLL(f"libcupti.so.{torch.version.cuda.split('.')[0]}")
    callback = ctypes.CFUNCTYPE(None)(lambda: None)
    assert cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), callback, None) == 0
if way == "before-first-use":
    wait_for_attach()
torch.cuda.set_device(torch.cuda.device_count() - 1)
kept = [torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")]
if way == "before-first-use":
    time.sleep(2)  # whyoom notices within a moment
else:
    wait_for_attach()

try:
    while True:
        kept.append(torch.empty(100 * MIB, dtype=torch.uint8, device="cuda"))  # grows
finally:
    free, total = torch.cuda.mem_get_info()
    facts = {
        "allocated": torch.cuda.memory_allocated(),
        "free": free,
        "context": total - free - torch.cuda.memory_reserved(),
        "device": torch.cuda.current_device(),
        "contexts": [device for device in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(device)],
    }
    print(json.dumps(facts))
