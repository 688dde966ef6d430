import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness import WHYOOM, execute, machine, simulator_only


def doctor(*options, prefix=(), env=None, cwd=None):
    result = execute(*prefix, WHYOOM, "doctor", "--json", *options, env=env, cwd=cwd)
    assert (result.returncode, result.stderr) == (0, "")
    checks = {check["subject"]: check for check in json.loads(result.stdout)["checks"]}
    assert all((check["status"] == "works") == (check["remedy"] is None) for check in checks.values())
    return checks


def environment_with(folder, *files):
    """A Python whose only packages are these files."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    for name in files:
        path = next(folder.glob("lib/*/site-packages")) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return folder / "bin" / "python"


@simulator_only
def test_a_healthy_machine(tmp_path):
    checks = doctor("--python", sys.executable, prefix=machine("--gpus", "2", "--memory", "2G"), cwd=tmp_path)
    assert checks["driver"]["detail"].endswith("2 GPUs; GPU 0 is Simulated GPU, 2 GiB")
    for subject in ("recording", "native stacks", "driver", "other processes", "CUPTI", "Python stacks"):
        assert checks[subject]["status"] == "works"
    assert list(tmp_path.iterdir()) == []


@simulator_only
def test_what_is_missing_has_its_remedy():
    checks = doctor("-o", "/proc/traces", prefix=machine("--no-nvml"), env={"CUDA_VISIBLE_DEVICES": ""})
    assert "CUDA_ERROR_NO_DEVICE" in checks["driver"]["detail"] and "CUDA_VISIBLE_DEVICES" in checks["driver"]["remedy"]
    assert (checks["other processes"]["status"], checks["traces"]["status"]) == ("fails", "fails")
    text = execute(WHYOOM, "doctor", "-o", "/proc/traces").stdout
    assert "/proc/traces cannot be written" in text and "Name another folder with -o" in text


@pytest.mark.parametrize(("scope", "remedy"), [(0, None), (1, "SYS_PTRACE"), (2, "SYS_PTRACE"), (3, "Next time")])
def test_each_yama_setting(scope, remedy):
    """The setting is a plain file in a private mount namespace."""
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    if execute(*private, "true").returncode != 0:
        pytest.skip("this system allows no namespaces")
    pretend = f"mount -t tmpfs none /proc/sys/kernel && mkdir $0 && echo {scope} > $0/ptrace_scope"
    script = f'{pretend} && exec setpriv --bounding-set=-sys_ptrace "$@"'
    check = doctor(prefix=[*private, "sh", "-c", script, "/proc/sys/kernel/yama"])["attach"]
    assert check["remedy"] is None if remedy is None else remedy in check["remedy"] and "--dormant" in check["remedy"]


@pytest.mark.parametrize(
    ("files", "env", "subject", "status", "words"),
    [
        (["torch-2.9.0+cpu.dist-info/x"], {}, "PyTorch", "fails", "without CUDA"),
        (["torch-2.1.2.dist-info/x", "torch/lib/libc10_cuda.so"], {}, "PyTorch", "limited", "2.2 or later"),
        (["torch-2.10.0.dist-info/x", "torch/lib/libc10_cuda.so"], {}, "PyTorch", "limited", "stripped"),
        (["tensorflow-2.19.0.dist-info/x"], {}, "TensorFlow", "works", "2.19.0"),
        (["tensorflow-2.19.0.dist-info/x"], {"TF_GPU_ALLOCATOR": "cuda_malloc"}, "TensorFlow", "limited", "Unset"),
        (["tensorflow-3.0.0.dist-info/x"], {}, "TensorFlow", "limited", "untested"),
        (["jaxlib-0.12.2.dist-info/x"], {}, "JAX", "fails", "no CUDA plugin"),
        (["jaxlib-0.12.2.dist-info/x", "jax_cuda12_pjrt-0.12.2.dist-info/x"], {}, "JAX", "works", "BFC"),
        (["torchvision-0.20.0.dist-info/x"], {}, "frameworks", "limited", "--python"),
    ],
)
def test_python_environments(tmp_path, files, env, subject, status, words):
    check = doctor("--python", environment_with(tmp_path / "it's a $venv", *files), env=env)[subject]
    assert check["status"] == status and words in f"{check['detail']} {check['remedy']}"


def test_a_real_pytorch(torch):
    checks = doctor("--python", torch)
    assert checks["PyTorch"]["status"] == "works"
    assert Path(checks["CUPTI"]["detail"]).is_relative_to(Path(torch).parents[1])


def test_a_python_that_does_not_run_is_an_error():
    result = execute(WHYOOM, "doctor", "--python", "/bin/false")
    assert (result.returncode, result.stderr) == (2, "whyoom: /bin/false is not a Python that runs\n")
