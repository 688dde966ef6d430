"""attach, detach and run --dormant as a user meets them."""

import os
import random
import shutil
import signal
import stat
import sys
import tempfile
import time
from pathlib import Path

import pytest
from harness import JOBS, LIBRARY, MIB, PROGRAMS, ROOT, WHYOOM, execute, holder_at, ledger, report, simulator_only
from live_jobs import HAZARDS, ask, attached, bytes_at, finish, journal_of, journals, ready_job, started, wait_until

pytestmark = simulator_only
SOURCE = ROOT / "tests" / "programs" / "hazards" / "process.cc"
DORMANT = {"LD_PRELOAD": LIBRARY, "WHYOOM_DORMANT": 1}
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
both_ways = pytest.mark.parametrize("env", [{}, DORMANT], ids=["ptrace", "dormant"])
root_only = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")


def maps(pid):
    return Path(f"/proc/{pid}/maps").read_text()


def mapped(pid, part):
    (path,) = {line.split(maxsplit=5)[5] for line in maps(pid).splitlines() if part in line}
    return Path(path)


def refusal(*arguments, program=(WHYOOM,)):
    result = execute(*program, *arguments)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    return result.stderr


@pytest.fixture
def public():
    """A copy of the build that another user can run."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        for part, source in [("bin", WHYOOM), ("lib", LIBRARY), ("lib", PROGRAMS.parent / "sim" / "libcuda.so.1")]:
            (folder / part).mkdir(exist_ok=True)
            shutil.copy(source, folder / part)
        yield folder


def idle_job(public, *prefix):
    """Has the driver loaded, and waits."""
    command = ["env", f"LD_PRELOAD={public}/lib/libcuda.so.1", "sleep", "600"]
    return started(*prefix, *command, cwd=public)


@both_ways
def test_a_detached_trace_says_so_and_the_job_can_be_attached_again(tmp_path, env):
    traces = tmp_path / "traces"
    with ready_job(tmp_path, HAZARDS, "steps", env=env) as job:
        for step in (2, 3):
            with attached(job.pid, traces) as command:
                assert ask(job) == "ready\n"
                running = report(traces, "--at", "end")
                assert holder_at(running["holders"], SOURCE, "steps")["bytes"] == step * 2 * MIB
            assert "detached from" in command.words and "Next: whyoom report" in command.words
            result = report(traces, "--at", "end")
            assert (result["trace"]["complete"], result["verdict"]["cause"], result["failure"]) == (True, "none", None)
            assert result["devices"][0]["current"]["requested_bytes"] == step * 2 * MIB
            notes = " ".join(result["notes"])
            assert "detached" in notes and "killed" not in notes and "1 process" in notes
        first, second = (path.read_bytes() for path in sorted(traces.iterdir()))
        assert {stat.S_IMODE(path.stat().st_mode) for path in traces.iterdir()} == {0o600}
        page, journal = mapped(job.pid, "whyoom-control"), journal_of(job.pid)
        assert (stat.S_IMODE(page.stat().st_mode), journals()[journal]) == (0o600, "600")
        assert finish(job) == ("ready\n", "", 0)
    assert [path.read_bytes() for path in sorted(traces.iterdir())] == [first, second]
    assert not page.exists() and journal not in journals()


def test_a_dormant_job_writes_nothing_and_knows_its_older_blocks(tmp_path):
    with ready_job(tmp_path, WHYOOM, "run", "--dormant", "--", HAZARDS, "steps") as launcher:
        assert ask(launcher) == "ready\n"
        assert list(tmp_path.iterdir()) == []
        _witness, pid = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        assert f"have: {pid} (hazards)" in refusal("attach", launcher.pid)
        assert execute(WHYOOM, "attach", pid, "--duration", "1ms", cwd=tmp_path).returncode == 0
        assert finish(launcher) == ("ready\nready\n", "", 0)
    result = report(tmp_path / "whyoom-traces", "--at", "end")
    assert [(holder["name"], holder["bytes"]) for holder in result["holders"]] == [("before attach", 4 * MIB)]
    assert ledger(result["devices"][0])["unexplained"] == 0


def test_a_dormant_job_is_woken_where_ptrace_is_taken(tmp_path):
    seize = "import ctypes, sys; print(ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), 0, 0), flush=True); input()"
    for env in ({}, DORMANT):
        with (
            ready_job(tmp_path, HAZARDS, "plain", env=env) as job,
            started(sys.executable, "-c", seize, job.pid) as tracer,
        ):
            if tracer.stdout.readline() != "0\n":
                pytest.skip("this system forbids ptrace")
            result = execute(WHYOOM, "attach", job.pid, "--duration", "1ms", cwd=tmp_path)
            assert result.returncode == (0 if env else 2)
            assert env or (f"already traced by {tracer.pid}" in result.stderr and "libwhyoom" not in maps(job.pid))


@both_ways
def test_a_duration_ends_by_itself_even_without_the_command(tmp_path, env):
    with ready_job(tmp_path, HAZARDS, "plain", env=env) as job:
        with started(WHYOOM, "attach", job.pid, "--duration", "1s", cwd=tmp_path) as command:
            assert "attached to" in command.stderr.readline()
        wait_until(lambda: "detached" in " ".join(report(tmp_path / "whyoom-traces")["notes"]))
        assert "not attached" in refusal("detach", job.pid)
        assert finish(job) == ("", "", 7)


def test_detach_ends_an_attach_with_or_without_its_command(tmp_path):
    with ready_job(tmp_path, HAZARDS, "plain") as job:
        for attended in (True, False):
            with started(WHYOOM, "attach", job.pid, cwd=tmp_path) as command:
                assert "attached to" in command.stderr.readline()
                assert f"whyoom detach {job.pid}" in refusal("attach", job.pid)
                if not attended:
                    command.kill()
                    command.wait()
                result = execute(WHYOOM, "detach", job.pid)
                assert (result.returncode, "Next:" in result.stdout) == (0, not attended)
                assert command.wait() == (0 if attended else -signal.SIGKILL)
        assert finish(job) == ("", "", 7)
    assert [report(path)["trace"]["complete"] for path in (tmp_path / "whyoom-traces").iterdir()] == [True, True]


@both_ways
def test_a_job_that_runs_out_while_attached_gets_its_verdict(tmp_path, env):
    with ready_job(tmp_path, HAZARDS, "fills", env=env) as job, attached(job.pid, tmp_path / "traces") as command:
        assert finish(job) == ("", "", 1)
    assert "has ended" in command.words and "Out of memory on GPU 0" in command.words
    assert report(tmp_path / "traces")["verdict"]["cause"] == "capacity"


@pytest.mark.parametrize("damage", [Path.unlink, lambda page: os.truncate(page, 0)], ids=["deleted", "truncated"])
def test_a_damaged_control_page_comes_back(tmp_path, damage):
    with ready_job(tmp_path, HAZARDS, "plain") as job, attached(job.pid, tmp_path / "traces") as command:
        damage(mapped(job.pid, "whyoom-control"))
        assert execute(WHYOOM, "detach", job.pid).returncode == 0
        assert command.wait() == 0
        assert finish(job) == ("", "", 7)


FORKS_A_WORKER = """
import os, sys, driver
if sys.argv[1] == "started":
    driver.start()
driver.pause()
if os.fork() == 0:
    if sys.argv[1] != "started":
        driver.start()
    print(os.getpid(), flush=True)
    driver.wait_for_line()
    driver.run_out()
os.wait()
"""


@pytest.mark.parametrize("parent", ["idle", "started", "preloaded"])
def test_a_worker_whose_parent_was_recorded(tmp_path, parent):
    env = {"PYTHONPATH": JOBS, **({"LD_PRELOAD": LIBRARY} if parent == "preloaded" else {})}
    way = "idle" if parent == "idle" else "started"
    with ready_job(tmp_path, sys.executable, "-c", FORKS_A_WORKER, way, env=env) as job:
        if parent != "preloaded":
            assert execute(WHYOOM, "attach", job.pid, "--duration", "1ms", cwd=tmp_path).returncode == 0
        worker = int(ask(job))
        if parent != "idle":
            assert "forked from a process that had started CUDA" in refusal("attach", worker)
            finish(job)
            return
        with attached(worker, tmp_path / "worker"):
            finish(job)
    result = report(tmp_path / "worker")
    assert (result["process"]["pid"], result["verdict"]["cause"]) == (worker, "capacity")
    assert bytes_at(result, JOBS / "driver.py", "fills") == 960 * MIB


@root_only
def test_the_last_events_of_a_job_that_dies_with_its_shared_memory(tmp_path):
    with ready_job(tmp_path, "unshare", "--ipc", HAZARDS, "abort") as job, attached(job.pid, tmp_path / "traces"):
        assert finish(job)[2] == -signal.SIGABRT
    (trace,) = (tmp_path / "traces").iterdir()
    result = report(trace, "--at", "end")
    assert result["trace"]["complete"] and bytes_at(result, SOURCE.with_name("main.cc"), "kept") == 3 * MIB


def test_what_a_killed_job_leaves_is_cleared_by_the_next(tmp_path):
    with ready_job(tmp_path, HAZARDS, "plain", env=DORMANT) as job:
        page, journal = mapped(job.pid, "whyoom-control"), journal_of(job.pid)
    with ready_job(tmp_path, HAZARDS, "plain", env=DORMANT) as job:
        assert not page.exists()
        wait_until(lambda: journal not in journals())
        finish(job)


def test_mistakes_get_their_cause(tmp_path):
    assert "no process 4194305" in refusal("attach", 4194305)
    assert "--duration takes a time" in refusal("attach", os.getpid(), "--duration", "soon")
    assert "--duration takes a time" in refusal("attach", os.getpid(), "--duration", "0")
    with started("sleep", "600") as other:
        assert "has not loaded CUDA" in refusal("attach", other.pid)
        assert "not attached" in refusal("detach", other.pid)
    with ready_job(tmp_path, HAZARDS, "plain", env={"LD_PRELOAD": LIBRARY}) as job:
        assert f"recorded already, to {tmp_path}/whyoom-traces/" in refusal("attach", job.pid)
        assert "recorded to its end" in refusal("detach", job.pid)
        assert finish(job) == ("", "", 7)
    with ready_job(tmp_path, HAZARDS, "plain") as job:
        job.send_signal(signal.SIGSTOP)
        wait_until(lambda: "stopped" in Path(f"/proc/{job.pid}/status").read_text())
        assert "suspended. Resume it first" in refusal("attach", job.pid)
        assert "stopped" in Path(f"/proc/{job.pid}/status").read_text() and "whyoom." not in maps(job.pid)
        job.send_signal(signal.SIGCONT)
        assert "/proc/traces cannot be written" in refusal("attach", job.pid, "-o", "/proc/traces")
        assert finish(job) == ("", "", 7)


def test_a_library_that_cannot_be_loaded_leaves_the_job_running(tmp_path):
    (tmp_path / "broken.so").write_text("not a library")
    with ready_job(tmp_path, HAZARDS, "plain") as job:
        for name, cause in [("broken.so", "file too short"), ("absent.so", "No such file")]:
            result = execute(PROGRAMS / "load_again", job.pid, tmp_path / name, 1)
            assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
        assert finish(job) == ("", "", 7)


def test_a_job_with_no_safe_wait_is_not_touched(tmp_path):
    with ready_job(tmp_path, HAZARDS, "epoll") as job:
        assert "whyoom run --dormant" in refusal("attach", job.pid)
        assert finish(job) == ("", "", 0)


def test_a_borrowed_sleep_keeps_its_deadline(tmp_path):
    with ready_job(tmp_path, HAZARDS, "sleeps") as job:
        time.sleep(1.5)
        result = execute(PROGRAMS / "load_again", job.pid, LIBRARY, 2)
        output, errors, status = finish(job)
    if result.returncode != 0:
        pytest.skip("the machine was too busy to attach within the sleep")
    assert (errors, status) == ("", 0) and 3 <= float(output) < 4.4


def test_loading_200_times_into_a_job_busy_in_malloc_and_dlopen(tmp_path, matrix):
    with ready_job(tmp_path, HAZARDS, "busy") as job:
        result = execute(PROGRAMS / "load_again", job.pid, LIBRARY, 200 if matrix else 20, timeout=600)
        assert (result.returncode, result.stderr) == (0, "")
        assert finish(job) == ("0 1 65536\n", "", 0)


def test_the_command_may_die_after_any_step_of_borrowing_a_thread(tmp_path, matrix):
    """The fault library kills it before its Nth ptrace call, for each N until it gets through."""
    for calls in range(1, 200, 1 if matrix else 3):
        with ready_job(tmp_path, HAZARDS, "quiet") as job:
            faults = {"LD_PRELOAD": PROGRAMS / "plugins" / "libfaults.so", "PTRACE_CALLS": calls}
            result = execute(WHYOOM, "attach", job.pid, "--duration", "1ms", env=faults, cwd=tmp_path)
            assert finish(job) == ("0 1 65536\n", "", 0), calls
        if result.returncode != -signal.SIGKILL:
            break
    assert result.returncode == 0 and calls > 40


def test_killing_the_command_at_random_leaves_a_job_that_can_be_attached(tmp_path, matrix):
    chance = random.Random(6)
    for _ in range(30 if matrix else 5):
        with ready_job(tmp_path, HAZARDS, "quiet") as job:
            for _ in range(3):
                with started(WHYOOM, "attach", job.pid, "--duration", "1ms", cwd=tmp_path):
                    time.sleep(chance.uniform(0, 0.05))
            wait_until(lambda: execute(WHYOOM, "attach", job.pid, "--duration", "1ms", cwd=tmp_path).returncode == 0)
            assert finish(job) == ("0 1 65536\n", "", 0)


def test_a_job_may_exit_at_any_moment_of_an_attach(tmp_path, matrix):
    chance = random.Random(6)
    for _ in range(60 if matrix else 10):
        with (
            ready_job(tmp_path, HAZARDS, "static-destruction") as job,
            started(WHYOOM, "attach", job.pid, cwd=tmp_path) as command,
        ):
            wait_until(lambda: "libwhyoom" in maps(job.pid))
            time.sleep(chance.uniform(0, 0.02))
            assert finish(job) == ("destroyed\n", "", 6)
            _, words, status = finish(command)
            assert status in (0, 2) and "has ended" in words, words


@pytest.mark.parametrize("host", ["plain", "abort"])
def test_in_a_container_that_sees_neither_the_library_nor_the_folder(tmp_path, host):
    container = ["unshare", "--user", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if execute(*container, "true").returncode != 0:
        pytest.skip("this system allows no namespaces")
    (tmp_path / "outside").mkdir()
    hide = "; ".join(f"mount -t tmpfs none {folder}" for folder in (LIBRARY.parent, tmp_path / "outside", "/dev/shm"))
    script = f"{hide}; TMPDIR=/dev/shm {HAZARDS} {host}; echo $?"
    with ready_job(tmp_path, *container, "sh", "-c", script) as outer:
        pid = refusal("attach", outer.pid).split("have: ")[1].split()[0]
        with attached(pid, tmp_path / "outside"):
            assert finish(outer)[0] == ("7\n" if host == "plain" else "134\n")
    (trace,) = (tmp_path / "outside").iterdir()
    result = report(trace, "--at", "end")
    assert result["trace"]["complete"] and result["process"]["pid"] != int(pid)
    assert holder_at(result["holders"], SOURCE.with_name("main.cc"), "kept")["bytes"] == 3 * MIB


@root_only
def test_another_users_job_is_refused_with_the_remedy(tmp_path, public):
    for env in ({}, DORMANT):
        with ready_job(tmp_path, HAZARDS, "plain", env=env) as job:
            before = maps(job.pid).count("libwhyoom")
            words = refusal("attach", job.pid, program=[*AS_NOBODY, public / "bin" / "whyoom"])
            assert "belongs to root. Run `whyoom attach` with sudo" in words and "runs on as before" in words
            assert maps(job.pid).count("libwhyoom") == before
            assert finish(job) == ("", "", 7)


@root_only
def test_root_without_the_capability_is_told_how_to_start_the_container(public):
    with idle_job(public, *AS_NOBODY) as job:
        wait_until(lambda: "libcuda" in maps(job.pid))
        words = refusal("attach", job.pid, program=["setpriv", "--bounding-set=-sys_ptrace", WHYOOM])
    assert "--cap-add=SYS_PTRACE" in words


@root_only
def test_under_sudo_the_trace_is_the_owners(public):
    with idle_job(public, *AS_NOBODY) as job:
        wait_until(lambda: "libcuda" in maps(job.pid))
        result = execute(WHYOOM, "attach", job.pid, "--duration", "1ms", cwd=public)
        assert (result.returncode, job.poll()) == (0, None), result.stderr
        mapped(job.pid, "whyoom-control").unlink()
    (trace,) = (public / "whyoom-traces").iterdir()
    assert (trace.stat().st_uid, trace.parent.stat().st_uid) == (65534, 65534)
