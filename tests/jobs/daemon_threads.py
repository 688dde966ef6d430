"""Exits while daemon threads allocate without the GIL."""

import ctypes
import select
import sys
import threading
import time

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)


def churn(depth):
    if depth:
        return churn(depth - 1)
    pointer = ctypes.c_void_p()
    cuda.cuCtxSetCurrent(context)
    while True:
        cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(512))
        cuda.cuMemFree_v2(pointer)


if "pause" in sys.argv:
    print("ready", flush=True)
    select.select([sys.stdin], [], [])
for _ in range(4):
    threading.Thread(target=churn, args=(300,), daemon=True).start()
time.sleep(0.2 if "pause" in sys.argv else 0.02)
