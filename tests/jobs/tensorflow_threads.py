"""Four threads run graphs of varying sizes, and go on while a fifth runs out of memory. TensorFlow 1 runs it too."""

import json
import os
import random
import threading
import time

import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
rows = tf.placeholder(tf.int32, ())
failed = threading.Event()


def make_graph(scope, columns):
    with tf.name_scope(scope):
        noise = tf.random_uniform((rows, columns), name="noise")
        return tf.concat([tf.transpose(noise), tf.transpose(noise * noise)], 1, name="joined").op


def left(size):
    session.run(left_graph, {rows: size})


def right(size):
    session.run(right_graph, {rows: size})


def churn(run, seed):
    sizes = random.Random(seed)
    for _ in range(300):
        run(sizes.randint(2, 600))
    while not failed.is_set():
        run(sizes.randint(2, 600))
        time.sleep(0.03)


left_graph, right_graph = make_graph("left", 96), make_graph("right", 160)
huge_graph = make_graph("huge", 70000)
weights = [tf.Variable(tf.random_uniform((size, 3, 5)), name="weights") for size in range(100, 4000, 300)]
config = tf.ConfigProto(inter_op_parallelism_threads=6)
config.graph_options.rewrite_options.disable_meta_optimizer = True
session = tf.Session(config=config)
session.run(tf.global_variables_initializer())
left(2)
right(2)
threads = [threading.Thread(target=churn, args=(run, seed)) for seed, run in enumerate([left, right] * 2)]
for thread in threads:
    thread.start()
try:
    time.sleep(0.2)
    session.run(huge_graph, {rows: 4000})  # too large
finally:
    failed.set()
    for thread in threads:
        thread.join()
    if "TF_CPU_ALLOCATOR_USE_BFC" not in os.environ:
        print(json.dumps(tf.config.experimental.get_memory_info("GPU:0")))
