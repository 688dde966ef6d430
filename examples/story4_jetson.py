"""On a 2 GB Jetson, 2,304 bytes of pinned memory are refused, though the session asks for memory growth.

usage: story4_jetson.py [fixed]
"""

import sys

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
growth = tf.ConfigProto(gpu_options=tf.GPUOptions(allow_growth=True))
server = tf.train.Server.create_local_server(config=growth if "fixed" in sys.argv else None)

weights = tf.Variable(tf.zeros((3, 3, 1, 64)), name="weights")
update = weights.assign_add(tf.random.normal(weights.shape))
with tf.Session(server.target, config=growth) as session:
    session.run(weights.initializer)
    dataset = np.ones((400, 512, 512), "float32")
    for _ in dataset[:3]:
        session.run(update)
