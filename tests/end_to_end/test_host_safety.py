import os
import re
import stat

import pytest
from harness import LIBRARY, MIB, PROGRAMS, execute, preload, record, simulator_only

SCENARIOS = PROGRAMS / "scenarios"


def test_the_library_brings_nothing_into_the_job():
    needed = set(re.findall(r"NEEDED.*\[(.*?)[.-]", execute("readelf", "-d", LIBRARY).stdout))
    assert needed <= {"libc", "libm", "libgcc_s", "libdl", "libpthread", "ld"}
    exported = [line.split()[-1] for line in execute("nm", "-D", "--defined-only", LIBRARY).stdout.splitlines()]
    assert "cuMemAlloc_v2" in exported
    others = {name for name in exported if not re.match(r"cu[A-Z]|cupti[A-Z]|_ZN3c10", name)}
    assert others == {"dlsym", "dlclose", "__asan_default_options", "__cxa_atexit", "__gmon_start__", "whyoom_attach"}


def test_a_process_without_cuda_is_left_alone(tmp_path):
    recording = preload(tmp_path, "sh", "-c", "grep Threads /proc/self/status; exit 7")
    assert (recording.result.returncode, recording.result.stdout, recording.result.stderr) == (7, "Threads:\t1\n", "")
    assert list(tmp_path.iterdir()) == []


def test_dlsym_keeps_its_meaning(tmp_path):
    result = preload(tmp_path, SCENARIOS, "looks-for-cuda").result
    assert (result.returncode, result.stdout.strip()) == (0, str(LIBRARY))


@simulator_only
def test_a_job_built_with_asan_runs_and_is_recorded(tmp_path):
    recording = preload(tmp_path, PROGRAMS / "scenarios_asan", "fill")
    assert (recording.result.returncode, recording.result.stderr) == (1, "")
    assert recording.report()["verdict"]["cause"] == "capacity"


@simulator_only
def test_errno_dlerror_and_signals_are_the_jobs(tmp_path):
    result = preload(tmp_path, SCENARIOS, "errno-and-signals").result
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("folder", ["/proc/whyoom", "/proc", "a-file/traces"])
def test_an_unwritable_folder_gets_one_line(tmp_path, folder):
    (tmp_path / "a-file").touch()
    result = preload(tmp_path, SCENARIOS, "forks", env={"WHYOOM_OUTPUT": folder}).result
    assert result.returncode == 0
    (line,) = result.stderr.splitlines()
    assert re.fullmatch(f"whyoom: cannot write .*{folder}: .+; the job runs on unrecorded", line)


@simulator_only
def test_a_trace_that_stops_early_says_so(tmp_path):
    recording = record(tmp_path, "sh", "-c", f"(ulimit -S -f 400; exec {SCENARIOS} many-blocks); true")
    assert recording.result.stdout == "done\n"
    (line,) = recording.result.stderr.splitlines()
    assert "File too large" in line
    result = recording.report()
    assert (result["trace"]["complete"], result["verdict"]["cause"]) == (False, "undetermined")


@simulator_only
def test_forked_children_stay_out_of_the_parents_trace(tmp_path):
    recording = preload(tmp_path, SCENARIOS, "forks")
    assert recording.result.returncode == 0
    assert len(list(recording.folder.iterdir())) == 1
    assert recording.report("--at", "end")["devices"][0]["current"]["requested_bytes"] == MIB


@simulator_only
def test_reused_descriptors_get_no_trace_bytes(tmp_path):
    recording = preload(tmp_path, SCENARIOS, "closes-descriptors")
    assert (recording.result.returncode, recording.result.stderr) == (0, "")
    assert (tmp_path / "own-file").read_bytes() == b""
    assert recording.report()["devices"][0]["allocations"] == 200_001


def test_traces_are_private(tmp_path):
    secrets = [
        "--api-key",
        "hunter1",
        "--hf_token=hunter2",
        "db.password=hunter3",
        "s3://me:hunter4@host/x",
        "--lr",
        "3",
    ]
    recording = preload(tmp_path, SCENARIOS, "back-off", *secrets, env={"RANK": 5, "SECRET": "hunter5"})
    names = sorted(os.listdir(recording.folder))
    assert re.fullmatch(r".+\.rank5\.\d+\.whyoom", names[0])
    assert {stat.S_IMODE((recording.folder / name).stat().st_mode) for name in names} == {0o600}
    masked = ["--api-key", "***", "--hf_token=***", "db.password=***", "s3://***@host/x", "--lr", "3"]
    assert recording.report()["process"]["command"][2:] == masked
