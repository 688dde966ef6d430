import json
import stat

import pytest
from harness import PROGRAMS, WHYOOM, execute, record, simulator_only

pytestmark = simulator_only


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Plain CUDA: one job that holds 1 MiB, and one that fills the card."""
    return [
        record(tmp_path_factory.mktemp(name), PROGRAMS / "scenarios", name, status=status).folder
        for name, status in (("forks", 0), ("fill", 1))
    ]


def test_check_compares_the_peak_with_the_budget_to_the_byte(runs):
    assert execute(WHYOOM, "check", runs[0], "--max-peak", "1M").returncode == 0
    over = execute(WHYOOM, "check", runs[0], "--max-peak", 2**20 - 1)
    assert over.returncode == 1
    assert "1 B over" in over.stdout
    assert "scenarios.c" in over.stdout
    reserved = execute(WHYOOM, "check", runs[0], "--max-peak", "1M", "--reserved", "--json")
    assert (reserved.returncode, json.loads(reserved.stdout)["peak_bytes"]) == (1, 2**21)


def test_check_fails_a_job_that_ran_out_of_memory_under_its_budget(runs):
    result = execute(WHYOOM, "check", runs[1], "--max-peak", "1T", "--json")
    assert (result.returncode, json.loads(result.stdout)["out_of_memory"]) == (1, True)


def test_check_does_not_pass_a_trace_that_was_cut(runs, tmp_path):
    (whole,) = runs[0].glob("*.whyoom")
    cut = tmp_path / "cut.whyoom"
    cut.write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    for inputs in ([cut], [whole, cut]):
        result = execute(WHYOOM, "check", *inputs, "--max-peak", "1T")
        assert result.returncode == 2
        assert "stops before the job did" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "--max-peak", "lots"], "takes a size"),
        (["check"], "--max-peak"),
        (["whatif"], "no pool of PyTorch, TensorFlow or JAX"),
        (["whatif", "--capacity", "0"], "above 0"),
        (["whatif", "--batches", "8,16"], "two inputs"),
        (["whatif", "--batches", "8,8"], "different batch sizes"),
        (["diff", "/nonexistent"], "/nonexistent"),
    ],
)
def test_bad_usage_is_named(runs, arguments, message):
    result = execute(WHYOOM, *arguments, runs[0])
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_diff_accounts_for_every_byte(runs, tmp_path):
    page = tmp_path / "diff.html"
    diff = json.loads(execute(WHYOOM, "diff", *runs, "--json", "--html", page).stdout)
    assert sum(row["delta_bytes"] for row in diff["lines"]) == diff["b"]["held_bytes"] - diff["a"]["held_bytes"] > 0
    assert sum(row["delta_bytes"] for row in diff["ledger"]) == 0
    assert diff["lines"][0]["b_frame"]["source"].endswith("// grows")
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    same = json.loads(execute(WHYOOM, "diff", runs[1], runs[1], "--json").stdout)
    assert {row["delta_bytes"] for table in ("lines", "ops", "ledger") for row in same[table]} == {0}


def test_diff_of_real_snapshots_names_the_leak(cases):
    result = execute(WHYOOM, "diff", cases / "h100/healthy.pickle.xz", cases / "h100/leak.pickle.xz", "--json")
    line = json.loads(result.stdout)["lines"][0]
    assert (line["b_frame"]["line"], line["a_bytes"]) == (
        json.loads((cases / "h100/leak.json").read_text())["holder_line"],
        0,
    )
