"""Holds some GPU memory, prints where, and then ends as told. usage: dumped.py exit|abort|wait [ROUNDS]"""

import ctypes
import os
import resource
import sys

MIB = 1 << 20
cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # PR_SET_PTRACER: gcore is not this process's parent

kept, freed, brief = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_uint64()
cuda.cuMemAlloc_v2(ctypes.byref(kept), ctypes.c_size_t(4 * MIB))  # keeps
for _ in range(int(sys.argv[2]) if sys.argv[2:] else 100):
    cuda.cuMemAlloc_v2(ctypes.byref(brief), ctypes.c_size_t(MIB))
    cuda.cuMemFree_v2(brief)
cuda.cuMemAlloc_v2(ctypes.byref(freed), ctypes.c_size_t(64 * MIB))  # allocates
cuda.cuMemFree_v2(freed)  # frees
print(os.getpid(), kept.value, freed.value, flush=True)
if sys.argv[1] == "wait":
    sys.stdin.read()
elif sys.argv[1] == "abort":
    cuda.cuMemAlloc_v2(ctypes.byref(brief), ctypes.c_size_t(1 << 40))  # fails
    resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)
    os.abort()
