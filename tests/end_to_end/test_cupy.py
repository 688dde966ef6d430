import json

import pytest
from harness import JOBS, MIB, caveats, execute, holder_at, ledger, record, simulator_only

JOB = JOBS / "cupy_scenarios.py"
CARD = ("--memory", "2G")


def run(folder, python, *arguments, **options):
    recording = record(folder, python, JOB, *arguments, simulator=CARD, **options)
    return recording, json.loads(recording.result.stdout or "null")


def test_totals_equal_the_pools_own_with_four_threads(tmp_path, cupy):
    recording, theirs = run(tmp_path, cupy, "churn")
    result = recording.report("--at", "end")
    (device,) = result["devices"]
    assert device["current"] == {
        "requested_bytes": theirs["requested"],
        "allocated_bytes": theirs["used"],
        "reserved_bytes": theirs["total"],
    }
    assert device["allocations"] == theirs["allocations"]
    assert holder_at(result["holders"], JOB, "churned")["bytes"] == theirs["requested"]
    assert len({segment["stream"] for segment in device["fragmentation"]["segments"]}) > 1
    (framework,) = result["frameworks"]
    assert framework["name"] == "cupy" and framework["followed"] and framework["version"][0].isdigit()
    assert caveats(result) == []


def test_peaks_equal_the_highest_of_the_pools_own_figures(tmp_path, cupy):
    recording, theirs = run(tmp_path, cupy, "peak")
    peak = recording.report()["devices"][0]["peak"]
    assert (peak["allocated_bytes"], peak["reserved_bytes"]) == (theirs["most_used"], theirs["most_total"])


@simulator_only
def test_the_drivers_pool_is_advised_for_holes_and_joins_them(tmp_path, cupy):
    verdict = run(tmp_path, cupy, "holes", status=1)[0].report()["verdict"]
    assert verdict["cause"] == "fragmentation"
    assert "cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)" in verdict["fixes"][0]
    assert run(tmp_path, cupy, "holes_in_the_drivers_pool")[0].report()["verdict"]["cause"] == "none"


@simulator_only
def test_a_full_card(tmp_path, cupy):
    recording, theirs = run(tmp_path, cupy, "fill", status=1)
    result = recording.report()
    assert result["verdict"]["cause"] == "capacity"
    assert result["failure"]["requested_bytes"] == 100 * MIB
    assert result["failure"]["layer"] == "pool"
    assert result["survived"]["count"] == 0
    assert holder_at(result["holders"], JOB, "hoarded")["bytes"] == theirs["used"]
    assert caveats(result) == []


def test_a_limit(tmp_path, cupy):
    result = run(tmp_path, cupy, "limited", status=1)[0].report()
    assert result["verdict"]["cause"] == "configured_limit"
    assert result["failure"]["limit_bytes"] == 300 * MIB


def test_a_pool_of_managed_memory_is_left_to_the_driver_layer(tmp_path, cupy):
    (device,) = run(tmp_path, cupy, "managed")[0].report("--at", "end")["devices"]
    assert device["managed_bytes"] == 8 * MIB
    assert "live tensors" not in ledger(device)


@simulator_only
def test_two_frameworks_have_their_own_rows(tmp_path, cupy, torch):
    if execute(torch, "-c", "import numpy; print(numpy.__version__)").stdout.startswith("1."):
        pytest.skip("CuPy needs NumPy 2, and this PyTorch NumPy 1")
    packages = execute(cupy, "-c", "import cupy, os; print(os.path.dirname(cupy.__path__[0]))").stdout.strip()
    recording, theirs = run(tmp_path, torch, "beside_pytorch", packages, status=1)
    result = recording.report()
    rows = ledger(result["devices"][0])
    assert rows["live tensors"] == theirs["torch"] == 200 * MIB
    assert rows["live tensors (CuPy)"] == theirs["used"] == 100 * MIB
    assert rows["holes in the pool (CuPy)"] == theirs["total"] - theirs["used"]
    assert result["verdict"]["cause"] == "outside_allocator"
    assert "CuPy's pool" in result["verdict"]["summary"]
