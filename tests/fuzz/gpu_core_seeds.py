"""Writes small GPU cores in the format of NVIDIA's cudacoredump.h: as seeds into a folder, and for the tests."""

import struct
import sys
from pathlib import Path

STRINGS, SYMBOLS, BITS = 3, 2, 1
REGISTERS, IMAGE, BACKTRACE, DEVICES, CONTEXTS, SMS, GRIDS, BLOCKS, WARPS, LANES, MODULES = (
    0x80000000 + n for n in (5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16)
)
PARAMETERS, UNIFORM_REGISTERS, METADATA = (0x80000000 + n for n in (18, 19, 22))
ENTRY = 0x7F0000100000
OTHER_ENTRY = ENTRY + 0x1000
ILLEGAL_ADDRESS = 14


class Elf:
    def __init__(self, kind):
        self.kind, self.body, self.names, self.headers = kind, bytearray(64), bytearray(1), [bytes(64)]

    def add(self, kind, data, link=0, info=0, row_bytes=0, name=""):
        self.body += bytes(-len(self.body) % 8)
        named = len(self.names) if name else 0
        self.names += name.encode() + b"\0" if name else b""
        self.headers.append(
            struct.pack("<IIQQQQIIQQ", named, kind, 0, 0, len(self.body), len(data), link, info, 1, row_bytes)
        )
        self.body += data
        return len(self.headers) - 1

    def table(self, kind, rows, link=0, info=0, padding=0):
        rows = [row + bytes(padding) for row in rows]
        return self.add(kind, b"".join(rows), link, info, len(rows[0]) if rows else 8)

    def finish(self):
        names = self.add(STRINGS, bytes(self.names))
        count = len(self.headers)
        if count >= 0xFF00:
            self.headers[0] = struct.pack("<32xQI20x", count, names)
            count, names = 0, 0xFFFF
        self.body += bytes(-len(self.body) % 8)
        fields = (self.kind, 190, 1, len(self.body), 64, 64, count, names)
        self.body[:64] = b"\x7fELF\2\1\1\x33\7" + bytes(7) + struct.pack("<HHI16xQ4xH4xHHH", *fields)
        return bytes(self.body) + b"".join(self.headers)


def line_table():
    """DWARF 2: from ENTRY, 0x40 bytes each of lines 10, 11 and 12."""
    header = bytes([1, 1, 251, 14, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1]) + b"/src\0\0blur.cu\0\1\0\0\0"
    program = b"\0\x09\2" + struct.pack("<Q", ENTRY) + b"\3\x09\1" + b"\2\x40\3\1\1" * 2 + b"\2\x40\0\1\1"
    unit = struct.pack("<HI", 2, len(header)) + header + program
    return struct.pack("<I", len(unit)) + unit


def cubin(lines=True):
    elf, names, symbols = Elf(2), b"\0", [bytes(24)]
    for name, start, size in [
        (b"_Z4blurIfEvPT_", ENTRY, 0xC0),
        (b"$_Z4blurIfEvPT_$_Z5clampf", ENTRY + 0x80, 0x40),
        (b"_Z4idlev", OTHER_ENTRY, 0x40),
    ]:
        symbols.append(struct.pack("<IBBHQQ", len(names), 0x12, 0, 1, start, size))
        names += name + b"\0"
    elf.table(SYMBOLS, symbols, link=elf.add(STRINGS, names, name=".strtab"))
    if lines:
        elf.add(BITS, line_table(), name=".debug_line")
    return elf.finish()


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def gpu_core(
    *,
    exception=ILLEGAL_ADDRESS,
    pc=ENTRY + 0x50,
    entry=ENTRY,
    exact=True,
    warp_ended=False,
    callers=(),
    parameters=(0x7F6000000000,),
    registers=(),
    seconds=0,
    image=None,
    padding=0,
    more_sections=0,
):
    """Two grids run on GPU 3. Lane 1 of the second one's warp has the exception."""
    elf = Elf(4)
    elf.add(STRINGS, b"\0Test GPU\0", name=".strtab")
    for _ in range(more_sections):
        elf.add(0x80000011, b"")

    def table(kind, rows, link=0, info=0):
        return elf.table(kind, rows, link, info, padding)

    devices = table(DEVICES, [struct.pack("<3QI52x", 1, 0, 0, 3)])
    modules = table(MODULES, [words(1)], table(CONTEXTS, [words(1, 0, 0, 0, 0)], devices))
    elf.add(IMAGE, image or cubin(), modules)
    shape = (8, 2, 1, 64, 1, 1)
    rows = [struct.pack("<7Q16x6I8x", n, 1, 1, start, 1, 0, 0, *shape) for n, start in [(6, OTHER_ENTRY), (7, entry)]]
    grids = table(GRIDS, rows, devices)
    elf.add(PARAMETERS, words(0x7F1111111100), grids, 0)
    elf.add(PARAMETERS, words(*parameters), grids, 1)
    sms = table(SMS, [bytes(24), struct.pack("<I4xIIQ", 1, exception, exact, pc)], devices)
    for sm, code in enumerate([0] if warp_ended else [0, exception]):
        blocks = table(BLOCKS, [struct.pack("<Q3I4x", 6 + sm, 5, sm, 0)], sms, sm)
        warps = table(WARPS, [struct.pack("<Q5I4x", pc, 0, 3, 3, 0, exact and code != 0)], blocks)
        elf.add(UNIFORM_REGISTERS, words(0), warps)
        rows = [struct.pack("<QQ5I12x", pc + 0x10, 0, lane, 32 + lane, 0, 0, code * lane) for lane in (0, 1)]
        lanes = table(LANES, rows, warps)
        elf.add(REGISTERS, words(0x7F2222222200), lanes, 0)
        elf.add(REGISTERS, words(7, *registers), lanes, 1)
        table(BACKTRACE, [struct.pack("<QQI4x", 0, address, n) for n, address in enumerate(callers)], lanes, 1)
    table(METADATA, [struct.pack("<Q6I", 0, 580, 0, 13, 0, 0, seconds)])
    return elf.finish()


if __name__ == "__main__":
    seeds = [
        gpu_core(),
        gpu_core(warp_ended=True),
        gpu_core(exception=0, image=cubin(lines=False)),
        gpu_core(pc=ENTRY + 0x90, callers=[ENTRY + 0x40], registers=[0x7F6000000010], exact=False, padding=8),
    ]
    for number, seed in enumerate(seeds):
        Path(sys.argv[1], f"seed{number}").write_bytes(seed)
