"""Each way of installing, outside the checkout, followed by a first failure."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from harness import BUILD, PROGRAMS, ROOT, execute, line_of, machine, simulator_only

pytestmark = simulator_only
SOURCE = ROOT / "tests" / "programs" / "scenarios.c"
OLD_SOURCE = ROOT / "tests" / "programs" / "old_glibc.c"


def succeed(*command, **options):
    result = execute(*command, timeout=3600, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def explains_a_failure(whyoom, folder, program=PROGRAMS / "scenarios"):
    assert Path(succeed(whyoom, "lib")).is_relative_to(folder)
    run = execute(*machine(), whyoom, "run", "--", program, "fill", cwd=folder)
    assert run.returncode == 1 and "Cause: a leak" in run.stderr, run.stderr
    result = json.loads(succeed(whyoom, "report", "--json", "whyoom-traces", cwd=folder))
    assert line_of(SOURCE, "fills") in [frame["line"] for frame in result["holders"][0]["frames"]]


def pip_install(environment, requirement, **options):
    succeed(sys.executable, "-m", "venv", environment)
    succeed(environment / "bin" / "python", "-m", "pip", "install", "--quiet", requirement, **options)
    return environment / "bin" / "whyoom"


@pytest.fixture
def wheel():
    """scripts/test builds it beforehand, on all cores."""
    return Path(
        os.environ.get("WHYOOM_TEST_WHEEL")
        or pytest.skip("scripts/test --frameworks builds the wheel, with micromamba")
    )


def test_cmake_install(tmp_path):
    succeed("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    explains_a_failure(tmp_path / "prefix" / "bin" / "whyoom", tmp_path)


def test_the_wheel_in_a_path_with_a_space(tmp_path, wheel):
    explains_a_failure(pip_install(tmp_path / "my environment", wheel), tmp_path)


def test_the_wheel_is_small_and_needs_only_an_old_glibc(tmp_path, wheel):
    assert wheel.stat().st_size < 10_000_000 and "manylinux_2_17" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    (notices,) = tmp_path.glob("*.dist-info/licenses")
    assert {"LICENSE", "elfutils", "libunwind", "libprotobuf", "zstd"} <= {path.name for path in notices.iterdir()}
    binaries = [path for path in tmp_path.glob("*.data/**/*") if path.is_file()]
    assert sorted(path.name for path in binaries) == ["libwhyoom-unwind.so", "libwhyoom.so", "whyoom"]
    for binary in binaries:
        dynamic = succeed("readelf", "--dynamic", "--version-info", binary)
        assert "RPATH" not in dynamic and "RUNPATH" not in dynamic
        for needed in re.findall(r"Shared library: \[(.*?)[.-]", dynamic):
            assert needed in {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libgcc_s", "ld"}
        assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", dynamic)) <= 17


def test_the_wheel_runs_on_glibc_2_17(tmp_path, wheel):
    toolchain = Path(os.environ["WHYOOM_TEST_TOOLCHAIN"])
    (old,) = toolchain.glob("*-conda-linux-gnu/sysroot/lib64")
    (compiler,) = toolchain.glob("bin/*-conda-linux-gnu-gcc")
    whyoom = pip_install(tmp_path / "environment", wheel)
    library = succeed(whyoom, "lib")
    # The simulator needs this machine's glibc, so a driver that refuses everything stands in for it.
    driver, job = tmp_path / "libcuda.so.1", tmp_path / "job"
    succeed(compiler, "-shared", "-fPIC", "-DDRIVER", "-Wl,-soname,libcuda.so.1", "-o", driver, OLD_SOURCE)
    succeed(compiler, "-g", "-o", job, OLD_SOURCE, driver)
    for program in (job, shutil.copy(whyoom, tmp_path / "whyoom")):
        search = f"{old}:{tmp_path}:{toolchain / 'lib'}"
        succeed(toolchain / "bin" / "patchelf", "--set-interpreter", old / "ld-2.17.so", program)
        succeed(toolchain / "bin" / "patchelf", "--force-rpath", "--set-rpath", search, program)
    run = execute(job, env={"LD_PRELOAD": library}, cwd=tmp_path)
    assert (run.returncode, run.stdout, run.stderr) == (1, "2.17\n", "")
    result = json.loads(succeed(tmp_path / "whyoom", "report", "--json", "whyoom-traces", cwd=tmp_path))
    assert result["verdict"]["cause"] == "pinned_host"
    assert result["failure"]["frames"][0]["line"] == line_of(OLD_SOURCE, "refused")


@pytest.mark.matrix
def test_pip_install_from_git(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    # Without optimisation, to halve the time.
    quick = {"CMAKE_ARGS": "-DCMAKE_BUILD_TYPE=None"}
    explains_a_failure(pip_install(tmp_path / "environment", f"git+file://{ROOT}", env=quick), tmp_path)
