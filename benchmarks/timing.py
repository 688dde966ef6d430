"""What a whole command costs."""

import os
import subprocess
import time
from typing import Any, NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float


def measure(*command: object, repeats: int = 1, **options: Any) -> Cost:
    """The quickest of the repeats. A child's peak memory includes its parent's, so keep the caller small."""
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        child = subprocess.Popen([str(word) for word in command], **{"stdout": subprocess.DEVNULL, **options})
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != 0:
            raise SystemExit(f"{' '.join(map(str, command))} ended with status {child.returncode}")
        costs.append(Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(costs)
