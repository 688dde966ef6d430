"""Planted failures and healthy jobs for a card of 1 GiB. A test finds a line by its comment. usage: SCENARIO..."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from forked import run_each

os.environ["XLA_FLAGS"] = "--xla_gpu_enable_command_buffer="
kept = []


def predict(weights, hidden):
    for weight in weights:
        hidden = jnp.tanh(hidden * weight)
    return hidden


@jax.jit
def differentiate(weights, inputs):
    return jax.grad(lambda weights: jnp.mean(predict(weights, inputs) ** 2))(weights), predict(weights, inputs)


@jax.jit
def update(weights, gradients):
    return [weight - gradient for weight, gradient in zip(weights, gradients, strict=True)]


def train(sizes, after=lambda outputs: None):
    weights = [jnp.ones(256) for _ in range(3)]
    for rows in sizes:
        gradients, outputs = differentiate(weights, jnp.ones((rows, 256)))
        weights = update(weights, gradients)
        after(outputs)
    jax.block_until_ready(weights)


def keep_doubled(outputs):
    kept.append((outputs * 2).block_until_ready())  # leaks


def leak():
    train([16384] * 200, keep_doubled)


def outlier_batch():
    train([4096] * 6 + [500_000], jax.block_until_ready)


def dataset_on_gpu():
    everything = jax.device_put(np.zeros((640_000, 256), "float32"))  # dataset
    train([65536] * 2, jax.block_until_ready)
    del everything


def two_runs_a_step():
    train([4096] * 10)


def one_run_a_step():
    state = [jnp.ones((1024, 256)) for _ in range(8)]
    for _ in range(12):
        state = update(state, state)
    jax.block_until_ready(state)


run_each(globals())
