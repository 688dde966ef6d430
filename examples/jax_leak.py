"""JAX keeps a jitted function's results from every step."""

import jax
import jax.numpy as jnp


@jax.jit
def predict(scale: jax.Array, batch: jax.Array) -> jax.Array:
    return jax.nn.softmax(batch * scale)


scale = jnp.ones(8192)
batch = jnp.ones((4096, 8192))
history = []
for _ in range(1000):
    history.append(predict(scale, batch).block_until_ready())
