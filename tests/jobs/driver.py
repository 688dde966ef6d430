"""The driver through ctypes, for jobs that start in a few milliseconds."""

import ctypes
import select
import sys
import time

MIB = 1 << 20
cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    words = [ctypes.c_uint64(word) if isinstance(word, int) else word for word in arguments]
    return getattr(cuda, name)(*words)


def make(name, *arguments):
    """For a function whose first parameter is its output."""
    output = ctypes.c_uint64()
    if error := call(name, ctypes.byref(output), *arguments):
        raise MemoryError(f"{name} returned {error}")
    return output.value


def start(device=0):
    assert call("cuInit", 0) == 0
    context = make("cuDevicePrimaryCtxRetain", device)
    assert call("cuCtxSetCurrent", context) == 0
    return context


def allocate(size):
    return make("cuMemAlloc_v2", size)


def create(size, location=(1, 0)):
    """A handle of physical memory. `location` is a type and an id."""
    return make("cuMemCreate", size, (ctypes.c_int * 8)(1, 0, *location), 0)


def churn(seconds=0.0, blocks=0):
    """Returns how many it made."""
    deadline, count = time.monotonic() + seconds, 0
    while time.monotonic() < deadline or count < blocks:
        call("cuMemFree_v2", allocate(1 + count * 7919 % 9973))
        count += 1
        if count > blocks:
            time.sleep(0.005)
    return count


def pause():
    print("ready", flush=True)
    wait_for_line()


def wait_for_line():
    select.select([0], [], [])  # whyoom borrows no thread that is inside read
    sys.stdin.readline()


def run_out():
    while True:
        block = ctypes.c_uint64()
        if cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_uint64(64 * MIB)):  # fills
            raise MemoryError
