import contextlib
import os
import pty
import re
import subprocess
import time

import pytest
from harness import BUILD, LIBRARY, ROOT, WHYOOM, execute, line_of, machine, simulator_only

pytestmark = simulator_only
SOURCE = ROOT / "tests" / "recorder" / "leaking_job.c"


@contextlib.contextmanager
def leaking_job(folder, rank=0):
    settings = [f"LD_PRELOAD={LIBRARY}", f"WHYOOM_OUTPUT={folder}", f"RANK={rank}", "WHYOOM_RUN_ID=one"]
    command = [*machine(), "env", *settings, BUILD / "tests" / "recorder" / "leaking_job"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        yield job


def take_steps(job, count):
    for _ in range(count):
        job.stdin.write(b".")
        assert job.stdout.read(1) == b"."
        time.sleep(0.001)


def top(*arguments):
    result = execute(WHYOOM, "top", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_leak_shows_with_its_line_its_rate_and_the_steps_left(tmp_path):
    with leaking_job(tmp_path) as job:
        take_steps(job, 100)
        text = top(job.pid, "-n", 1)
        assert f"pid {job.pid}, running" in text
        assert re.search(rf"200 MiB +leaking_job.c:{line_of(SOURCE, 'leaks')}", text)
        assert "Growing by 2 MiB a step" in text
        # The first that does not fit in 1 GiB, less the context, 100 leaked blocks and a batch.
        assert f"({(1024 - 32 - 200 - 20) // 2 + 1} steps)" in text
        assert "\x1b" not in text


def test_it_follows_the_ranks_of_a_folder_until_they_end(tmp_path):
    with leaking_job(tmp_path, rank=0) as first, leaking_job(tmp_path, rank=1) as second:
        take_steps(first, 10)
        take_steps(second, 20)
        with subprocess.Popen(
            [WHYOOM, "top", tmp_path, "--interval", "50ms"], stdout=subprocess.PIPE, text=True
        ) as view:
            assert view.stdout.readline()
            take_steps(second, 30)
            first.stdin.close()
            second.kill()
            last = view.communicate(timeout=60)[0].rpartition("Rank ")[2]
    assert view.returncode == 0
    assert last.startswith(f"1, pid {second.pid}, ")
    assert re.search(rf"0 +{first.pid} +GPU 0 +20 MiB .* ended", last)
    assert re.search(rf"1 +{second.pid} +GPU 0 +100 MiB .* ended", last)
    assert "Rank 0" in top(tmp_path, "--rank", 0)


def test_on_a_terminal_it_redraws_in_place(tmp_path):
    ours, theirs = pty.openpty()
    with leaking_job(tmp_path) as job:
        take_steps(job, 1)
        command = [WHYOOM, "top", tmp_path, "-n", 2, "--interval", "1ms"]
        assert execute(*command, capture_output=False, stdout=theirs, env={"TERM": "xterm"}).returncode == 0
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while part := terminal.read(4096):
            screen += part
    assert screen.count(b"\x1b[H") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "No such file"),
        (["."], None),
        ([".", "--interval", "0"], "--interval"),
        ([__file__], "not a whyoom trace"),
        (["self"], "whyoom attach"),
    ],
)
def test_what_cannot_be_watched_is_named(tmp_path, arguments, message):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as idle:
        result = execute(
            WHYOOM, "top", *(idle.pid if word == "self" else word for word in arguments), "-n", 1, cwd=tmp_path
        )
    assert result.returncode == (2 if message else 0)
    assert message in result.stderr if message else "No allocation" in result.stdout
