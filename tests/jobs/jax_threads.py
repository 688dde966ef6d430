"""Four threads call jitted functions; then a request fails. Prints its size and the allocator's statistics."""

import json
import math
import random
import threading

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def double(values):
    return jnp.concatenate([values, values])


@jax.jit
def outer(values):
    return values[:, None] * values


def churn(seed):
    choices, kept = random.Random(seed), []
    for _ in range(200):
        values = jax.device_put(np.ones(1 << choices.choice((8, 14, 18)), "float32"), choices.choice(jax.devices()))
        kept = [*kept[-3:], double(values).block_until_ready()]


threads = [threading.Thread(target=churn, args=(seed,)) for seed in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
kept = outer(np.ones(8192, "float32")).block_until_ready()  # kept
# The result is a fifth over the pool's limit, on any card. BFC does not round the argument's size.
side = math.isqrt(jax.devices()[0].memory_stats()["bytes_limit"] * 3 // 10) // 64 * 64
try:
    outer(np.ones(side, "float32")).block_until_ready()  # too large
finally:
    statistics = [device.memory_stats() for device in jax.devices()]
    print(json.dumps({"argument": side * 4, "result": side * side * 4, "statistics": statistics}))
