import json
import shutil

import pytest
from harness import (
    HARDWARE,
    MIB,
    PROGRAMS,
    ROOT,
    caveats,
    execute,
    hardware_only,
    ledger,
    line_of,
    record,
    report,
    simulator_only,
)

SCENARIOS = PROGRAMS / "scenarios"
SOURCE = ROOT / "tests" / "programs" / "scenarios.c"
KINDS = ["device", "managed", "pinned", "registered", "array", "async", "vmm", "imported", "graph"]
DRIVER_WAYS = [
    "driver_linked link",
    "driver_linked_ptsz link",
    *(f"driver_{build} {way}" for build in ("11", "12", "13", "ptsz") for way in ("dlsym", "lookup")),
]
RUNTIME_WAYS = [f"runtime_{build}" for build in ("11", "12", "13", "static", "static_ptsz")]


def recorded_calls(reader, trace):
    heaps, sizes, calls = {}, {}, []
    for item in reader.records(trace):
        if isinstance(item, reader.Event):
            if item.kind == "ALLOC":
                sizes[item.heap, item.address] = item.requested
            if item.kind in ("ALLOC", "FREE"):
                kind, device = heaps[item.heap]
                address = 0 if kind == "graph" else item.address
                calls.append((item.kind.lower(), kind, device, address, sizes[item.heap, item.address]))
        elif item.HasField("heap"):
            heaps[item.heap.id] = (KINDS[item.heap.memory], item.heap.device)
        elif item.HasField("refusal"):
            calls.append(("refused", *heaps[item.refusal.heap], 0, item.refusal.requested))
    return calls


def true_calls(path, pid):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    keys = ("op", "kind", "device", "address", "bytes")
    return [tuple(line[key] for key in keys) for line in lines if line["op"] != "other" and line["pid"] == pid]


def with_adjacent_frees_sorted(calls):
    """One call may free many blocks, in any order."""
    runs = 0
    numbered = [(runs := runs + (call[0] != "free"), call[0] == "free", call) for call in calls]
    return [call for *_, call in sorted(numbered)]


def assert_equal_to_simulator(reader, trace, truth):
    expected = true_calls(truth, report(trace)["process"]["pid"])
    assert expected
    assert with_adjacent_frees_sorted(recorded_calls(reader, trace)) == with_adjacent_frees_sorted(expected)


def assert_kept_blocks_are_the_holders(recording):
    kept = {int(line): int(size) for _, line, size in map(str.split, recording.result.stdout.splitlines())}
    at_end = recording.report("--at", "end")
    assert {holder["frames"][0]["line"]: holder["bytes"] for holder in at_end["holders"]} == kept
    assert all(any(frame["function"] == "main" for frame in holder["frames"]) for holder in at_end["holders"])
    assert at_end["verdict"]["cause"] == "none"
    assert at_end["failure"] is None
    return at_end


@simulator_only
@pytest.mark.parametrize("options", [(), ("--cupti",)], ids=["wrappers", "cupti-too"])
@pytest.mark.parametrize("way", DRIVER_WAYS + RUNTIME_WAYS)
def test_trace_equals_the_simulators_ledger(tmp_path, reader, way, options):
    program, *arguments = way.split()
    truth = tmp_path / "truth"
    recording = record(tmp_path, PROGRAMS / program, *arguments, simulator=["--ledger", truth], options=options)
    assert_equal_to_simulator(reader, *recording.traces, truth)

    at_end = assert_kept_blocks_are_the_holders(recording)
    rows = ledger(at_end["devices"][0])
    assert rows["free"] == 1024 * MIB - json.loads(truth.read_text().splitlines()[-1])["device_used"]
    assert (rows["context and code"], rows["other processes"], rows["unexplained"]) == (32 * MIB, 0, 0)
    assert not caveats(at_end)


@simulator_only
def test_cupti_records_calls_that_pass_no_wrapper(tmp_path, reader):
    truth = tmp_path / "truth"
    assert not record(tmp_path, PROGRAMS / "driver_13", "bypass").traces
    recording = record(tmp_path, PROGRAMS / "driver_13", "bypass", simulator=["--ledger", truth], options=["--cupti"])
    assert_equal_to_simulator(reader, *recording.traces, truth)
    assert assert_kept_blocks_are_the_holders(recording)["devices"][0]["contexts_created"] == 4


@simulator_only
def test_imported_memory_belongs_to_its_exporter(tmp_path, reader):
    truth = tmp_path / "truth"
    recording = record(tmp_path, PROGRAMS / "sharing", simulator=["--ledger", truth])
    for trace in recording.traces:
        assert_equal_to_simulator(reader, trace, truth)
    assert sorted(process["peak_requested_bytes"] for process in recording.report()["processes"]) == [0, 18 * MIB]


@hardware_only
@pytest.mark.parametrize("way", [*DRIVER_WAYS, "driver_13 bypass"])
def test_driver_calls_on_hardware(tmp_path, way):
    program, argument = way.split()
    options = ["--cupti"] if argument == "bypass" else []
    assert_kept_blocks_are_the_holders(record(tmp_path, PROGRAMS / program, argument, options=options))


@hardware_only
@pytest.mark.skipif(not shutil.which("nvcc"), reason="NVIDIA's runtime comes with nvcc")
@pytest.mark.parametrize("flags", ["--cudart=static", "--cudart=shared", "--default-stream=per-thread"])
def test_nvidias_own_runtime(tmp_path, flags):
    program = tmp_path / "runtime"
    built = execute("nvcc", "-g", flags, "-I", ROOT, SOURCE.with_name("runtime_calls.c"), "-o", program)
    assert built.returncode == 0, built.stderr
    assert_kept_blocks_are_the_holders(record(tmp_path, program))


@pytest.mark.parametrize("scenario", ["profiler-first", "profiler-later"])
def test_the_jobs_own_profiler_gets_cupti(tmp_path, scenario):
    result = record(tmp_path, SCENARIOS, scenario, options=["--cupti"]).report()
    assert result["devices"][0]["peak"]["requested_bytes"] == 2 * MIB
    assert any("own profiler" in note for note in result["notes"])


def test_a_full_card_is_charged_to_the_inlined_line(tmp_path):
    recording = record(tmp_path, SCENARIOS, "fill", status=1)
    result = recording.report()
    assert result["verdict"]["cause"] == "capacity"
    assert "Cause: a leak" in recording.result.stderr
    assert result["failure"]["requested_bytes"] == result["devices"][0]["total_bytes"] // 100 * 10
    for frames in (result["failure"]["frames"], result["holders"][0]["frames"]):
        assert [(frame["function"], frame["line"]) for frame in frames[:2]] == [
            ("grow", line_of(SOURCE, "// grows")),
            ("fill", line_of(SOURCE, "// fills")),
        ]


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ("oversized", "oversized_request"),
        ("crowded", "other_process"),
        ("crowded-out", "other_process"),
        ("not-a-shortage", "undetermined"),
    ],
)
def test_causes(tmp_path, scenario, cause):
    assert record(tmp_path, SCENARIOS, scenario, status=1).report()["verdict"]["cause"] == cause


@simulator_only
@pytest.mark.parametrize("code", [2, 999])
def test_pinned_failure_with_any_code(tmp_path, code):
    result = record(
        tmp_path, SCENARIOS, "pinned", simulator=["--pinned", "64M", "--pinned-error", code], status=1
    ).report()
    assert result["verdict"]["cause"] == result["failure"]["memory"] == "pinned_host"
    assert (result["failure"]["error"], result["failure"]["requested_bytes"]) == (code, 16 * MIB)
    assert (result["holders"][0]["bytes"], result["holders"][0]["frames"][0]["line"]) == (
        64 * MIB,
        line_of(SOURCE, "// pins"),
    )


def test_memory_taken_with_no_call_shows_as_context(tmp_path):
    result = record(tmp_path, SCENARIOS, "big-stacks", simulator=["--memory", "8G"], status=1).report()
    context = ledger(result["devices"][0])["context and code"]
    assert context > 2048 * MIB if HARDWARE else context == 552_402_944 + 4_152_360_960


@simulator_only
def test_without_nvml_other_processes_are_unknown_not_zero(tmp_path):
    result = record(tmp_path, SCENARIOS, "crowded", simulator=["--no-nvml"], status=1).report()
    assert result["verdict"]["cause"] == "undetermined"
    assert "other processes" in result["devices"][0]["unknown_rows"]
    assert "other processes" not in ledger(result["devices"][0])
    assert (
        record(tmp_path, SCENARIOS, "fill", simulator=["--no-nvml"], status=1).report()["verdict"]["cause"]
        == "capacity"
    )


@simulator_only
def test_devices_are_matched_by_uuid(tmp_path):
    def device(visible):
        recording = record(
            tmp_path, SCENARIOS, "crowded", simulator=["--gpus", 2], env={"CUDA_VISIBLE_DEVICES": visible}, status=1
        )
        result = recording.report()
        assert result["verdict"]["cause"] == "other_process"
        return result["devices"][0]

    first, second = device("0"), device("1")
    assert first["device"] == second["device"] == 0
    assert first["uuid"] != second["uuid"]


def test_refusals_before_a_smaller_success_are_not_the_failure(tmp_path):
    result = record(tmp_path, SCENARIOS, "back-off", status=-9).report()
    assert (result["failure"], result["verdict"]["cause"], result["survived"]["count"]) == (None, "none", 3)
    assert result["process"]["signal"] == 9
