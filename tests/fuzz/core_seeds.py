"""Writes small ELF cores: as seeds into a folder, and for the tests."""

import struct
import sys
from pathlib import Path

MIB = 1 << 20
NONE = (1 << 64) - 1
HEAP = 0x5500000000
MESSAGE = (
    b"CUDA out of memory. Tried to allocate 96.00 GiB. GPU 1 has a total capacity of 79.18 GiB of which 78.66 GiB is "
    b"free. Including non-PyTorch memory, this process has 520.00 MiB memory in use. Of the allocated memory 0 bytes "
    b"is allocated by PyTorch, and 0 bytes is reserved by PyTorch but unallocated."
)


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def note(kind, body):
    return struct.pack("<III8s", 5, len(body), kind, b"CORE") + body + bytes(-len(body) % 4)


def headers(sizes, signal=6, extended=False):
    """All that comes before the memory. `sizes` has the bytes at each address."""
    notes = note(1, struct.pack("<12xH2x", signal)) + note(3, struct.pack("<24xII8x16s", 4242, 1, b"python"))
    count = len(sizes) + 1
    offset = 64 + 56 * count
    table = []
    for kind, address, size in [(4, 0, len(notes)), *((1, address, size) for address, size in sizes.items())]:
        table.append(struct.pack("<II6Q", kind, 6, offset, address, 0, size, size, 1))
        offset += size
    fields = struct.pack("<HHI8xQ12xHHH6x", 4, 62, 1, 64, 64, 56, 0xFFFF if extended else count)
    return b"\x7fELF\2\1\1" + bytes(9) + fields + b"".join(table) + notes


def core(memory, **options):
    return headers({address: len(data) for address, data in memory.items()}, **options) + b"".join(memory.values())


def bfc_allocator(at, chunks, name=b"GPU_0_bfc"):
    """One region, laid out as in TensorFlow 1.14. `chunks` are (size, requested), with 0 requested for a hole."""
    start, total = 0x7F0000000000, sum(size for size, _ in chunks)
    used = [size for size, requested in chunks if requested]
    text, regions, handles, records = (at + offset for offset in (1024, 1056, 1088, 1096))
    end = records + 64 * len(chunks)
    data = words(at, 1, total, 0) + b"".join(words(256 << number, 0, 0) for number in range(21))
    data += words(2 * total, total, 0, at) + words(text, len(name), 0, 0)
    data += words(regions, regions + 32, regions + 32, records, end, end, NONE)
    data += words(len(chunks) + 1, len(used), sum(used), sum(used), max(used), total)
    data = data.ljust(1024, b"\0") + name.ljust(32, b"\0") + words(start, total, start + total, handles, 0)
    rows = []
    for number, (size, requested) in enumerate(chunks):
        rows.append(words(size, requested, number + 1 if requested else NONE, start, 0, number + 1, 0, 0))
        start += size
    return data + b"".join(rows)


def recording(at):
    """The recorder's image, with a process and a heap, and its journal, with one allocation."""

    def field(number, body):
        return bytes([number << 3 | 2, len(body)]) + body

    chunk = field(2, field(3, b"\x10\x07")) + field(2, field(5, b"\x08\x01"))
    frame = b"\x28\xb5\x2f\xfd\x20" + bytes([len(chunk)]) + (len(chunk) << 3 | 1).to_bytes(3, "little") + chunk
    trace = field(1, b"whyoom") + b"\x10\x01" + field(3, frame)
    image = b"whyoomi1" + words(at, 1, 0, len(trace), 0, 0, 0) + trace
    journal = b"whyoomj1" + words(1, 2, 0, NONE, 0, 0, 0, 1).ljust(120, b"\0")
    journal += words(1) + struct.pack("<BxH20x4Q", 1, 1, 5, 1 << 40, MIB, MIB) + bytes(64)
    return {at: image, at + 4096: journal}


if __name__ == "__main__":
    heap = bfc_allocator(HEAP, [(MIB, MIB - 8), (2 * MIB, 0), (256, 4)])
    seeds = [
        core({HEAP: b"\0" + MESSAGE + b"\0"}),
        core({HEAP: heap}, extended=True),
        core({HEAP: heap, 2 * HEAP: b"OOM when allocating tensor with shape[8,1024] and type float on GPU:0\0"}),
        core(recording(HEAP)),
    ]
    for number, seed in enumerate(seeds):
        Path(sys.argv[1], f"seed{number}").write_bytes(seed)
