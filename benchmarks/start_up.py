"""Prints what the preloaded library adds to a process that never uses CUDA. usage: start_up.py LIBWHYOOM"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from timing import measure

ROUNDS = 300
PROGRAMS = {
    "true": ["/bin/true"],
    "a shell that starts one command": ["/bin/sh", "-c", "/bin/true; exit"],
    "a C++ program (cmake --version)": ["cmake", "--version"],
    "Python, importing extension modules": [sys.executable, "-S", "-c", "import _ctypes, _decimal, _sqlite3, _ssl"],
}


def main(library: Path) -> None:
    print(f"From start to exit (median of {ROUNDS} rounds, which take turns)")
    with tempfile.TemporaryDirectory() as folder:
        preloaded = os.environ | {"LD_PRELOAD": str(library), "WHYOOM_OUTPUT": folder}
        for name, command in PROGRAMS.items():
            rounds = [
                [measure(*command, env=env).seconds for env in (dict(os.environ), preloaded)] for _ in range(ROUNDS)
            ]
            bare = statistics.median(bare for bare, _ in rounds)
            added = statistics.median(own - bare for bare, own in rounds)
            print(f"  {name:38}{bare * 1e3:7.2f} ms{added * 1e3:+7.2f} ms")
        assert not os.listdir(folder), "a process without CUDA left a trace"


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
