"""On a 2 GB Jetson, 2,304 bytes of pinned memory are refused, though the session asks for memory growth.

usage: story4_jetson.py [fixed]
"""

import sys

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
growth = tf.ConfigProto(gpu_options=tf.GPUOptions(allow_growth=True))
server = tf.train.Server.create_local_server(config=growth if "fixed" in sys.argv else None)

weights = tf.Variable(np.ones((3, 3, 1, 64), "float32"), name="weights")
with tf.Session(server.target, config=growth) as session:
    restored = session.run(weights.is_initialized())
    dataset = np.ones((400, 512, 512), "float32")
    if not restored:
        session.run(weights.initializer)
    print(session.run(weights).shape)
