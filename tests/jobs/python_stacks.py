"""Allocates from many kinds of frame, and prints what sys._getframe saw for each size. Runs on Python 3.6 too."""

import asyncio
import contextlib
import ctypes
import itertools
import json
import random
import sys
import threading

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
sizes = itertools.count(1)
seen = {}


def stack():
    frames, frame = [], sys._getframe(1)
    while frame:
        frames.append([frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name])
        frame = frame.f_back
    return frames


def allocate():
    size, pointer = next(sizes), ctypes.c_void_p()
    cuda.cuCtxSetCurrent(context)
    seen[size], result = stack(), cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size))
    assert result == 0


def generator(then):
    yield 1
    yield then()


async def coroutine(then):
    await asyncio.sleep(0)
    then()


def through_coroutine(then):
    running = coroutine(then)
    running.send(None)
    with contextlib.suppress(StopIteration):
        running.send(None)


class Constructed:
    def __init__(self, then):
        then()


class Finalised:
    def __init__(self, then):
        self.then = then

    def __del__(self):
        self.then()


def größe_计算(then):
    return then()


def spread_over_lines(then):
    return max(
        0,
        len(
            [
                then(),
            ]
        ),
    )


def short_lived_code(then):
    # Each of these dies at once, and the next takes its address.
    number = next(sizes)
    scope = {}
    exec(compile("\n" * (number % 300) + "def f(then): then()", f"génère_{number}_🙂.py", "exec"), scope)
    scope.pop("f")(then)


def in_handler(then):
    try:
        raise KeyError
    except KeyError:
        then()


WAYS = [
    lambda then: list(generator(then)),
    lambda then: [then() for _ in range(1)],
    lambda then: sorted([0], key=lambda _: then()),
    lambda then: bool(Finalised(then)),
    through_coroutine,
    Constructed,
    größe_计算,
    spread_over_lines,
    short_lived_code,
    in_handler,
]


def descend(path):
    if path:
        path[0](lambda: descend(path[1:]))
    else:
        allocate()


def work(seed):
    chance = random.Random(seed)
    for _ in range(150):
        path = [chance.choice(WAYS) for _ in range(chance.randrange(8))]
        for _ in range(3):
            descend(path)


threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
for thread in threads:
    thread.start()
work(3)
for thread in threads:
    thread.join()
json.dump(seen, sys.stdout)
