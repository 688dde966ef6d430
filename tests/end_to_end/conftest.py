import importlib
import sys

import pytest
from harness import ROOT, execute, interpreter


def pytest_addoption(parser):
    parser.addoption("--torch", action="append", default=[], help="a name for scripts/framework, or a python")
    parser.addoption("--old-torch", help="the same, for a version before 2.2")
    parser.addoption("--python", action="append", default=[], help="the same, for the stack tests")


def pytest_generate_tests(metafunc):
    if "torch" in metafunc.fixturenames:
        absent = pytest.param(None, marks=pytest.mark.skip(reason="PyTorch runs under scripts/test --frameworks"))
        metafunc.parametrize("torch", metafunc.config.getoption("torch") or [absent], indirect=True)
    if "python" in metafunc.fixturenames:
        metafunc.parametrize("python", [sys.executable, *metafunc.config.getoption("python")], indirect=True)


@pytest.fixture
def torch(request):
    return interpreter(request.param)


@pytest.fixture
def old_torch(request):
    return interpreter(request.config.getoption("old_torch") or pytest.skip("runs under scripts/test --matrix"))


@pytest.fixture
def python(request):
    return interpreter(request.param)


@pytest.fixture(scope="session")
def reader(tmp_path_factory):
    """The documented way to read a trace, which shares no code with whyoom's own."""
    folder = tmp_path_factory.mktemp("protobuf")
    result = execute("protoc", "--proto_path", ROOT / "trace_format", "--python_out", folder, "trace.proto")
    assert result.returncode == 0, result.stderr
    sys.path += [str(folder), str(ROOT / "examples")]
    return importlib.import_module("read_trace")
