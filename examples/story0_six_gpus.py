"""A model that trains at batch 256 on one GPU fails at batch 1024 on six.

usage: story0_six_gpus.py [GPUS BATCH]
"""

import sys

import keras
import tensorflow as tf

gpus, batch = map(int, sys.argv[1:] or (6, 1024))
layers = [keras.layers.Conv2D(12, 3, padding="same", activation="relu", name=f"conv{n}") for n in range(4)]
model = keras.Sequential([keras.Input((224, 224, 1)), *layers], name="segmenter")
optimizer = keras.optimizers.SGD()


@tf.function
def train_step(images: tf.Tensor, masks: tf.Tensor) -> None:
    with tf.GradientTape() as tape:
        # As multi_gpu_model did: a slice of the batch for each GPU, and the outputs joined before the loss.
        outputs = []
        for gpu in range(gpus):
            with tf.device(f"/GPU:{gpu}"), tf.name_scope(f"tower{gpu}"):
                outputs.append(model(images[gpu * batch // gpus : (gpu + 1) * batch // gpus]))
        with tf.name_scope("loss"):
            loss = tf.nn.l2_loss(masks - tf.sigmoid(tf.concat(outputs, 0)))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


images = tf.zeros((batch, 224, 224, 1))
masks = tf.zeros((batch, 224, 224, 12))
for _ in range(3):
    train_step(images, masks)
