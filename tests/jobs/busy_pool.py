"""Works a framework's pool from three threads until its input ends. usage: busy_pool.py torch|tensorflow|jax

"pause" holds the threads, once each has done some more work, and prints the framework's totals; "resume" lets them go.
The simulator computes nothing, so each thread also checks a sum on the CPU.
"""

import json
import random
import select
import sys
import threading
import time

import numpy as np


class PyTorch:
    def __init__(self):
        import torch

        self.torch, self.side = torch, torch.cuda.Stream()

    def make(self, size, chance):
        block = self.torch.empty(size, dtype=self.torch.uint8, device="cuda")
        if chance.random() < 0.1:
            block.record_stream(self.side)
        if chance.random() < 0.02:
            self.torch.cuda.synchronize()
        if chance.random() < 0.01:
            self.torch.cuda.empty_cache()
        return block

    def totals(self):
        statistics = self.torch.cuda.memory_stats()
        return {name: statistics[f"{name}_bytes.all.current"] for name in ("requested", "allocated", "reserved")}


class TensorFlow:
    def __init__(self):
        import tensorflow as tf

        self.tf = tf

    def make(self, size, _):
        return self.tf.fill([size // 4 + 1], 1.0)

    def totals(self):
        self.tf.test.experimental.sync_devices()
        return {"allocated": self.tf.config.experimental.get_memory_info("GPU:0")["current"]}


class Jax:
    def __init__(self):
        import jax

        self.jax, self.source = jax, np.zeros(1 << 24, np.uint8)

    def make(self, size, _):
        return self.jax.device_put(self.source[:size]).block_until_ready()

    def totals(self):
        statistics = self.jax.devices()[0].memory_stats()
        return {"allocated": statistics["bytes_in_use"], "reserved": statistics["pool_bytes"]}


class Worker(threading.Thread):
    def __init__(self, seed):
        super().__init__()
        self.chance, self.live, self.steps, self.wrong = random.Random(seed), [], 0, 0
        self.busy = threading.Lock()
        self.matrix = np.random.default_rng(seed).random((24, 24))
        self.answer = self.compute()

    def compute(self):
        return float(np.tanh(self.matrix @ self.matrix).sum())

    def run(self):
        while not ended.is_set():
            going.wait()
            with self.busy:
                size = self.chance.choice([1, 1000, 70_000, 1_500_000, 5_000_000]) + self.chance.randrange(10_000)
                self.live.append(framework.make(size, self.chance))  # churns
                if len(self.live) > 20:
                    self.live.pop(self.chance.randrange(20))
                self.wrong += self.compute() != self.answer
                self.steps += 1
            if self.steps % 10 == 0:
                time.sleep(0.004)  # leaves the machine some room


def pause():
    for worker, steps in [(worker, worker.steps + 5) for worker in workers]:
        while worker.steps < steps and worker.is_alive():
            time.sleep(0.001)
    going.clear()
    for worker in workers:
        worker.busy.acquire()
    # TensorFlow and JAX free some blocks on threads of their own.
    earlier, totals = None, framework.totals()
    while totals != earlier:
        time.sleep(0.002)
        earlier, totals = totals, framework.totals()
    return totals


def resume():
    for worker in workers:
        worker.busy.release()
    going.set()


framework = {"torch": PyTorch, "tensorflow": TensorFlow, "jax": Jax}[sys.argv[1]]()
oldest = framework.make(7_000_000, random.Random(0))
going, ended = threading.Event(), threading.Event()
going.set()
workers = [Worker(seed) for seed in range(3)]
for worker in workers:
    worker.start()
print("ready", flush=True)
actions = {"pause\n": pause, "resume\n": resume, "totals\n": framework.totals}
while select.select([sys.stdin], [], []) and (line := sys.stdin.readline()):
    print(json.dumps(actions[line]()), flush=True)
print(json.dumps({"alive": sum(w.is_alive() for w in workers), "wrong": sum(w.wrong for w in workers)}))
ended.set()
