"""What the tests of the page and of the exports share."""

import importlib
import sys

import pytest
from harness import BUILD, ROOT, execute, record, report


@pytest.fixture(scope="session")
def web_tools():
    result = execute(ROOT / "scripts" / "web", "install", timeout=3600)
    assert result.returncode == 0, result.stderr
    sys.path.append(result.stdout.strip())


@pytest.fixture(scope="session")
def synthetic(reader):
    sys.path.append(str(ROOT / "benchmarks"))
    return importlib.import_module("page_trace")


@pytest.fixture(scope="session")
def leak(tmp_path_factory, torch):
    job = ROOT / "examples" / "leak.py"
    return record(tmp_path_factory.mktemp("leak"), torch, job, simulator=("--memory", "2G"), status=1).folder


@pytest.fixture(scope="session")
def thinned(tmp_path_factory):
    """A recording that outgrew --max-size. Its peak is among the events that are gone."""
    folder = tmp_path_factory.mktemp("thinned")
    settings = {"WHYOOM_OUTPUT": folder, "WHYOOM_MAX_SIZE": "4M"}
    assert execute(BUILD / "tests" / "recorder" / "long_job", 4_000_000, 1, env=settings).returncode == 0
    assert any("--max-size" in note for note in report(folder)["notes"])
    return folder
