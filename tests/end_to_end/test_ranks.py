import shutil
import sys
from pathlib import Path

import pytest
from harness import JOBS, MIB, WHYOOM, execute, line_of, machine, record, report, simulator_only

pytestmark = simulator_only
JOB = JOBS / "torch_ranks.py"
FOUR_GPUS = ("--gpus", "4", "--memory", "1G")


def check_four_ranks(recording):
    result = recording.report()
    ranks = result["ranks"]
    assert [process["rank"] for process in result["processes"]] == [0, 1, 2, 3]
    assert (ranks["failed_count"], ranks["first_failed"]["rank"], result["process"]["rank"]) == (2, 2, 2)
    assert result["failure"]["device"] == 2
    assert ranks["median"]["rank"] in (0, 1)
    difference = ranks["differences"][0]
    assert difference["frames"][0]["line"] == line_of(JOB, "output")
    assert (difference["bytes"], difference["median_bytes"]) == (result["holders"][0]["bytes"], 200 * MIB)
    (stray,) = ranks["misplaced"]
    assert (stray["kind"], stray["ranks"], stray["owner_rank"], stray["device"]) == ("stray_context", [1, 2, 3], 0, 0)
    assert stray["frame"]["line"] == line_of(JOB, "too early")
    assert "Ranks 1-3 also have a context on rank 0's GPU" in recording.result.stderr
    assert recording.report("--rank", "1")["failure"] is None


def test_torchrun(tmp_path, torch):
    launcher = [Path(torch).with_name("torchrun"), "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=4"]
    check_four_ranks(record(tmp_path, *launcher, JOB, tmp_path, simulator=FOUR_GPUS, status=1))


@pytest.mark.matrix
@pytest.mark.skipif(not shutil.which("mpirun"), reason="scripts/test --matrix installs Open MPI")
def test_mpirun(tmp_path, torch):
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "4"]
    check_four_ranks(record(tmp_path, *launcher, torch, JOB, tmp_path, simulator=FOUR_GPUS, status=1))


def test_ranks_that_each_have_a_launcher_of_their_own_are_one_run(tmp_path):
    """As under `srun whyoom run`. They all use GPU 0."""
    one = f'SLURM_PROCID=$rank "{WHYOOM}" run -o traces -- "$0" "$1"'
    script = f"for rank in 0 1 2; do {one} & done; wait"
    execute(
        *machine("--gpus", "2", "--memory", "8G"),
        "bash",
        "-c",
        script,
        sys.executable,
        JOBS / "meeting.py",
        cwd=tmp_path,
    )
    result = report(tmp_path / "traces")
    assert [process["rank"] for process in result["processes"]] == [0, 1, 2]
    (shared,) = result["ranks"]["misplaced"]
    assert (shared["kind"], shared["ranks"], shared["owner_rank"]) == ("works_there", [1, 2], 0)
