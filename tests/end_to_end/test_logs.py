import gzip
import json
import lzma
import random

import pytest
from harness import WHYOOM, execute, ledger, report
from log_samples import FULL, GIB, HOLED, MESSES, MIB, SAMPLES, bfc_dump, prefixed, torch_message, traceback

WORK = "step 17: loss 0.1234, 812 tokens a second\n"


@pytest.fixture
def explain(tmp_path):
    def explain(text, *options):
        (tmp_path / "job.log").write_bytes(text if isinstance(text, bytes) else text.encode())
        return report(tmp_path / "job.log", *options)

    return explain


def answer(result):
    failure = result["failure"] or {"requested_bytes": None, "frames": []}
    return (
        result["verdict"]["cause"],
        failure["requested_bytes"],
        failure["frames"][0]["line"] if failure["frames"] else None,
    )


@pytest.mark.parametrize("mess", MESSES)
def test_every_format_survives_every_mess(explain, mess):
    answers = {name: answer(explain(MESSES[mess](sample.text))) for name, sample in SAMPLES.items()}
    assert answers == {name: (sample.cause, sample.requested, sample.line) for name, sample in SAMPLES.items()}


@pytest.mark.parametrize(
    "encode",
    [gzip.compress, lzma.compress, lambda text: text.decode().encode("utf-16"), lambda text: bytes(9000) + text],
)
def test_a_log_reads_as_it_was_saved(explain, encode):
    assert answer(explain(encode(SAMPLES["torch_cap"].text.encode()))) == ("configured_limit", GIB, 26)


def test_standard_input():
    result = execute(WHYOOM, "report", "-", input=SAMPLES["torch_other_process"].text)
    assert result.stdout.startswith("Out of memory on GPU 0: 1 GiB requested, 500 MiB free.")
    assert "model.py:26 in step:  loss = net(batch)" in result.stdout
    assert "whyoom run --" in result.stdout


def test_a_log_that_is_cut_anywhere_gives_no_wrong_cause(tmp_path, matrix):
    chance = random.Random(1)
    # Without its first lines these are the logs of a full pool on an unknown card, or of a bare error.
    lost_context = {"capacity", "oversized_request"}
    for name, sample in SAMPLES.items():
        for _ in range(40 if matrix else 3):
            at = chance.randrange(len(sample.text))
            for text, allowed in (
                (sample.text[:at], {"capacity"} if name == "tf_could_not_grow" else set()),  # the limit comes last
                (sample.text[at:], lost_context if name.startswith(("tf", "jax", "torch_plan")) else set()),
            ):
                result = execute(WHYOOM, "report", "--json", "-", input=text)
                assert result.returncode in (0, 2), result.stderr
                if result.returncode == 0:
                    cause, requested, _ = answer(json.loads(result.stdout))
                    only_warnings = cause == "none" and ("from device" in text or "The caller" in text)
                    assert only_warnings or cause in {sample.cause, "undetermined", *allowed}, (name, text)
                    assert sample.requested is None or requested in (None, sample.requested), (name, text)


def test_holes_that_were_cut_off_are_not_blamed_on_others(explain):
    for name, end in [("torch_fragmentation", "by PyTorch, a"), ("torch_1.0", "free; 6")]:
        text = SAMPLES[name].text
        assert explain(text[: text.index(end) + len(end)])["verdict"]["cause"] == "undetermined"


def test_what_a_log_cannot_show_is_null(explain):
    result = explain(SAMPLES["cupy"].text)
    (device,) = result["devices"]
    assert (device["device"], device["total_bytes"], device["driver"], device["allocations"]) == (None,) * 4
    assert set(device["peak"].values()) == {None}
    assert device["current"] == {"requested_bytes": None, "allocated_bytes": None, "reserved_bytes": 3_000_000_000}
    assert (result["failure"]["device"], result["failure"]["time"], result["process"]["pid"]) == (None,) * 3
    assert result["holders"] == []


def test_the_ledger_of_a_message(explain):
    (device,) = explain(SAMPLES["torch_other_process"].text)["devices"]
    assert ledger(device) == {
        "live tensors": 9 * GIB,
        "holes in the pool": MIB,
        "context and libraries": 511 * MIB,
        "other processes": 30 * GIB,
        "free": 500 * MIB,
        "unexplained": 12 * MIB,
    }
    assert device["other_processes"] == [{"pid": 7, "bytes": 30 * GIB}]


@pytest.mark.parametrize("style", ["1.4", "1.14", "2.x"])
def test_a_dump_rebuilds_the_heap(explain, style):
    chance = random.Random(style)
    chunks = [sign * 256 * chance.randrange(1, 90000) for _ in range(300) for sign in (1, 1, -1)]
    holes = [-chunk for chunk in chunks if chunk < 0]
    result = explain(bfc_dump(GIB, chunks, style))
    found = result["devices"][0]["fragmentation"]
    assert (found["hole_bytes"], found["hole_count"], found["largest_hole_bytes"]) == (
        sum(holes),
        len(holes),
        max(holes),
    )
    assert (result["holders"][0]["count"], result["holders"][0]["bytes"]) == (600, sum(chunks) + sum(holes))


def test_chunks_that_were_left_out_are_not_holes(explain):
    lines = bfc_dump(GIB, FULL).splitlines(True)
    result = explain("".join([*lines[:6], "...\n", *lines[12:]]))
    assert result["verdict"]["cause"] == "capacity"
    assert result["devices"][0]["fragmentation"] is None
    assert ledger(result["devices"][0]) == {"live tensors": 14 * GIB + 256, "holes in the pool": 300 * MIB}


def test_interleaved_ranks_are_processes(explain):
    first = prefixed("[rank5]: ")(traceback(torch_message(GIB, 20 * GIB, 19 * GIB, MIB, gpu=5), line=50))
    second = prefixed("[rank2]: ")(traceback(torch_message(2 * GIB, 39 * GIB, MIB, MIB, gpu=2), line=20))
    text = "[rank0]: waiting\n" + "".join(
        a + b for a, b in zip(first.splitlines(True), second.splitlines(True), strict=True)
    )
    result = explain(text)
    assert [(process["rank"], process["failed"]) for process in result["processes"]] == [
        (0, False),
        (2, True),
        (5, True),
    ]
    assert (answer(result), result["failure"]["device"]) == (("fragmentation", GIB, 50), 5)
    assert answer(explain(text, "--rank", "2")) == ("capacity", 2 * GIB, 20)


def test_a_prefix_goes_for_all_of_an_escaped_text(explain):
    result = explain("[rank4]: " + json.dumps(SAMPLES["torch_cap"].text))
    assert (result["process"]["rank"], len(result["processes"]), answer(result)[2]) == (4, 1, 26)


def test_pinned_retries_that_are_followed_by_work_are_no_failure(explain):
    result = explain(SAMPLES["tf_pinned"].text + WORK * 500)
    assert (result["verdict"]["cause"], result["survived"]["largest"]["memory"]) == ("none", "pinned_host")


def test_a_paste_that_lost_its_line_ends(explain):
    assert answer(explain(SAMPLES["torch_cap"].text.replace("\n", " "))) == ("configured_limit", GIB, 26)


def test_a_file_for_each_rank(tmp_path):
    texts = {"rank0.log": WORK, "rank1.log": SAMPLES["torch_cap"].text, "rank7.log": SAMPLES["nccl"].text}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    paths = [tmp_path / name for name in texts]
    assert [(process["rank"], process["failed"]) for process in report(*paths)["processes"]] == [
        (0, False),
        (1, True),
        (7, True),
    ]
    assert report(*paths, "--rank", "7")["verdict"]["cause"] == "outside_allocator"


def test_a_message_is_found_wherever_it_lies_in_a_long_log(explain):
    sample = SAMPLES["tf_others"]
    for before in (MIB - len(sample.text) // 2, 2 * MIB - 150, 3 * MIB + 12345):
        text = WORK * (before // len(WORK)) + sample.text + WORK * 40000
        assert answer(explain(text)) == ("other_process", GIB, 26)


def test_a_failure_that_was_followed_by_work_is_not_the_last(explain):
    result = explain(bfc_dump(2 * GIB, HOLED) + WORK * 20000 + SAMPLES["tf_capacity"].text)
    assert answer(result) == ("capacity", GIB, 26)
    assert any("1 earlier failure" in note for note in result["notes"])


def test_source_that_quotes_a_message_is_no_message(tmp_path):
    text = traceback("KeyError: 3").replace("loss = net(batch)", 'if "CUDA error: out of memory" in text:')
    assert execute(WHYOOM, "report", "-", input=text).returncode == 2


@pytest.mark.parametrize(
    "frames",
    [
        "Cell In[3], line 5\n----> 5 go()\n\n"
        "File /work/model.py:26, in step(x)\n     25 a = 1\n---> 26 loss = net(batch)\n\n",
        "<ipython-input-3-ab12> in <module>()\n----> 5 go()\n\n"
        "/work/model.py in step(x)\n---> 26 loss = net(batch)\n\n",
        "│ /work/model.py:26 in step      │\n│   │\n│ ❱ 26 │   loss = net(batch)     │\n╰──╯\n",
        '  File "C:\\new\\model.py", line 26, in step\n    loss = net(batch)\n',
    ],
)
def test_other_styles_of_traceback(explain, frames):
    frame = explain(frames + torch_message(GIB, 39 * GIB, MIB, MIB))["failure"]["frames"][0]
    assert (frame["file"][-9:], frame["line"], frame["function"], frame["source"]) == (
        "/model.py",
        26,
        "step",
        "loss = net(batch)",
    )


@pytest.mark.parametrize("text", [WORK * 9, "*" * 100 + "\nLimit: 5\n", "I ran out of memory, and of ideas."])
def test_other_text_is_refused(text):
    result = execute(WHYOOM, "report", "-", input=text)
    assert result.returncode == 2
    assert "no message about GPU memory" in result.stderr


def test_real_logs(cases):
    wrong = {}
    logs = sorted((cases / "logs").glob("*.log"))
    for path in logs:
        truth = json.loads(path.with_suffix(".json").read_text())
        cause, requested, _ = answer(report(path))
        sizes = [truth["requested_bytes"], *truth.get("also_acceptable_bytes", [])]
        if cause not in (truth["cause"], *truth["also_acceptable"]) or not any(
            requested == (one and pytest.approx(one, rel=0.005)) for one in sizes
        ):
            wrong[path.name] = cause, requested
    assert logs
    assert wrong == {}


def test_real_snapshots_with_and_without_their_logs(cases):
    logs = [path for path in sorted((cases / "h100").glob("*.log")) if path.with_suffix(".pickle.xz").exists()]
    assert logs
    for log in logs:
        snapshot, truth = log.with_suffix(".pickle.xz"), json.loads(log.with_suffix(".json").read_text())
        joined = report(log, snapshot)
        assert joined["verdict"]["cause"] == report(log)["verdict"]["cause"] == truth["cause"], log.name
        assert joined["devices"][0]["total_bytes"] == pytest.approx(truth["device_total"], rel=0.001)
        assert joined["devices"][0]["peak"]["reserved_bytes"] == truth["memory_stats"]["reserved_bytes.all.peak"]
    result = execute(WHYOOM, "report", cases / "h100/leak.pickle.xz", cases / "h100/fragmentation.log")
    assert (result.returncode, "not of one run" in result.stderr) == (2, True)
