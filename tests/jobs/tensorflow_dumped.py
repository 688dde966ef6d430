"""Leaves a heap with holes, prints BFC's own figures, fails if told to, and waits for its core to be taken."""

import ctypes
import os
import sys

import tensorflow as tf

ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # PR_SET_PTRACER: gcore is not this process's parent
with tf.device("GPU:0"):
    kept = [tf.fill([1000 + number, 1000], 1.0) for number in range(20)][::2]
    if sys.argv[1:] == ["fail"]:
        try:
            tf.fill([100_000, 100_000], 1.0)
        except tf.errors.ResourceExhaustedError as error:
            kept.append(error)
print(os.getpid(), tf.config.experimental.get_memory_info("GPU:0")["current"], flush=True)
sys.stdin.read()
