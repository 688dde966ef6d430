import importlib
import os
import sys
from pathlib import Path

import pytest
from harness import ROOT, execute, interpreter
from results_folder import ResultsFolder

# Each is a fixture that gives a python, once for every time that its option is given.
FRAMEWORKS = {
    "torch": "--frameworks",
    "tensorflow": "--frameworks",
    "jax": "--matrix",
    "cupy": "--matrix",
    "old_torch": "--matrix",
    "old_tensorflow": "--matrix",
}
# These test what differs between versions. The others need some PyTorch, and take the newest.
EVERY_TORCH = {"test_attach_pools", "test_diagnosis", "test_modules", "test_pytorch", "test_snapshots", "test_whatif"}


def pytest_addoption(parser):
    for name in [*FRAMEWORKS, "python"]:
        option = "--" + name.replace("_", "-")
        parser.addoption(option, action="append", default=[], help="a name for scripts/framework, or a python")
    parser.addoption("--matrix", action="store_true", help="run the long tests, at their full length")
    parser.addoption("--results", metavar="FOLDER", help="write outcomes and tracebacks here as they come")


def pytest_configure(config):
    if folder := config.getoption("results"):
        config.pluginmanager.register(ResultsFolder(folder))


def pytest_generate_tests(metafunc):
    for name, level in FRAMEWORKS.items():
        if name in metafunc.fixturenames:
            absent = pytest.param(None, marks=pytest.mark.skip(reason=f"{name} runs under scripts/test {level}"))
            given = metafunc.config.getoption(name) or [absent]
            newest_only = name == "torch" and metafunc.module.__name__ not in EVERY_TORCH
            metafunc.parametrize(name, given[:1] if newest_only else given, indirect=True)
    if "python" in metafunc.fixturenames:
        metafunc.parametrize("python", [sys.executable, *metafunc.config.getoption("python")], indirect=True)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("matrix") and not config.getoption("matrix"):
            item.add_marker(pytest.mark.skip(reason="long; runs under scripts/test --matrix"))


def environment_fixture(name):
    return pytest.fixture(scope="session", name=name)(lambda request: interpreter(request.param))


globals().update({f"{name}_fixture": environment_fixture(name) for name in [*FRAMEWORKS, "python"]})


@pytest.fixture(scope="session")
def matrix(request):
    return request.config.getoption("matrix")


@pytest.fixture(scope="session")
def cases():
    folder = Path(os.environ.get("WHYOOM_TEST_CASES", "/nonexistent"))
    return folder if folder.is_dir() else pytest.skip("WHYOOM_TEST_CASES names no folder of real logs and recordings")


@pytest.fixture(scope="session")
def reader(tmp_path_factory):
    """The documented way to read a trace, which shares no code with whyoom's own."""
    folder = tmp_path_factory.mktemp("protobuf")
    result = execute("protoc", "--proto_path", ROOT / "trace_format", "--python_out", folder, "trace.proto")
    assert result.returncode == 0, result.stderr
    sys.path += [str(folder), str(ROOT / "examples")]
    return importlib.import_module("read_trace")
