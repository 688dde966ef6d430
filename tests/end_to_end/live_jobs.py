"""Jobs that keep running while a test attaches to them."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from harness import PATIENCE, PROGRAMS, WHYOOM, execute, holder_at, interpreter, machine

HAZARDS = PROGRAMS / "hazards"


def end_hung(process):
    """Prints where each of its threads is, since a hang may not come again."""
    try:
        if debugger := shutil.which("gdb") or shutil.which("cuda-gdb"):
            print(
                execute(
                    debugger, "-batch", "-p", process.pid, "-ex", "thread apply all backtrace 30", timeout=20
                ).stdout
            )
    finally:
        process.kill()


@contextlib.contextmanager
def started(*command, env=None, patience=PATIENCE, **options):
    """A process that is ended with the block, or if it hangs."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    with subprocess.Popen([str(word) for word in command], env=environment, **pipes, **options) as process:
        watchdog = threading.Timer(patience, end_hung, [process])
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


@contextlib.contextmanager
def ready_job(folder, *command, env=None, simulator=(), **options):
    """A job that has said "ready". `env` is for the job alone."""
    settings = [f"{name}={value}" for name, value in (env or {}).items()]
    with started(*machine(*simulator), "env", *settings, *command, cwd=folder, **options) as job:
        assert job.stdout.readline() == "ready\n", job.stderr.read()
        yield job


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def journals():
    """The permissions of each journal on this machine, by its key."""
    segments = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    return {int(key): mode for key, _, mode, *_ in segments if int(key) >> 16 == 0x7779}


def journal_of(pid):
    """As it starts, a job maps dead jobs' journals too."""
    keys = []

    def has_only_its_own():
        keys[:] = re.findall(r"/SYSV(7779\w{4})", Path(f"/proc/{pid}/maps").read_text())
        return len(keys) == 1

    wait_until(has_only_its_own)
    return int(keys[0], 16)


def ask(job, line=""):
    job.stdin.write(line + "\n")
    job.stdin.flush()
    return job.stdout.readline()


def finish(job):
    """Lets it run to its end."""
    job.stdin.close()
    return job.stdout.read(), job.stderr.read(), job.wait()


@contextlib.contextmanager
def attached(pid, traces, *options):
    """Detaches at the end of the block, unless the job has ended by then. The command's `words` are then set."""
    with started(WHYOOM, "attach", pid, "-o", traces, *options) as command:
        first = command.stderr.readline()
        assert first.startswith("whyoom: attached to"), first + command.stderr.read()
        yield command
        command.send_signal(signal.SIGINT)
        output, errors, status = finish(command)
        assert status == 0, errors
        command.words = errors + output


def bytes_at(result, path, comment):
    return holder_at([holder for holder in result["holders"] if holder["frames"]], path, comment)["bytes"]


def one_torch(config):
    """For what does not depend on PyTorch's version."""
    names = config.getoption("torch") or pytest.skip("torch runs under scripts/test --frameworks")
    return interpreter(names[0])
