import pickle
import shutil
import sys

import pytest
from harness import JOBS, LIBRARY, PROGRAMS, WHYOOM, execute, machine, preload, record, report

SCENARIOS = PROGRAMS / "scenarios"


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return record(tmp_path_factory.mktemp("fill"), SCENARIOS, "fill", status=1).traces[0]


def refusal(*arguments):
    result = execute(WHYOOM, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr


def test_lib_prints_the_library():
    assert execute(WHYOOM, "lib").stdout == f"{LIBRARY.resolve()}\n"


def test_run_passes_on_words_streams_and_status(tmp_path):
    words = ["--", "[a,b]", "", "-o", "--help", "a b", "report"]
    script = 'cat; printf "<%s>" "$@"; echo oops >&2; exit 42'
    result = execute(WHYOOM, "run", "--", "sh", "-c", script, "sh", *words, input="in", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (42, "in" + "".join(f"<{w}>" for w in words))
    own, ours = result.stderr.splitlines()
    assert own == "oops" and ours.startswith("whyoom: nothing was recorded.")
    assert list(tmp_path.iterdir()) == []
    assert (
        execute(WHYOOM, "run", "echo", "-o", "[a,b]", "report", "--", "x", cwd=tmp_path).stdout
        == "-o [a,b] report -- x\n"
    )


def test_run_leaves_signal_handling_as_it_was(tmp_path):
    show = ["grep", "^Sig[BI]", "/proc/self/status"]
    assert execute(WHYOOM, "run", "--", *show, cwd=tmp_path).stdout == execute(*show).stdout


def test_run_names_a_command_that_cannot_start(tmp_path):
    result = execute(WHYOOM, "run", "--", "no-such-program", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (127, "whyoom: no-such-program: No such file or directory\n")
    assert "needs a command" in refusal("run")
    assert "no option --bogus" in refusal("run", "--bogus", "--", "true")


def test_bad_input_gets_status_2_and_its_cause(tmp_path, trace):
    damaged = bytearray(trace.read_bytes())
    damaged[len(damaged) // 2] ^= 0x55
    for name, content in {"empty": b"", "text": b"hello, world\n", "damaged": damaged}.items():
        (tmp_path / name).write_bytes(content)
    assert "missing: No such file or directory" in refusal("report", tmp_path / "missing")
    assert "empty: the file is empty" in refusal("report", tmp_path / "empty")
    assert "text: not a whyoom trace" in refusal("report", tmp_path / "text")
    assert "damaged: damaged: the chunk at byte" in refusal("report", tmp_path / "damaged")
    assert "holds no .whyoom file" in refusal("report", tmp_path)
    assert "not a whyoom trace" in refusal("report", "/dev/zero")
    assert "--at takes" in refusal("report", trace, "--at", "noon")
    assert "the trace ends after" in refusal("report", trace, "--at", "1h")
    assert "did not use GPU 3" in refusal("report", trace, "--device", 3)
    assert "no trace is of rank 4" in refusal("report", trace, "--rank", 4)
    assert "required" in refusal("report")


def test_report_reads_a_pipe(trace):
    result = execute(WHYOOM, "report", "-", input=trace.read_bytes(), text=False, errors=None)
    assert b"Cause: a leak" in result.stdout


def test_the_verdict_does_not_depend_on_the_moment(trace):
    verdicts = [report(trace, "--at", moment)["verdict"] for moment in ("failure", "peak", "end", "0ms")]
    assert verdicts == [report(trace)["verdict"]] * 4
    assert report(trace, "--at", "0ms")["holders"] == []


def test_a_folder_means_its_newest_run(tmp_path):
    record(tmp_path, SCENARIOS, "fill", status=1)
    two_ranks = f"RANK=0 {SCENARIOS} forks; RANK=1 {SCENARIOS} oversized"
    recording = record(tmp_path, "sh", "-c", two_ranks, status=1)
    result = recording.report()
    assert [(process["rank"], process["failed"]) for process in result["processes"]] == [(0, False), (1, True)]
    assert result["verdict"]["cause"] == "oversized_request"
    assert "2 processes, leaving out 1 older trace" in result["notes"][0]
    assert recording.report("--rank", 0)["verdict"]["cause"] == "none"


def test_a_run_that_records_nothing_says_so_and_hides_the_one_before(tmp_path):
    (older,) = record(tmp_path, SCENARIOS, "forks").traces
    lost = record(tmp_path, "sh", "-c", f"export LD_PRELOAD=libm.so.6; {SCENARIOS} fill", status=1)
    assert "nothing was recorded" in lost.result.stderr and "LD_PRELOAD" in lost.result.stderr
    for command in (["report"], ["check", "--max-peak", "1T"], ["whatif"], ["diff", older]):
        words = refusal(*command, lost.folder)
        assert "the newest run has recorded nothing" in words and str(older) in words
    assert report(older)["verdict"]["cause"] == "none"
    assert preload(tmp_path, SCENARIOS, "fill", env={"WHYOOM_OUTPUT": lost.folder}).result.returncode == 1
    assert report(lost.folder)["verdict"]["cause"] == "capacity"
    later = record(tmp_path, SCENARIOS, "oversized", status=1)
    assert later.report()["verdict"]["cause"] == "oversized_request"
    assert sorted(later.folder.iterdir()) == later.traces


@pytest.mark.parametrize(
    "option",
    ["report --html", *(f"export --format {name} -o" for name in ("csv", "pprof", "perfetto", "torch-snapshot"))],
)
def test_an_output_replaces_only_an_earlier_output(tmp_path, trace, option):
    for content in (b"\nepoch 1\n", b"<!doctype html>\n<title>Results</title>", pickle.dumps({"segments": []}, 4)):
        (tmp_path / "first.log").write_bytes(content)
        assert "first.log exists, and is not" in refusal(*option.split(), tmp_path / "first.log", trace)
        assert (tmp_path / "first.log").read_bytes() == content
    (tmp_path / "output").touch()
    for _ in range(2):
        assert execute(WHYOOM, *option.split(), tmp_path / "output", trace).returncode == 0
    assert (tmp_path / "output").stat().st_size > 0


SWAPS = {
    "unchanged": "true",
    "file-added-beside": "touch code/other.py",
    "copied-with-its-time": "cp -p old/job.py code/job.py",
    "moved-over": "mv old/job.py code/job.py",
    "folder-swapped": "mv code gone; mv old code",
    "link-swapped": "ln -sfn old current",
}


@pytest.mark.parametrize("swap", SWAPS)
def test_a_source_file_that_was_swapped_in_the_run_is_not_quoted(tmp_path, swap):
    line = "block = driver.allocate(1 << 20)"
    for folder, last in (("old", "wrong = 1"), ("code", line)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "job.py").write_text(
            f"import driver, os, sys\ndriver.start()\n{last}\nos.system(sys.argv[1])"
        )
    (tmp_path / "current").symlink_to("code")
    recording = record(
        tmp_path, sys.executable, "current/job.py", f"sleep .05; {SWAPS[swap]}", env={"PYTHONPATH": JOBS}
    )
    frame = recording.report()["holders"][0]["frames"][-1]
    assert (frame["line"], frame.get("source")) == (3, line if swap in ("unchanged", "file-added-beside") else None)


def test_preloaded_runs_are_told_apart(tmp_path):
    preload(tmp_path, "sh", "-c", f"{SCENARIOS} fill; {SCENARIOS} oversized")
    assert len(report(tmp_path / "whyoom-traces")["processes"]) == 1
    assert len(preload(tmp_path, SCENARIOS, "crowded").report()["processes"]) == 2


def test_run_stores_names_and_a_bare_trace_checks_build_ids(tmp_path):
    program = tmp_path / "job"
    shutil.copy2(SCENARIOS, program)
    sealed, bare = record(tmp_path, program, "fill", status=1), preload(tmp_path, program, "fill")
    assert bare.report()["holders"][0]["frames"][0]["function"] == "grow"

    shutil.copy2(PROGRAMS / "driver_13", program)
    frame = sealed.report()["holders"][0]["frames"][0]
    assert (frame["function"], frame["source"]) == ("grow", "return cudaMalloc(&block, bytes);  // grows")
    result = bare.report()
    assert {frame["function"] for frame in result["holders"][0]["stack"] if frame["module"] == str(program)} == {""}
    assert any("job has changed since the job ran" in note for note in result["notes"])


def test_run_takes_in_the_journal_of_a_killed_job(tmp_path):
    recording = record(tmp_path, SCENARIOS, "back-off", status=-9)
    assert list(recording.folder.iterdir()) == recording.traces
    assert recording.report()["trace"]["complete"]


def test_run_from_a_path_with_a_space(tmp_path):
    prefix = tmp_path / "my tools"
    for part in (WHYOOM, LIBRARY):
        shutil.copytree(part.parent, prefix / part.parent.name)
    result = execute(*machine(), prefix / "bin" / "whyoom", "run", "--", SCENARIOS, "fill", cwd=tmp_path)
    assert "Cause: a leak" in result.stderr
