"""Times `whyoom report` on generated cores, at one size and at ten times it. usage: core_reading.py WHYOOM"""

import multiprocessing
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import zstandard
from timing import measure

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "fuzz"))
from core_seeds import HEAP, MESSAGE, bfc_allocator, core, headers, recording  # noqa: E402
from gpu_core_seeds import gpu_core  # noqa: E402

MIB = 1 << 20
SCALES = (1, 10)


def write_recorded(path: Path, scale: int, last: dict[int, bytes] | None = None) -> None:
    """What is sought comes after memory that has no holes in it: a quarter noise, the rest pointers."""
    last = last or recording(1 << 44)
    chance = random.Random(1)
    pointers = b"".join((HEAP + 16 * chance.randrange(1 << 24)).to_bytes(8, "little") for _ in range(3 * MIB // 8))
    block, count = chance.randbytes(MIB) + pointers, 100 * scale
    with path.open("wb") as file:
        file.write(headers({HEAP: len(block) * count, **{address: len(data) for address, data in last.items()}}))
        file.writelines([*[block] * count, *last.values()])


def write_message(path: Path, scale: int) -> None:
    write_recorded(path, scale, {1 << 44: b"\0" + MESSAGE + b"\0"})


def write_compressed(path: Path, scale: int) -> None:
    plain = path.with_suffix(".plain")
    write_recorded(plain, scale)
    with plain.open("rb") as source, path.open("wb") as target:
        zstandard.ZstdCompressor(level=1).copy_stream(source, target)
    plain.unlink()


def write_bfc_heap(path: Path, scale: int) -> None:
    chunks = [(256 * (1 + number % 97), 0 if number % 3 == 1 else 256) for number in range(10_000 * scale)]
    path.write_bytes(core({HEAP: bfc_allocator(HEAP, chunks)}))


def write_gpu_core(path: Path, scale: int) -> None:
    path.write_bytes(gpu_core(more_sections=270_000 * scale))


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "recorded job, 400 MiB": write_recorded,
    "the same, with zstd": write_compressed,
    "only a message, 400 MiB": write_message,
    "BFC heap of 10,000 chunks": write_bfc_heap,
    "GPU core, 270,000 sections": write_gpu_core,
}


def main(whyoom: str) -> None:
    print(f"{'In CPU time':30}" + "".join(f"{f'{scale} x that':>21}" for scale in SCALES))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "core")
        for name, write in WRITERS.items():
            print(f"  {name:28}", end="")
            for scale in SCALES:
                # In a process of its own: a child's peak memory starts at its parent's.
                writer = multiprocessing.Process(target=write, args=(path, scale))
                writer.start()
                writer.join()
                cost = measure(whyoom, "report", path, repeats=3)
                print(f"{cost.cpu_seconds:9.2f} s{cost.mebibytes:6.0f} MiB", end="", flush=True)
            print()


if __name__ == "__main__":
    main(sys.argv[1])
