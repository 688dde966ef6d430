"""Training from scratch fails at a batch size at which fine-tuning fits. A smaller batch fits, with warnings.

usage: story1_from_scratch.py [scratch|fine-tune [BATCH]]
"""

import sys

import keras
import tensorflow as tf

from_scratch = "fine-tune" not in sys.argv
batch = int(sys.argv[2]) if len(sys.argv) > 2 else 48
layers = [keras.layers.Conv2D(128, 3, padding="same", activation="relu", name=f"conv{n}") for n in range(14)]
base = keras.Sequential([keras.Input((192, 192, 3)), *layers], name="base")
base.trainable = from_scratch
model = keras.Sequential([base, keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(5, name="logits")], name="net")
optimizer = keras.optimizers.RMSprop()


@tf.function
def train_step(images: tf.Tensor, labels: tf.Tensor) -> None:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, model(images)))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


for _ in range(3):
    train_step(tf.zeros((batch, 192, 192, 3)), tf.zeros((batch, 5)))
