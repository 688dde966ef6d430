"""Time on a GPU is rare, so scripts/gpu-check is tried here, on the simulator."""

import gzip
import json
import os
import sys
from pathlib import Path

import pytest
from harness import ROOT, execute, interpreter, machine, simulator_only

pytestmark = simulator_only
GPU_CHECK = ROOT / "scripts" / "gpu-check"


def test_a_run_that_is_killed_keeps_its_outcomes_and_tracebacks(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "from results_folder import ResultsFolder\n"
        "def pytest_configure(config): config.pluginmanager.register(ResultsFolder('results'))"
    )
    (tmp_path / "test_cut.py").write_text(
        "import os\n"
        "def test_fails(tmp_path): (tmp_path / 'a.whyoom').touch(); assert 1 + 1 == 3\n"
        "def test_dies(): os.kill(os.getpid(), 9)"
    )
    execute(sys.executable, "-m", "pytest", cwd=tmp_path, env={"PYTHONPATH": Path(__file__).parent})
    outcomes = [line.split()[0] for line in (tmp_path / "results/outcomes.txt").read_text().splitlines()]
    assert outcomes == ["started", "failed", "started"]
    assert "assert (1 + 1) == 3" in (tmp_path / "results/test_fails.txt").read_text()
    assert (tmp_path / "results/test_fails.a.whyoom").exists()


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def assert_the_simulator_agrees(folder, truth):
    """Within 1%, on the PyTorch release that the truth is from."""
    python = interpreter("torch-" + truth["versions"]["torch"].split("+")[0])
    script = ROOT / "benchmarks" / "calibration.py"
    result = execute(*machine("--memory", truth["total_bytes"]), python, script, folder, "--only", truth["workload"])
    assert result.returncode == 0, result.stderr
    assert load(folder / f"{truth['workload']}.json.gz")["peak"] == pytest.approx(truth["peak"], rel=0.01)


@pytest.mark.matrix
def test_every_part_passes_from_the_bundle(tmp_path):
    if "WHYOOM_TEST_WHEEL" not in os.environ:
        pytest.skip("the bundle has the wheel's binaries, which need micromamba")
    env = {"WHYOOM_BUNDLE": tmp_path / "bundle", "PYTHON": interpreter("torch-2.11.0")}
    for arguments in (["--prepare"], ["--simulate", "-o", tmp_path]):
        result = execute(GPU_CHECK, *arguments, env=env, timeout=2000)
        assert result.returncode == 0, result.stdout + result.stderr
    assert len(list(tmp_path.glob("calibrate/*.json.gz"))) == 8 and len(list(tmp_path.glob("overhead/*.json"))) == 3
    assert "passed tests/end_to_end/test_cupti.py" in (tmp_path / "record" / "outcomes.txt").read_text()
    assert_the_simulator_agrees(tmp_path, load(tmp_path / "calibrate" / "llama.json.gz"))


@pytest.mark.matrix
@pytest.mark.parametrize("workload", ["llama", "attention-flash", "attention-efficient", "attention-math"])
def test_the_simulator_against_a_real_gpu(tmp_path, workload):
    """The other workloads need libraries that the simulator lacks."""
    path = Path(os.environ.get("WHYOOM_TEST_CALIBRATION", "/nonexistent"), f"{workload}.json.gz")
    if not path.exists():
        pytest.skip("WHYOOM_TEST_CALIBRATION names no folder that `scripts/gpu-check calibrate` filled")
    assert_the_simulator_agrees(tmp_path, load(path))
