"""Allocates on GPU 0, and stays until three processes have a trace."""

import ctypes
import glob
import time

pointer = ctypes.c_void_p()
assert ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(1 << 20)) == 0
while len(glob.glob("traces/*.whyoom")) < 3:
    time.sleep(0.02)
