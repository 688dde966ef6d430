import contextlib
import json
import os
import platform
import random
import subprocess
import time

import pytest
from harness import BUILD, MIB, PROGRAMS, WHYOOM, execute, preload, record, simulator_only

RECORDER_TESTS = BUILD / "tests" / "recorder"
FIRST_BLOCK, EARLY_PEAK = 123456789, 1 << 39


@contextlib.contextmanager
def start_long_job(folder, max_size, events, threads=1):
    settings = {"WHYOOM_OUTPUT": str(folder), "WHYOOM_MAX_SIZE": str(max_size)}
    command = [RECORDER_TESTS / "long_job", str(events), str(threads)]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True) as job:
        try:
            yield job
        finally:
            job.kill()


def bytes_in(folder):
    """By inode, since a file may be renamed while the folder is listed."""
    sizes = {}
    for path in sorted(folder.iterdir(), reverse=True):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def report_at(folder, moment):
    result = execute(WHYOOM, "report", "--json", "--at", moment, folder)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def held_in(function, holders):
    return sum(holder["bytes"] for holder in holders if any(function in f["function"] for f in holder["frames"]))


def check_early_blocks(folder):
    result = report_at(folder, "peak")
    assert result["devices"][0]["peak"]["requested_bytes"] == FIRST_BLOCK + EARLY_PEAK
    assert held_in("early_peak", result["holders"]) == EARLY_PEAK
    result = report_at(folder, "end")
    assert held_in("first_block", result["holders"]) == FIRST_BLOCK
    return result


def test_a_long_run_stays_within_its_size_and_memory(tmp_path, matrix):
    events, limit = (1_000_000_000, 256 * MIB) if matrix else (20_000_000, 8 * MIB)
    most_bytes = 0
    with start_long_job(tmp_path, limit, events) as job:
        while job.poll() is None:
            most_bytes = max(most_bytes, bytes_in(tmp_path))
            time.sleep(0.005)
        bare, *resident = (int(line) * 1024 for line in job.stdout)
    print(f"disk {most_bytes / MIB:.1f} MiB; extra memory", [round((peak - bare) / MIB, 1) for peak in resident])
    assert job.returncode == 0
    assert limit / 2 < most_bytes <= limit
    assert resident[-1] - bare < 64 * MIB
    assert resident[-1] - resident[4] < 4 * MIB, "memory still grows in the second half"

    result = check_early_blocks(tmp_path)
    print(result["trace"], result["notes"])
    assert result["trace"]["complete"]
    assert result["devices"][0]["allocations"] + result["trace"]["lost_events"] // 2 == events // 2 + 2
    assert any("--max-size" in note for note in result["notes"])


def test_a_kill_while_thinning_leaves_a_whole_trace(tmp_path, matrix):
    chance = random.Random(1)
    for attempt in range(30 if matrix else 6):
        folder = tmp_path / str(attempt)
        folder.mkdir()
        with start_long_job(folder, 4 * MIB, 10**12, threads=2) as job:
            for _ in range(chance.randint(1, 3)):
                for copy_exists in (False, True):
                    while any(folder.glob("*.next")) != copy_exists:
                        assert job.poll() is None
                        time.sleep(0.001)
            if attempt == 0:
                assert "still running" in " ".join(check_early_blocks(folder)["notes"])
            time.sleep(chance.uniform(0, 0.04))
        assert bytes_in(folder) <= 4 * MIB
        result = check_early_blocks(folder)
        assert result["trace"]["complete"] or any("stops before the job did" in note for note in result["notes"])


def test_a_thinned_trace_opens_with_stock_protobuf(tmp_path, reader):
    with start_long_job(tmp_path, 4 * MIB, 3_000_000) as job:
        job.communicate()
    (trace,) = tmp_path.iterdir()
    notes = (record for record in reader.records(trace) if not isinstance(record, reader.Event))
    (thinned,) = (note.thinned for note in notes if note.HasField("thinned"))
    assert thinned.events + report_at(tmp_path, "end")["trace"]["events"] == 3_000_004


@pytest.mark.parametrize("size", ["1M", "lots"])
def test_a_bad_size_is_named_and_costs_the_job_nothing(tmp_path, size):
    result = execute(WHYOOM, "run", "--max-size", size, "--", "true")
    assert (result.returncode, "at least 4M" in result.stderr) == (2, True)
    result = preload(tmp_path, PROGRAMS / "scenarios", "many-blocks", env={"WHYOOM_MAX_SIZE": size}).result
    assert (result.returncode, "at least 4M" in result.stderr) == (0, True)


@pytest.mark.parametrize("command", [["journal_tests_tsan"], ["long_job_tsan", "1200000", "4"]], ids=lambda c: c[0])
def test_no_race_under_thread_sanitizer(tmp_path, command):
    # ThreadSanitizer's runtime may not cope with a kernel's widest address randomisation.
    fixed_addresses = ["setarch", platform.machine(), "--addr-no-randomize"]
    # Nor does it see a timed mutex being locked, and so calls its unlocking a fault. Races are still reported.
    settings = {"WHYOOM_OUTPUT": tmp_path, "WHYOOM_MAX_SIZE": "4M", "TSAN_OPTIONS": "report_mutex_bugs=0"}
    result = execute(*fixed_addresses, RECORDER_TESTS / command[0], *command[1:], env=settings)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout


@simulator_only
@pytest.mark.parametrize(
    ("scenario", "simulator"),
    [("pinned", ["--pinned", "64M"]), ("fill", ["--integrated"]), ("fill", ["--integrated", "--no-nvml"])],
)
def test_refusals_of_host_memory_come_with_its_limits(tmp_path, scenario, simulator):
    command = ["bash", "-c", 'ulimit -S -l 64 && exec "$@"', "-", PROGRAMS / "scenarios", scenario]
    result = record(tmp_path, *command, simulator=simulator, status=1).report()
    device = result["pinned_host"] if scenario == "pinned" else result["devices"][0]
    assert device["host_limits"]["ram_bytes"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert device["host_limits"]["lock_limit_bytes"] == 64 * 1024
    assert scenario == "pinned" or "free" in {row["name"] for row in device["ledger"]}
