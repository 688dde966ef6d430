"""One failing worker under real Slurm and real Ray. Their daemons are private to the test, on the loopback address."""

import contextlib
import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from harness import JOBS, LIBRARY, MIB, WHYOOM, execute, interpreter, line_of, machine, report, simulator_only

pytestmark = [simulator_only, pytest.mark.matrix]
JOB = JOBS / "cluster_worker.py"
RAY_HOST = "127.0.0.2"  # Ray would replace 127.0.0.1 with the machine's public address


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(ready):
    deadline = time.monotonic() + 60
    while not ready():
        assert time.monotonic() < deadline, "see the daemons' log in the test's folder"
        time.sleep(0.2)


@pytest.fixture
def daemon(tmp_path):
    started = []

    def start(*command):
        words = [str(word) for word in command]
        started.append(subprocess.Popen(words, stdout=log, stderr=log, cwd=tmp_path, start_new_session=True))
        return started[-1]

    with open(tmp_path / "daemons.log", "w") as log:
        yield start
    for process in reversed(started):
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def short_folder():
    """For Ray's sockets, whose paths may have 107 bytes at most."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield folder


def check_one_report(folder):
    result = report(folder)
    assert [process["rank"] for process in result["processes"]] == [0, 1, 2]
    assert (result["ranks"]["failed_count"], result["failure"]["device"]) == (1, 2)
    assert (result["verdict"]["cause"], result["failure"]["requested_bytes"]) == ("capacity", 64 * MIB)
    assert line_of(JOB, "fails") in [frame["line"] for frame in result["failure"]["frames"]]
    assert not any("Stop process" in fix for fix in result["verdict"]["fixes"])
    return result


@pytest.mark.skipif(not shutil.which("srun"), reason="scripts/test --matrix installs Slurm")
def test_slurm(tmp_path, daemon, monkeypatch):
    host, user, munge = socket.gethostname().split(".")[0], getpass.getuser(), tmp_path / "munge"
    (tmp_path / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost={host}(127.0.0.1)
        SlurmctldPort={free_port()}
        SlurmdPort={free_port()}
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        AuthInfo=socket={munge}
        SlurmUser={user}
        SlurmdUser={user}
        StateSaveLocation={tmp_path}
        SlurmdSpoolDir={tmp_path}
        SlurmctldPidFile={tmp_path}/slurmctld.pid
        SlurmdPidFile={tmp_path}/slurmd.pid
        ProctrackType=proctrack/pgid
        SlurmdParameters=config_overrides
        NodeName={host} NodeAddr=127.0.0.1 CPUs=4
        PartitionName=all Nodes={host} Default=YES
    """)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    munge.with_suffix(".key").write_bytes(os.urandom(64))
    files = [f"--{kind}-file={munge}.{kind}" for kind in ("key", "pid", "seed")]
    daemon("/usr/sbin/munged", "--foreground", "--force", f"--socket={munge}", *files)
    wait_until(munge.exists)
    daemon("/usr/sbin/slurmctld", "-D")
    daemon("/usr/sbin/slurmd", "-D")
    wait_until(lambda: execute("sinfo", "--noheader", "--format=%t").stdout.strip() == "idle")
    step = ["srun", "--ntasks=3", WHYOOM, "run", "-o", "traces", "--", sys.executable, JOB, tmp_path]
    result = execute(*machine("--gpus", "3"), *step, cwd=tmp_path)
    assert result.returncode == 1, result.stderr
    assert check_one_report(tmp_path / "traces")["process"]["rank"] == 2


def test_ray_on_two_nodes(tmp_path, short_folder, daemon, monkeypatch):
    python, port = interpreter("ray"), free_port()
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())
    start = [*machine("--gpus", "3"), "env", f"LD_PRELOAD={LIBRARY}", f"WHYOOM_OUTPUT={tmp_path / 'traces'}"]
    start += [Path(python).with_name("ray"), "start", "--block", f"--node-ip-address={RAY_HOST}", "--num-cpus=2"]
    start += ["--num-gpus=0", "--object-store-memory=80000000"]
    daemon(
        *start,
        "--head",
        f"--port={port}",
        "--include-dashboard=false",
        f"--temp-dir={short_folder}",
        '--resources={"head": 2}',
    )
    wait_until(lambda: "Ray runtime started" in (tmp_path / "daemons.log").read_text())
    daemon(*start, f"--address={RAY_HOST}:{port}", '--resources={"other": 1}')
    result = execute(python, JOB, tmp_path, f"{RAY_HOST}:{port}", timeout=90)
    assert result.returncode == 0, result.stderr
    check_one_report(tmp_path / "traces")
