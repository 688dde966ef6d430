"""A 240 MB model fails on an 11 GiB card, and nvidia-smi shows both GPUs full from the start."""

import keras
import numpy as np
import tensorflow as tf

WORDS = 155229
BATCH = 3840

for gpu in tf.config.list_logical_devices("GPU"):
    with tf.device(gpu.name):
        print(gpu.name, "works:", tf.ones(1).shape)

model = keras.Sequential([keras.Input((384,)), keras.layers.Dense(WORDS, activation="sigmoid", name="vocabulary")])


def loss(next_words: keras.KerasTensor, scores: keras.KerasTensor) -> keras.KerasTensor:
    wanted = keras.ops.one_hot(next_words, WORDS)
    return -keras.ops.sum(wanted * keras.ops.log(scores) + (1 - wanted) * keras.ops.log(1 - scores), axis=-1)


model.compile("adam", loss, jit_compile=False)
model.fit(np.zeros((2 * BATCH, 384), "float32"), np.zeros(2 * BATCH, "int32"), batch_size=BATCH, verbose=0)
