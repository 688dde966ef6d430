"""Each host runs bare, preloaded, woken from dormant and attached, and must not be able to tell."""

import contextlib
import glob
import shutil
import sys
import tempfile

import pytest
from harness import JOBS, LIBRARY, MIB, PROGRAMS, ROOT, execute, holder_at, report, simulator_only
from live_jobs import HAZARDS, attached, bytes_at, finish, one_torch, ready_job

pytestmark = simulator_only
MODES = ["preloaded", "dormant", "attached"]
FAULTS = PROGRAMS / "plugins" / "libfaults.so"
SOURCE = ROOT / "tests" / "programs" / "hazards" / "main.cc"


def run_host(folder, mode, *command, beside=(), env=None, library=LIBRARY, words=None):
    """Returns its output, its errors and its status. What `whyoom attach` says is added to `words`."""
    preload = [*beside, *([library] if mode in ("preloaded", "dormant") else [])]
    settings = {
        "LD_PRELOAD": ":".join(map(str, preload)),
        "WHYOOM_OUTPUT": folder / "traces",
        "WHYOOM_DORMANT": int(mode == "dormant"),
        **(env or {}),
    }
    # Not under `folder`: DataLoader workers put a socket there, and hang if its path is over 107 bytes.
    with (
        tempfile.TemporaryDirectory() as temporary,
        ready_job(folder, *command, env={"TMPDIR": temporary, **settings}) as job,
    ):
        late = mode in ("dormant", "attached")
        with attached(job.pid, folder / "traces") if late else contextlib.nullcontext() as command:
            ending = finish(job)
    if late and words is not None:
        words.append(command.words)
    return ending


def compare(folder, mode, *command, **options):
    bare = run_host(folder, "bare", *command, **options)
    assert bare[1] == "" and bare[2] != 3
    assert run_host(folder, mode, *command, **options) == bare
    return bare


def kept_block(folder):
    result = report(folder / "traces", "--at", "end")
    assert result["trace"]["complete"]
    holder = holder_at(result["holders"], SOURCE, "kept")
    assert (holder["bytes"], holder["count"]) == (3 * MIB, 1)
    return result


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("origin", 0),
        ("look-ups", 0),
        ("lock-order", 0),
        ("exceptions", 0),
        ("fork", 0),
        ("exec", 5),
        ("sigwait", 0),
        ("signal-storm", 0),
        ("descriptors", 0),
        ("thread-exit", 0),
        ("static-destruction", 6),
        ("hard-exit", 9),
        ("abort", -6),
        ("daemon-threads", 0),
    ],
)
def test_a_host_cannot_tell_and_its_trace_is_exact(tmp_path, mode, host, status):
    assert compare(tmp_path, mode, HAZARDS, host)[2] == status
    assert len(list((tmp_path / "traces").glob("*.whyoom"))) == 1
    result = kept_block(tmp_path)
    if host != "daemon-threads":
        assert result["devices"][0]["current"]["requested_bytes"] == 3 * MIB


@pytest.mark.parametrize("mode", ["preloaded", "attached"])
def test_no_forked_child_finds_the_loader_locked(tmp_path, mode, matrix):
    forks = 100_000 if matrix and mode == "preloaded" else 3000
    assert run_host(tmp_path, mode, HAZARDS, "forks-beside-threads", env={"FORKS": forks}) == ("0 hung\n", "", 0)


@pytest.mark.parametrize("mode", MODES)
def test_a_library_that_takes_anothers_place_has_its_own_name(tmp_path, mode):
    compare(tmp_path, mode, HAZARDS, "dlclose")
    functions = [frame["function"] for frame in kept_block(tmp_path)["holders"][0]["frames"]]
    assert functions[1:3] == ["large_caller", "call_back"] and "main" in functions


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("when", ["first", "looked-up-later", "looked-up-before", "linked-later", "linked-before"])
def test_the_jobs_profiler_gets_cupti(tmp_path, mode, when):
    assert compare(tmp_path, mode, HAZARDS, f"profiler-{when}", env={"WHYOOM_CUPTI": 1}) == ("1\n", "", 0)
    if mode == "attached":
        (note,) = (note for note in report(tmp_path / "traces")["notes"] if "CUPTI" in note)
        assert ("another tool has it" if when == "first" else "profiler took over") in note
        assert "outside the frameworks' pools are missing" in note
    else:
        kept_block(tmp_path)


def run_with_trouble(folder, mode, host, **options):
    """Returns the one line about it. After an attach, the command prints that and the job prints nothing."""
    assert run_host(folder, "bare", HAZARDS, host, **options) == ("done\n", "", 0)
    words = []
    output, errors, status = run_host(folder, mode, HAZARDS, host, words=words, **options)
    assert (output, status) == ("done\n", 0)
    assert len(errors.splitlines()) == (mode != "attached")
    return errors or words[0]


@pytest.mark.parametrize("mode", MODES)
def test_a_trace_that_can_never_grow_costs_one_line(tmp_path, mode):
    assert "File too large" in run_with_trouble(tmp_path, mode, "ulimit")
    result = report(tmp_path / "traces")
    assert (result["trace"]["complete"], result["verdict"]["cause"]) == (False, "undetermined")


@pytest.mark.parametrize("mode", MODES)
def test_a_disk_that_is_full_to_the_end_costs_one_line_and_no_event(tmp_path, mode):
    assert "No space left" in run_with_trouble(tmp_path, mode, "writes-much", beside=[FAULTS], env={"FAULT": "full"})
    assert kept_block(tmp_path)["devices"][0]["allocations"] == 40_001


@pytest.mark.parametrize(
    ("mode", "fault"),
    [*((mode, fault) for mode in MODES for fault in ("no-mmap", "short-writes")), ("preloaded", "no-mmap-anywhere")],
)
def test_an_awkward_file_system_loses_nothing(tmp_path, mode, fault):
    compare(tmp_path, mode, HAZARDS, "writes-much", beside=[FAULTS], env={"FAULT": fault})
    assert kept_block(tmp_path)["devices"][0]["allocations"] == 40_001


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("host", ["lock-order", "fork"])
def test_beside_jemalloc(tmp_path, mode, host):
    jemalloc = glob.glob("/usr/lib/*/libjemalloc.so.2") or pytest.skip("Debian's libjemalloc2 is not installed")
    compare(tmp_path, mode, HAZARDS, host, beside=jemalloc, env={"MALLOC_CONF": "background_thread:true"})
    kept_block(tmp_path)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("host", ["plain", "thread-exit"])
def test_beside_asan(tmp_path, mode, host):
    compare(tmp_path, mode, PROGRAMS / "hazards_asan", host)
    kept_block(tmp_path)


@pytest.mark.parametrize("mode", MODES)
def test_python_exits_while_daemon_threads_allocate(tmp_path, mode):
    compare(tmp_path, mode, sys.executable, JOBS / "daemon_threads.py", "pause")
    assert report(tmp_path / "traces")["devices"][0]["allocations"] > 0


def test_the_library_works_under_another_name(tmp_path):
    renamed = shutil.copy(LIBRARY, tmp_path / "renamed.so")
    compare(tmp_path, "preloaded", HAZARDS, "lock-order", library=renamed)
    kept_block(tmp_path)
    with ready_job(tmp_path, HAZARDS, "lock-order") as job:
        assert execute(PROGRAMS / "load_again", job.pid, renamed, 1).returncode == 0
        with attached(job.pid, tmp_path / "traces"):
            assert finish(job) == ("", "", 0)
    kept_block(tmp_path)


@pytest.mark.parametrize("mode", MODES)
def test_a_program_that_is_replaced_on_disk_gets_no_wrong_names(tmp_path, mode):
    program = shutil.copy(HAZARDS, tmp_path / "program")
    preload = {"LD_PRELOAD": LIBRARY, "WHYOOM_OUTPUT": "traces", "WHYOOM_DORMANT": int(mode == "dormant")}
    with ready_job(tmp_path, program, "plain", env=None if mode == "attached" else preload) as job:
        program.unlink()
        shutil.copy(PROGRAMS / "scenarios", program)
        with contextlib.nullcontext() if mode == "preloaded" else attached(job.pid, tmp_path / "traces"):
            assert finish(job) == ("", "", 7)
    result = report(tmp_path / "traces")
    (holder,) = result["holders"]
    assert holder["bytes"] == 3 * MIB
    assert not any(frame.get("line") for frame in holder["frames"])
    assert any(str(program) in note for note in result["notes"])


def test_pytorch_workers_exceptions_and_profiler(tmp_path, pytestconfig):
    torch, job = one_torch(pytestconfig), JOBS / "torch_hazards.py"
    output, _, status = run_host(tmp_path, "bare", torch, job)
    assert status == 0 and "profiled True" in output
    for mode in ("preloaded", "attached"):
        folder = tmp_path / mode
        folder.mkdir()
        assert run_host(folder, mode, torch, job)[::2] == (output, 0)
        assert len(list((folder / "traces").glob("*.whyoom"))) == 1
        result = report(folder / "traces", "--at", "end")
        assert result["failure"] is None
        assert bytes_at(result, job, "after the exception") == 5 * MIB
        assert bytes_at(result, job, "after the profiler") == 50 * MIB
