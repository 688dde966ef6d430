"""Planted failures and healthy jobs for a card of 1 GiB. A test finds a line by its comment. usage: SCENARIO..."""

import numpy as np
import tensorflow as tf
from forked import run_each

kept = []


def build(width=256, layers=3):
    layers = [tf.keras.layers.Dense(width, activation="tanh") for _ in range(layers)]
    return tf.keras.Sequential([tf.keras.Input((width,)), *layers])


def train(sizes, model, compiled=True, after=lambda outputs: None, split=False):
    optimizer = tf.keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    wrap = (lambda function: tf.function(function, reduce_retracing=True)) if compiled else lambda function: function

    def differentiate(inputs):
        with tf.GradientTape() as tape:
            outputs = model(inputs)
            loss = tf.reduce_mean(outputs * outputs)
        return outputs, tape.gradient(loss, model.trainable_variables)

    def update(gradients):
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))

    def whole(inputs):
        outputs, gradients = differentiate(inputs)
        update(gradients)
        return outputs

    first, second, both = wrap(differentiate), wrap(update), wrap(whole)
    for rows in sizes:
        inputs = tf.ones((rows, model.input_shape[1]))
        if split:
            outputs, gradients = first(inputs)
            second(gradients)
        else:
            outputs = both(inputs)
        after(outputs)


def keep_doubled(outputs):
    kept.append(outputs * 2)  # leaks


def leak():
    train([16384] * 200, build(), after=keep_doubled)


def eager_leak():
    train([32768] * 200, build(layers=2), compiled=False, after=keep_doubled)


def activations():
    train([65536], build(layers=20))


def eager_activations():
    train([65536], build(layers=20), compiled=False)


def model_state():
    train([8], build(width=4096, layers=6))


def outlier_batch():
    train([4096, 4000, 4100, 4096, 4096, 4096, 200_000], build(layers=6))


def dataset_on_gpu():
    everything = tf.identity(tf.constant(np.zeros((700_000, 256), "float32")))  # dataset
    train([65536], build())
    del everything


def two_runs_a_step():
    train([4096] * 10, build(), split=True)


def eager_training():
    train([4096] * 8, build(), compiled=False)


def keras_fit():
    model = build()
    model.compile("adam", "mse", jit_compile=False)
    rows = np.zeros((6 * 512, 256), "float32")
    model.fit(rows, rows, batch_size=512, epochs=3, validation_data=(rows[:1024], rows[:1024]), verbose=0)


run_each(globals())
