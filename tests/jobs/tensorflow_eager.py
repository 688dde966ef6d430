"""Splits the second GPU in two, and has a waiting request served by another thread's free. Prints the statistics."""

import json
import threading

import tensorflow as tf

MIB = 1 << 20
second = tf.config.list_physical_devices("GPU")[1]
tf.config.set_visible_devices(second, "GPU")
tf.config.set_logical_device_configuration(second, [tf.config.LogicalDeviceConfiguration(300)] * 2)

with tf.device("/GPU:0"):
    small = tf.ones((2, 70000, 3, 4), tf.float16)  # a long shape
with tf.device("/GPU:1"):
    held = [tf.ones((50, MIB))]
    threading.Timer(0.3, held.clear).start()
    rescued = tf.ones((60, MIB))  # waits for the free
print(json.dumps([tf.config.experimental.get_memory_info(f"GPU:{gpu}") for gpu in (0, 1)]))
