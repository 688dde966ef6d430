import itertools
import json

from harness import JOBS, PROGRAMS, execute, preload, record, simulator_only


def test_stacks_equal_getframe(tmp_path, python):
    recording = record(tmp_path, python, JOBS / "python_stacks.py", env={"LC_ALL": "C.UTF-8"})
    expected = json.loads(recording.result.stdout)
    printed = execute(PROGRAMS / "print_stacks", *recording.traces)
    stacks = json.loads(printed.stdout)
    assert len(expected) == 1800
    assert stacks.keys() == expected.keys()
    for size, stack in stacks.items():
        assert [frame[:3] for frame in stack if not frame[3]] == expected[size]
        # ctypes calls the driver, so native frames come first, and the interpreter's own are gone.
        assert stack[0][3] and not any(frame[2] == "_PyEval_EvalFrameDefault" for frame in stack)


def test_native_frames_lie_between_the_python_ones(tmp_path, python):
    stack = record(tmp_path, python, JOBS / "python_callback.py").report()["holders"][0]["stack"]
    order = [
        frame["function"] if "module" not in frame else "libc"
        for frame in stack
        if "libc.so" in frame.get("module", "libc.so")
    ]
    assert [name for name, _ in itertools.groupby(order)][:5] == ["inner", "compare", "libc", "outer", "<module>"]


@simulator_only
def test_exit_while_daemon_threads_allocate(tmp_path, python):
    for _ in range(10):
        result = preload(tmp_path, python, JOBS / "daemon_threads.py", env={"PYTHONMALLOC": "debug"}).result
        assert (result.returncode, result.stderr) == (0, "")
