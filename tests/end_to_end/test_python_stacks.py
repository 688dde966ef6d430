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
    code = """if True:
        import ctypes
        cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
        cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
        def inner(): return cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(8))
        def compare(a, b): return inner()
        def outer(): ctypes.CDLL("libc.so.6").qsort((ctypes.c_int * 2)(), 2, 4, ctypes.CFUNCTYPE(*[ctypes.c_int] * 3)(compare))
        outer()
    """
    stack = record(tmp_path, python, "-c", code).report()["holders"][0]["stack"]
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
