import random
import struct
import subprocess
import time

from harness import LIBRARY, PROGRAMS, machine, report, simulator_only

THREADS, BLOCK_BYTES = 3, 512


@simulator_only
def test_no_completed_allocation_is_lost_to_sigkill(tmp_path):
    chance = random.Random(1)
    most_events = 0
    for _ in range(200):
        command = [*machine(), "env", f"LD_PRELOAD={LIBRARY}", PROGRAMS / "churn", "progress"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as job:
            job.stdout.readline()
            time.sleep(chance.uniform(0, chance.choice([0.002, 0.05, 0.4])))
            job.kill()
        progress = list(struct.iter_unpack("QQ", (tmp_path / "progress").read_bytes()))
        allocated, freed = map(sum, zip(*progress, strict=True))

        result = report(tmp_path / "whyoom-traces", "--at", "end")
        device = result["devices"][0]
        # Each thread may have been inside one more call.
        assert allocated <= device["allocations"] <= allocated + THREADS
        live = sum(holder["count"] for holder in result["holders"])
        assert freed <= device["allocations"] - live <= freed + THREADS
        assert device["current"]["requested_bytes"] == live * BLOCK_BYTES
        assert all(holder["frames"][0]["function"] == "work" for holder in result["holders"])
        assert result["trace"] == {
            "events": result["trace"]["events"],
            "lost_events": 0,
            "complete": True,
            "starts_late": False,
        }
        most_events = max(most_events, result["trace"]["events"])
        for path in (tmp_path / "whyoom-traces").iterdir():
            path.unlink()
    assert most_events > 1 << 15, "no kill came after the writer had started on the journal"
