"""The five stories of docs/stories.md: each example runs unmodified, and its report must give the answer."""

import json
import re

import pytest
from harness import MIB, ROOT, WHYOOM, execute, ledger, record, simulator_only

pytestmark = simulator_only
GIB = 1 << 30
CARD = ["--memory", "11G"]
JETSON = ["--memory", "2G", "--integrated", "--pinned-error", "999"]


def run_story(folder, python, number, *arguments, simulator=CARD, status=1):
    (script,) = (ROOT / "examples").glob(f"story{number}_*.py")
    folder.mkdir(exist_ok=True)
    return record(folder, python, script, *arguments, simulator=simulator, status=status)


def text_of(recording):
    return execute(WHYOOM, "report", recording.folder).stdout


@pytest.mark.matrix
def test_story0_one_gpu_carries_more_than_its_peers(tmp_path, tensorflow):
    recording = run_story(tmp_path, tensorflow, 0, simulator=["--gpus", "6", *CARD])
    result = recording.report()
    assert (result["failure"]["device"], result["verdict"]["pattern"]) == (0, "imbalance")
    first, *peers = result["devices"]
    assert [first["peak"]["requested_bytes"] > 2 * peer["peak"]["requested_bytes"] for peer in peers] == [True] * 5
    # Which op runs out first depends on the scheduler. It is the loss, or a tensor that a tower sends for it.
    assert any(re.match("loss/|SameWorkerRecvDone", holder["op"] or "") for holder in first["top_holders"])
    assert sorted(result["shapes"][0]["shape"]) in [sorted([rows, 12, 224, 224]) for rows in (170, 171, 1024)]
    assert re.findall(r"^  GPU (\d) .*%", text_of(recording), re.MULTILINE) == list("012345")


@pytest.mark.matrix
def test_story1_training_from_scratch_keeps_the_activations(tmp_path, tensorflow):
    fits = run_story(tmp_path / "fits", tensorflow, 1, "fine-tune", status=0)
    fails = run_story(tmp_path / "fails", tensorflow, 1)
    diff = json.loads(execute(WHYOOM, "diff", "--json", fits.folder, fails.folder).stdout)
    assert (diff["a"]["cause"], diff["b"]["cause"]) == ("none", "capacity")
    kept = [op for op in diff["ops"] if re.fullmatch(r"net/base/conv\d+/Relu", op["name"]) and op["delta_bytes"] > 0]
    assert len(kept) >= 7 and {op["delta_bytes"] for op in kept} >= {48 * 192 * 192 * 128 * 4}
    assert diff["lines"][0]["b_frame"]["source"].lstrip().startswith("train_step(")


def test_story1_the_warnings_are_refused_workspaces(tmp_path, tensorflow):
    recording = run_story(tmp_path, tensorflow, 1, "scratch", "32", status=0)
    result = recording.report()
    assert (result["failure"], result["verdict"]["cause"]) == (None, "none")
    assert result["survived"]["count"] == recording.result.stderr.count("this is not a failure") > 0
    for group in result["survived"]["groups"]:
        request = group["largest"]
        assert request["harmless"] and "/conv" in request["op"]
        assert f"allocate {request['requested_bytes'] / GIB:.2f}GiB" in recording.result.stderr


@pytest.mark.matrix
def test_story2_a_few_huge_tensors_fill_the_reservation(tmp_path, tensorflow):
    result = run_story(tmp_path, tensorflow, 2, simulator=["--gpus", "2", *CARD]).report()
    assert (result["verdict"]["cause"], result["failure"]["requested_bytes"]) == ("capacity", 3840 * 155229 * 4)
    largest = result["shapes"][0]
    assert (largest["dtype"], largest["shape"], largest["count"]) == ("float32", [3840, 155229], 3)
    used, spare = result["devices"]
    assert largest["bytes"] <= ledger(used)["live tensors"] < used["current"]["reserved_bytes"]
    assert spare["idle"] and spare["current"]["reserved_bytes"] > 8 * GIB > MIB > spare["peak"]["requested_bytes"]


def test_story3_the_cap_was_hit_while_the_card_had_room(tmp_path, tensorflow, matrix):
    recording = run_story(tmp_path, tensorflow, 3)
    result = recording.report()
    failure, verdict = result["failure"], result["verdict"]
    assert (verdict["cause"], failure["limit_bytes"]) == ("configured_limit", 3716 * MIB)
    assert (failure["requested_bytes"], failure["harmless"]) == (640 * MIB, False)
    assert ledger(result["devices"][0])["free"] > 6 * GIB
    assert result["survived"]["largest"]["harmless"] and result["survived"]["largest"]["requested_bytes"] > 1.5 * GIB
    cap = re.search(r"from 3716 MiB .*? to (\d+) MiB .* memory_limit", verdict["fixes"][0])[1]
    assert 3716 + 640 < int(cap) < 11 * 1024
    if matrix:
        run_story(tmp_path / "raised", tensorflow, 3, cap, status=0)


def test_story4_pinned_memory_failed_beside_an_empty_reservation(tmp_path, tensorflow):
    result = run_story(tmp_path, tensorflow, 4, simulator=JETSON).report()
    failure, verdict = result["failure"], result["verdict"]
    assert (verdict["cause"], failure["memory"], failure["requested_bytes"]) == ("pinned_host", "pinned_host", 2304)
    assert failure["error_name"] == "CUDA_ERROR_UNKNOWN"
    (device,) = result["devices"]
    assert device["integrated"] and device["pools"][0]["grows"] is False
    assert ledger(device)["holes in the pool"] > 0.8 * device["total_bytes"]
    assert "growth was not in effect" in verdict["summary"] and "GROWTH" in verdict["fixes"][0]
    assert any("tf.train.Server" in fix for fix in verdict["fixes"])


@pytest.mark.matrix
@pytest.mark.parametrize(("number", "arguments", "simulator"), [(0, ["1", "256"], CARD), (4, ["fixed"], JETSON)])
def test_the_stories_pass_where_they_say_so(tmp_path, tensorflow, number, arguments, simulator):
    recording = run_story(tmp_path, tensorflow, number, *arguments, simulator=simulator, status=0)
    assert recording.report()["failure"] is None
