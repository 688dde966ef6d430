"""Times `whyoom report -` on large logs, which are made on the fly. usage: log_reading.py WHYOOM [GIGABYTES]"""

import os
import subprocess
import sys

PROGRESS = "[rank{0}]: 2025-01-01 10:00:{1:02} INFO step {1}: loss 0.{1}31, lr 3e-05, 812 tokens/s, memory 61.2 GiB\n"
WARNING = (
    "2025-01-01 10:00:00.1: W bfc_allocator.cc:246] Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.27GiB "
    "with freed_by_count=0. The caller indicates that this is not a failure, but may mean that there could be gains.\n"
)
FAILURE = (
    "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 90.00 GiB. GPU 3 has a total capacity of "
    "79.18 GiB of which 1.00 GiB is free.\n"
)


def measure(whyoom: str, title: str, lines: str, size: float) -> None:
    block = lines.encode() * (1 + (1 << 20) // len(lines))
    count = max(1, int(size / len(block)))
    with subprocess.Popen([whyoom, "report", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin
        assert process.stdout
        for _ in range(count):
            process.stdin.write(block)
        process.stdin.write(FAILURE.encode())
        process.stdin.close()
        assert b"oversized request" in process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    seconds, megabytes = usage.ru_utime + usage.ru_stime, count * len(block) / 1e6
    print(f"{title:<32}{megabytes:6.0f} MB {seconds:6.2f} CPU s", end=" ")
    print(f"{megabytes / seconds:6.0f} MB/s {usage.ru_maxrss >> 10:4} MiB")


def main() -> None:
    whyoom, size = sys.argv[1], float(sys.argv[2] if len(sys.argv) > 2 else 5) * 1e9
    progress = "".join(PROGRESS.format(rank, step) for step in range(60) for rank in range(8))
    for part in (size / 10, size):
        measure(whyoom, "progress lines", progress, part)
        measure(whyoom, "a warning every 480 lines", progress + WARNING, part / 25)
        measure(whyoom, "nothing but warnings", WARNING, part / 25)


if __name__ == "__main__":
    main()
