"""Requests that do not depend on the allocator's settings. usage: tensorflow|jax NAME [LIMIT_IN_MIB]"""

import ctypes
import random
import sys

MIB = 1 << 20
framework, name, *limit = sys.argv[1:]

if framework == "jax":
    import jax
    import numpy as np

    def raw(size):
        return jax.device_put(np.zeros(size, "uint8")).block_until_ready()

else:
    import tensorflow as tf

    if limit:
        cap = tf.config.LogicalDeviceConfiguration(memory_limit=int(limit[0]))
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("GPU")[0], [cap])

    def raw(size):
        return tf.raw_ops.Empty(shape=[(size + 3) // 4], dtype=tf.float32)


def churn():
    rng = random.Random(1)
    live = []
    for _ in range(600):
        while sum(size for size, _ in live) > 300 * MIB or (live and rng.random() < 0.4):
            live.pop(rng.randrange(len(live)))
        size = int(2 ** rng.uniform(6, 26.5))
        live.append((size, raw(size)))


def capped():
    return [raw(100 * MIB) for _ in range(4)]


def split_regions():
    """With growth, each block is given the whole of a region nearly twice its size."""
    return [raw(size * MIB) for size in (130, 130, 130, 230)]


def holes():
    """No setting of BFC's helps: every other block stays."""
    blocks = [raw(32 * MIB) for _ in range(20)]
    del blocks[::2]
    return raw(340 * MIB)


def idle_regions():
    """With growth, each block leaves an idle region that is too small for the next."""
    for size in (120, 250, 600):
        raw(size * MIB)


def pinned():
    @tf.function
    def fetch():
        with tf.device("GPU:0"):
            values = tf.random.uniform([10 * MIB])
        with tf.device("CPU:0"):
            return tf.sort(values[:: 2 * MIB]) + tf.reduce_sum(values)

    return fetch()


def starved():
    raw(MIB)
    pointer = ctypes.c_void_p()
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    sys.exit(cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(700 * MIB)) != 0)


globals()[name]()
