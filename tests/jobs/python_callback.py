"""Allocates from Python that libc has called back."""

import ctypes

cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)


def inner():
    return cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(8))


@ctypes.CFUNCTYPE(ctypes.c_int)
def compare():
    return inner()


def outer():
    ctypes.CDLL("libc.so.6").qsort((ctypes.c_int * 2)(), 2, 4, compare)


outer()
