import fcntl
import os
import pty
import re
import shutil
import struct
import subprocess
import termios
import time

import pytest
from harness import PROGRAMS, WHYOOM, execute, record, simulator_only

ESCAPE = re.compile(r"\x1b\[[0-9;]*m")


def on_terminal(*arguments, columns=80, feed=None, **environment):
    reader, writer = pty.openpty()
    fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    process = subprocess.Popen(
        [WHYOOM, *arguments],
        stdin=subprocess.PIPE,
        stdout=writer,
        stderr=writer,
        env={**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0),
    )
    os.close(writer)
    output = b""
    if feed:
        process.stdin.write(feed[:10])
        process.stdin.flush()
        deadline = time.monotonic() + 60
        while b"reading" not in output and time.monotonic() < deadline:
            output += os.read(reader, 4096)
        process.stdin.write(feed[10:])
    process.stdin.close()
    try:
        while part := os.read(reader, 4096):
            output += part
    except OSError:
        pass  # the terminal's other end has closed
    os.close(reader)
    assert process.wait() == 0
    return output.decode().replace("\r\n", "\n")


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    return record(tmp_path_factory.mktemp("job"), PROGRAMS / "scenarios", "fill", status=1)


@simulator_only
def test_colour_and_bars_appear_only_on_a_terminal(failed):
    coloured = on_terminal("report", failed.folder)
    assert ESCAPE.search(coloured) and "█" in coloured
    assert on_terminal("report", failed.folder, NO_COLOR="1") == ESCAPE.sub("", coloured)
    piped = execute(WHYOOM, "report", failed.folder).stdout
    assert "\x1b" not in piped and "█" not in piped


@simulator_only
@pytest.mark.parametrize("columns", [40, 60, 80])
def test_lines_fit_the_terminal_and_sentences_stay_whole(failed, columns):
    text = on_terminal("report", failed.folder, columns=columns, NO_COLOR="1")
    # A path is never broken, so that it can be copied.
    assert [line for line in text.splitlines() if len(line) > columns and "/" not in line] == []
    assert " ".join(failed.report()["verdict"]["summary"].split()) in " ".join(text.split())


@simulator_only
def test_a_slow_read_shows_progress_and_clears_it(failed):
    output = on_terminal("report", "-", feed=failed.traces[0].read_bytes(), NO_COLOR="1")
    progress, report = output.rsplit("\r\x1b[K", 1)
    assert "reading" in progress and report.startswith("Out of memory")


def test_every_command_has_help_with_an_example():
    listing = execute(WHYOOM, "--help").stdout
    commands = re.findall(r"^  ([a-z]+)  ", listing, re.MULTILINE)
    assert {"run", "report", "lib", "completion"} <= set(commands)
    for command in commands:
        assert f"whyoom {command}" in execute(WHYOOM, command, "--help").stdout.split("Examples:")[1]


COMPLETIONS = [
    ("rep", ["report"]),
    ("report --js", ["--json"]),
    ("report x --at p", ["peak"]),
    ("completion z", ["zsh"]),
]


@pytest.mark.parametrize(("typed", "offered"), [*COMPLETIONS, ("report trace", [])])
def test_bash_completion(typed, offered):
    script = 'source <("$1" completion bash); COMP_WORDS=(whyoom $2); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _whyoom'
    result = execute("bash", "-c", script + '; echo "${COMPREPLY[@]}"', "bash", WHYOOM, typed)
    assert (result.stdout.split(), result.stderr) == (offered, "")


@pytest.mark.skipif(not shutil.which("fish"), reason="scripts/test --matrix installs fish")
@pytest.mark.parametrize(("typed", "offered"), COMPLETIONS)
def test_fish_completion(tmp_path, typed, offered):
    script = '$argv[1] completion fish | source; complete -C "whyoom $argv[2]"'
    result = execute("fish", "-c", script, WHYOOM, typed, cwd=tmp_path, env={"HOME": tmp_path})
    assert [line.split("\t")[0] for line in result.stdout.splitlines()] == offered


@pytest.mark.skipif(not shutil.which("zsh"), reason="scripts/test --matrix installs zsh")
def test_zsh_completion_loads(tmp_path):
    script = 'source <("$1" completion zsh); print $_comps[whyoom]'
    result = execute("zsh", "-c", script, "zsh", WHYOOM, env={"HOME": tmp_path})
    assert "_whyoom" in result.stdout and result.stderr == ""
