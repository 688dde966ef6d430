"""What whyoom leaves on disks and in memory, and how it gets over trouble with its files."""

import pytest
from harness import (
    JOBS,
    LIBRARY,
    MIB,
    PROGRAMS,
    WHYOOM,
    driver_job,
    execute,
    machine,
    preload,
    record,
    report,
    simulator_only,
)
from live_jobs import bytes_at, finish, journal_of, journals, ready_job, wait_until

pytestmark = simulator_only
PRELOADED = {"LD_PRELOAD": LIBRARY}
NO_DESCRIPTORS = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
taken = []
try:
    while True: taken.append(os.open("/dev/null", 0))
except OSError: pass
"""
RELEASE = "\nfor number in taken: os.close(number)\n"


def on_small_disk(folder, size, script):
    """Runs a shell script with `folder`/disk on a volume of its own."""
    isolated = ["unshare", "--user", "--map-root-user", "--mount"]
    if execute(*isolated, "true").returncode != 0:
        pytest.skip("this system allows no namespaces")
    (folder / "disk").mkdir()
    mount = f"mount -t tmpfs -o size={size} none disk && {script[0]}"
    result = execute(*isolated, *machine(), "sh", "-c", mount, "sh", *script[1:], cwd=folder)
    assert result.returncode == 0, result.stderr
    return result


def assert_explains_the_failure(traces, allocations=None):
    result = report(traces)
    assert (result["verdict"]["cause"], result["trace"]["complete"]) == ("capacity", True)
    assert result["devices"][0]["current"]["requested_bytes"] == 963 * MIB
    assert bytes_at(result, JOBS / "driver.py", "fills") == 960 * MIB
    if allocations:
        assert (result["devices"][0]["allocations"], result["trace"]["lost_events"]) == (allocations + 16, 0)
    return result


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), 9)", "os.execlp('true', 'true')"])
def test_dead_workers_leave_only_their_traces(tmp_path, reader, ending):
    code = f"""
for _ in range(12):
    if os.fork() == 0:
        start(), allocate(MIB), churn(blocks=50)
        {ending}
    os.wait()"""
    recording = preload(tmp_path, *driver_job(code))
    keys = {next(reader.records(trace)).process.journal_key for trace in recording.traces}
    wait_until(lambda: not keys & set(journals()))  # another test's process may be at work on one
    assert sorted(recording.folder.iterdir()) == recording.traces and len(recording.traces) == 12
    for trace in recording.traces:
        assert trace.stat().st_size < 20_000
        result = report(trace)
        assert (result["trace"]["complete"], result["devices"][0]["allocations"]) == (True, 51)


def test_any_command_puts_a_killed_jobs_last_events_into_its_trace(tmp_path):
    with ready_job(tmp_path, *driver_job("start(), churn(blocks=50), pause()"), env=PRELOADED) as job:
        journal = journal_of(job.pid)
    assert execute(WHYOOM, "lib").returncode == 0
    wait_until(lambda: journal not in journals())
    result = report(tmp_path / "whyoom-traces")
    assert (result["trace"]["complete"], result["devices"][0]["allocations"]) == (True, 50)


def test_a_refusal_is_in_the_trace_before_the_job_hears_of_it(tmp_path):
    code = "start()\ntry: run_out()\nexcept MemoryError: os.execlp('cp', 'cp', '-r', 'whyoom-traces', 'copy')"
    isolated = ["unshare", "--user", "--map-root-user", "--ipc"]
    if execute(*isolated, "true").returncode != 0:
        pytest.skip("this system allows no namespaces")
    assert preload(tmp_path, *isolated, *driver_job(code)).result.returncode == 0
    assert report(tmp_path / "copy")["failure"]["requested_bytes"] == 64 * MIB


TROUBLES = {
    "no-descriptors": NO_DESCRIPTORS + "count += churn(2.5)" + RELEASE,
    "renamed-and-back": "os.rename('traces', 'away'); count += churn(2.5); os.rename('away', 'traces')",
    "renamed": "os.rename('traces', 'away')",
    "deleted": "os.system('rm -r traces')",
    "truncated": "os.system('truncate -s 0 traces/*')",
    "cut": "os.system('truncate -s 100 traces/*')",
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_passing_trouble_loses_nothing(tmp_path, trouble):
    code = f"start(), allocate(3 * MIB); count = churn(.7)\n{TROUBLES[trouble]}\nprint(count + churn(.7)); run_out()"
    recording = record(tmp_path, *driver_job(code), status=1)
    assert "unrecorded" not in recording.result.stderr and "Cause: " in recording.result.stderr
    assert_explains_the_failure(recording.folder, int(recording.result.stdout))


def test_a_deleted_trace_comes_back_while_the_job_runs(tmp_path):
    with ready_job(tmp_path, *driver_job("start(), allocate(MIB), pause(), churn(600)"), env=PRELOADED) as job:
        (trace,) = (tmp_path / "whyoom-traces").iterdir()
        trace.unlink()
        job.stdin.close()
        wait_until(lambda: trace.exists() and trace.stat().st_size > 0)
        assert report(trace, "--at", "peak")["devices"][0]["current"]["requested_bytes"] > MIB


def test_trouble_at_the_first_use_of_cuda(tmp_path):
    code = f"call('cuInit', 0)\n{NO_DESCRIPTORS}start(), allocate(3 * MIB){RELEASE}run_out()"
    assert_explains_the_failure(record(tmp_path, *driver_job(code), status=1).folder)


def test_trouble_that_outlasts_the_journal_leaves_a_gap(tmp_path):
    code = f"start(), allocate(3 * MIB)\n{NO_DESCRIPTORS}churn(blocks=80_000){RELEASE}churn(.5), run_out()"
    result = assert_explains_the_failure(record(tmp_path, *driver_job(code), status=1).folder)
    assert result["trace"]["lost_events"] > 0 and "Live blocks are exact" in " ".join(result["notes"])


def test_a_disk_that_is_full_for_a_while(tmp_path):
    code = """
start(), allocate(3 * MIB), os.system("cat /dev/zero >disk/checkpoint 2>&-")
count = churn(2.5, blocks=3000)
os.unlink("disk/checkpoint"), print(count), run_out()"""
    script = f'{WHYOOM} run -o disk/traces -- "$@"; cp -r disk/traces .'
    assert_explains_the_failure(
        tmp_path / "traces", int(on_small_disk(tmp_path, "8m", [script, *driver_job(code)]).stdout)
    )


@pytest.mark.parametrize(("taken", "saved"), [(0, 20 * MIB), (23 * MIB, MIB - 65536)])
def test_the_job_can_still_save_on_a_small_disk(tmp_path, taken, saved):
    """Unbounded, this trace would take about half of the disk."""
    job = f"WHYOOM_OUTPUT=disk {PROGRAMS.parent}/tests/recorder/long_job 12000000 2"
    script = f"head -c {taken} /dev/zero >disk/data; {job}; head -c {saved} /dev/zero >disk/model && cp disk/*.whyoom ."
    on_small_disk(tmp_path, "24m", [script])
    if not taken:
        assert report(tmp_path)["trace"]["complete"]


def test_the_stop_line_stays_out_of_a_file_that_took_descriptor_2(tmp_path):
    code = "os.close(2); os.open('data', os.O_WRONLY | os.O_CREAT); start(), allocate(MIB)"
    result = preload(tmp_path, *driver_job(code), env={"WHYOOM_OUTPUT": "/proc/whyoom"}).result
    assert (result.returncode, (tmp_path / "data").read_bytes()) == (0, b"")


def test_attach_is_told_why_recording_never_began(tmp_path):
    env = {**PRELOADED, "WHYOOM_OUTPUT": "/proc/whyoom"}
    with ready_job(tmp_path, *driver_job("start(), pause()"), env=env) as job:
        assert "cannot write /proc/whyoom" in execute(WHYOOM, "attach", job.pid, timeout=20).stderr
        assert finish(job)[2] == 0
