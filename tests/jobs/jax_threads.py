"""Four threads call jitted functions; then a request fails. Prints the allocator's statistics."""

import json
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
try:
    outer(np.ones(16000, "float32")).block_until_ready()  # too large
finally:
    print(json.dumps([device.memory_stats() for device in jax.devices()]))
