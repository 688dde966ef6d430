"""A job under `whyoom run` gets the signals that it would get without it."""

import contextlib
import os
import pty
import select
import signal
import sys
import time
from pathlib import Path

import pytest
from harness import WHYOOM, driver_job, machine, report
from live_jobs import ask, finish, started, wait_until

# The wakeup descriptor gets a byte for each delivery, where Python's handlers would merge them.
COUNTS = """
import os, signal, sys
reader, writer = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(writer)
for number in map(int, sys.argv[1:]):
    signal.signal(number, lambda *_: None)
print(os.getpid(), flush=True)
while sys.stdin.readline():
    os.write(writer, b"0")
    print(*os.read(reader, 999)[:-1], flush=True)
"""
LATER = 0.25  # a second delivery would have come by then


@contextlib.contextmanager
def counting_job(folder, *handled, prefix=()):
    """In a group of its own within this session, as a shell starts it."""
    command = [WHYOOM, "run", "--", *prefix, sys.executable, "-c", COUNTS, *map(int, handled)]
    with started(*command, cwd=folder, preexec_fn=os.setpgrp) as launcher:
        yield launcher, int(launcher.stdout.readline())


def deliveries(launcher, expected=1):
    seen = []
    wait_until(lambda: seen.extend(ask(launcher).split()) or len(seen) >= expected)
    time.sleep(LATER)
    return [int(number) for number in seen + ask(launcher).split()]


def state(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def send(target, launcher, number):
    if target == "group":
        return os.killpg(launcher.pid, number)
    # A scheduler signals each process of the job's cgroup in turn.
    for pid in [launcher.pid, *(children(launcher.pid) if target == "each" else [])]:
        os.kill(pid, number)


@pytest.mark.parametrize("target", ["group", "run", "each"])
def test_each_signal_comes_once(tmp_path, target):
    numbers = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTERM, signal.SIGCONT]
    numbers += [signal.SIGTSTP, signal.SIGWINCH, signal.SIGRTMIN]
    with counting_job(tmp_path, *numbers) as (launcher, _):
        for number in numbers:
            send(target, launcher, number)
            assert deliveries(launcher) == [number]
        assert finish(launcher)[2] == 0


def test_signals_to_the_group_and_to_run_do_not_hide_each_other(tmp_path):
    with counting_job(tmp_path, signal.SIGUSR1, signal.SIGRTMIN) as (launcher, _):
        for target in ("group", "run", "run", "group", "group", "run"):
            send(target, launcher, signal.SIGUSR1)
            assert deliveries(launcher) == [signal.SIGUSR1]
        for target in ["group"] * 5 + ["run"] * 3:
            send(target, launcher, signal.SIGRTMIN)
        assert deliveries(launcher, 8) == [signal.SIGRTMIN] * 8


def test_a_job_in_a_group_of_its_own_gets_the_groups_signal(tmp_path):
    with counting_job(tmp_path, signal.SIGINT, prefix=["setsid"]) as (launcher, _):
        send("group", launcher, signal.SIGINT)
        assert deliveries(launcher) == [signal.SIGINT]


@pytest.mark.parametrize("stop", [signal.SIGTSTP, signal.SIGSTOP])
@pytest.mark.parametrize("stopped", ["group", "run"])
@pytest.mark.parametrize("continued", ["group", "run", "job"])
def test_stop_and_continue(tmp_path, stop, stopped, continued):
    if (stop, stopped, continued) == (signal.SIGSTOP, "group", "job"):
        pytest.skip("the rest of the group stays stopped, as it would without whyoom")
    with counting_job(tmp_path, signal.SIGCONT) as (launcher, job):
        send(stopped, launcher, stop)
        assert os.WSTOPSIG(os.waitpid(launcher.pid, os.WUNTRACED)[1]) == stop
        wait_until(lambda: state(job) == "T")
        time.sleep(LATER)
        os.kill(job, signal.SIGCONT) if continued == "job" else send(continued, launcher, signal.SIGCONT)
        wait_until(lambda: "T" not in (state(job), state(launcher.pid)))
        assert deliveries(launcher) == [signal.SIGCONT]
        assert finish(launcher)[2] == 0


def test_ctrl_c_on_a_terminal_comes_once_and_the_job_reads_the_terminal(tmp_path):
    pid, terminal = pty.fork()
    if pid == 0:
        os.chdir(tmp_path)
        os.execv(WHYOOM, [WHYOOM, "run", "--", sys.executable, "-c", COUNTS, "2"])
    os.read(terminal, 99)
    for keys in (b"\x03", b"\n"):
        time.sleep(LATER)
        os.write(terminal, keys)
    screen = b""
    while not screen.strip(b"^C\r\n") and select.select([terminal], [], [], 30)[0]:
        screen += os.read(terminal, 99)
    os.write(terminal, b"\x04")
    assert screen.split()[-1:] == [b"2"] and screen.count(b"2") == 1
    assert os.waitpid(pid, 0)[1] == 0
    os.close(terminal)


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
@pytest.mark.parametrize("target", ["group", "run"])
def test_run_seals_the_trace_gives_the_verdict_and_dies_of_the_jobs_signal(tmp_path, target, sent):
    job = driver_job("import signal; signal.signal(2, signal.SIG_DFL); start()\ntry: run_out()\nfinally: pause()")
    with started(*machine(), WHYOOM, "run", "--", *job, cwd=tmp_path, preexec_fn=os.setpgrp) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        send(target, launcher, sent)
        assert launcher.wait(30) == -sent
        assert "Out of memory on GPU 0" in launcher.stderr.read()
    result = report(tmp_path / "whyoom-traces")
    assert result["trace"]["complete"] and f"ended by signal {sent:d}" in " ".join(result["notes"])


def test_the_job_and_its_workers_die_when_run_is_killed(tmp_path):
    script = "setsid sleep 600 & echo $$ $!; wait"
    with started(WHYOOM, "run", "--", "sh", "-c", script, cwd=tmp_path) as launcher:
        processes = [*map(int, launcher.stdout.readline().split()), *children(launcher.pid)]
        launcher.kill()
        wait_until(lambda: {state(pid) for pid in processes} == {"Z"})


def test_a_job_that_ends_by_itself_leaves_its_daemon_running(tmp_path):
    with started(WHYOOM, "run", "--", "sh", "-c", "sleep 600 >&- 2>&- & echo $!", cwd=tmp_path) as launcher:
        daemon = int(finish(launcher)[0])
    time.sleep(LATER)
    assert state(daemon) == "S"
    os.kill(daemon, signal.SIGKILL)
