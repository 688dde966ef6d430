"""Records the planted jobs that have no golden trace yet, and writes every golden report again.

usage: scripts/golden [FRAMEWORK...]
"""

import gzip
import json
import re
import sys
import tempfile
from pathlib import Path

import zstandard

GOLDEN = Path(__file__).resolve().parent
sys.path.insert(0, str(GOLDEN.parent / "end_to_end"))

import test_diagnosis as planted  # noqa: E402
from harness import BUILD, JOBS, ROOT, WHYOOM, execute, interpreter, machine  # noqa: E402

# For each framework: its job, the scenarios, and the simulator's options.
FORKED = {
    "torch": (planted.TORCH_JOB, [*planted.TORCH_CAUSES, *planted.TORCH_HEALTHY], planted.TORCH_MACHINE),
    "tensorflow": (planted.TENSORFLOW_JOB, [*planted.TENSORFLOW_CAUSES, *planted.TENSORFLOW_HEALTHY], ()),
    "jax": (planted.JAX_JOB, [*planted.JAX_CAUSES, *planted.JAX_HEALTHY], ()),
}
CUPY_SCENARIOS = ["fill", "holes", "holes_in_the_drivers_pool", "limited", "managed", "peak"]


def neutral_text(text, folder):
    for pattern, replacement in [
        (rb"/[^ ]*?/frameworks/[\w.-]+", b"/opt/venv"),
        (rb"/[^ ]*?/\.pyenv/versions/[\w.]+", b"/opt/python"),
        (re.escape(bytes(folder)), b"/job"),
        (re.escape(bytes(JOBS)), b"/job"),
        (re.escape(bytes(BUILD)), b"/opt/whyoom"),
        (re.escape(bytes(BUILD.parent)), b"/opt/whyoom"),
        (re.escape(bytes(ROOT)), b"/opt/whyoom"),
    ]:
        text = re.sub(pattern, replacement, text)
    return text


def neutralise(message, folder):
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for part in value if field.is_repeated else [value]:
                neutralise(part, folder)
        elif field.type != field.TYPE_BYTES or field.name in ("build_id", "line_table"):
            continue
        elif field.is_repeated:
            value[:] = [neutral_text(text, folder) for text in value]
        else:
            setattr(message, field.name, b"node" if field.name == "host" else neutral_text(value, folder))


def save(traces, name, folder, schema):
    """Stores the traces with this machine's paths and name replaced."""
    target = GOLDEN / name
    # An existing trace stays: it shows that an earlier release's traces still open.
    if target.exists():
        return
    target.mkdir(parents=True)
    for number, path in enumerate(traces):
        trace = schema.Trace.FromString(path.read_bytes())
        for index, frame in enumerate(trace.chunks):
            chunk = schema.Chunk.FromString(zstandard.decompress(frame))
            for note in chunk.notes:
                neutralise(note, folder)
            trace.chunks[index] = zstandard.ZstdCompressor(19, write_checksum=True).compress(chunk.SerializeToString())
        (target / f"{number}.whyoom").write_bytes(trace.SerializeToString())


def run(folder, *command, simulator=()):
    return execute(
        *machine(*simulator), WHYOOM, "run", "-o", folder / "traces", "--", *command, cwd=folder, timeout=900
    )


def record(framework, folder, schema):
    python, traces = interpreter(framework), folder / "traces"
    if framework == "cupy":
        for name in CUPY_SCENARIOS:
            run(folder, python, JOBS / "cupy_scenarios.py", name, simulator=("--memory", "2G"))
            save([max(traces.glob("*.whyoom"), key=lambda path: path.stat().st_mtime)], f"cupy/{name}", folder, schema)
        return
    job, scenarios, simulator = FORKED[framework]
    result = run(folder, python, job, *scenarios, simulator=simulator)
    assert result.returncode == 0, result.stderr
    for name, pid, _ in map(str.split, result.stdout.splitlines()):
        save(planted.traces_of(traces, name, pid), f"{framework}/{name}", folder, schema)


def write_reports():
    for case in sorted(path for path in GOLDEN.glob("*/*") if any(path.glob("*.whyoom"))):
        command = [WHYOOM, "report", *sorted(path.name for path in case.glob("*.whyoom"))]
        (case / "report.txt").write_text(execute(*command, cwd=case).stdout)
        compact = json.dumps(json.loads(execute(*command, "--json", cwd=case).stdout), separators=(",", ":"))
        (case / "report.json.gz").write_bytes(gzip.compress(compact.encode(), mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        execute("protoc", "--proto_path", ROOT / "trace_format", "--python_out", temporary, "trace.proto")
        sys.path.append(temporary)
        for framework in sys.argv[1:]:
            Path(temporary, framework).mkdir()
            record(framework, Path(temporary, framework), __import__("trace_pb2"))
    write_reports()
