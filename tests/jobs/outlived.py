"""Jobs that run out of memory without ending in an uncaught error. The first argument picks one."""

import multiprocessing
import os
import sys
import threading

from driver import MIB, allocate, call, run_out, start


def work():
    start()
    run_out()


def worker():
    process = multiprocessing.get_context("spawn").Process(target=work)
    process.start()
    process.join()


def thread():
    dying = threading.Thread(target=work)
    dying.start()
    dying.join()


def handler():
    try:
        work()
    except MemoryError:
        for _ in range(8):
            allocate(512)
        sys.exit(1)


def abort():
    try:
        work()
    except MemoryError:
        os.abort()


def halving():
    start()
    size = 4096 * MIB
    while True:
        try:
            return call("cuMemFree_v2", allocate(size))
        except MemoryError:
            size //= 2


if __name__ == "__main__":
    globals()[sys.argv[1]]()
