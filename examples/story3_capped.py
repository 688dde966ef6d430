"""A model that is known to fit an 11 GiB card fails on one, in a script that caps itself at a third of it.

usage: story3_capped.py [CAP_IN_MIB]
"""

import sys

import keras
import tensorflow as tf

cap = tf.config.LogicalDeviceConfiguration(memory_limit=int(sys.argv[1]) if sys.argv[1:] else 3716)
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("GPU")[0], [cap])

layers = [keras.layers.Conv2D(128, 3, padding="same", activation="relu", name=f"conv{n}") for n in range(5)]
model = keras.Sequential([keras.Input((1024, 40, 1)), *layers, keras.layers.GlobalAveragePooling2D()], name="speech")
optimizer = keras.optimizers.SGD()


@tf.function
def train_step(spectrograms: tf.Tensor) -> None:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(spectrograms))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


for _ in range(3):
    train_step(tf.zeros((32, 1024, 40, 1)))
