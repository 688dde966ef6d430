"""No secret reaches a trace or any output. tests/offline/secrets_test.cc has the forms that they take."""

import base64
import gzip
import re
import sys

import zstandard
from harness import JOBS, WHYOOM, execute, record, report

# Put together here, so that no scanner takes this file for a leak.
TOKEN = "hf_" + "kQzXvRbN" * 4
SECRETS = [TOKEN, "hunter2", "c2lnbmF0dXJl"]
ARGUMENTS = ["--pat", TOKEN, "--db-pass", "hunter2", "https://host/a?sv=3&sig=c2lnbmF0dXJl", "--max_new_tokens", "512"]
LINE = f'load(token="{TOKEN}", password="hunter2", size=64)'
MASKED = 'load(token="***", password="***", size=64)'


def assert_no_output_has_a_secret(folder, source):
    outputs = [execute(WHYOOM, "report", source, *options).stdout for options in ([], ["--json"], ["--html", "-"])]
    outputs.append(gzip.decompress(base64.b64decode(re.search('octet-stream">(.*?)<', outputs[-1])[1])).decode())
    assert all("***" in output for output in outputs)
    outputs.append(execute(WHYOOM, "export", source, "--format", "csv", "-o", "-", cwd=folder).stdout)
    assert not [secret for secret in SECRETS for output in outputs if secret in output]


def test_a_recording(tmp_path, reader):
    (tmp_path / "job.py").write_text(f"import driver\ndriver.start()\nload = lambda **_: driver.run_out()\n{LINE}\n")
    (tmp_path / "site-packages").symlink_to(JOBS)
    (trace,) = record(
        tmp_path, sys.executable, "job.py", *ARGUMENTS, env={"PYTHONPATH": "site-packages"}, status=1
    ).traces
    stored = " ".join(str(note) for note in reader.records(trace))
    assert not [secret for secret in SECRETS if secret in stored]
    result = report(trace)
    masked = ["--pat", "***", "--db-pass", "***", "https://host/a?sv=3&sig=***", "--max_new_tokens", "512"]
    assert (result["process"]["command"][2:], result["holders"][0]["frames"][-1]["source"]) == (masked, MASKED)

    # As an earlier release wrote it.
    parsed = reader.trace_pb2.Trace.FromString(trace.read_bytes())
    for index, frame in enumerate(parsed.chunks):
        chunk = reader.trace_pb2.Chunk.FromString(zstandard.decompress(frame))
        for note in chunk.notes:
            if note.HasField("process"):
                note.process.command[:] = [word.encode() for word in ARGUMENTS]
            if note.HasField("source_line"):
                note.source_line.text = LINE.encode()
        parsed.chunks[index] = zstandard.compress(chunk.SerializeToString())
    (tmp_path / "old.whyoom").write_bytes(parsed.SerializeToString())
    assert_no_output_has_a_secret(tmp_path, tmp_path / "old.whyoom")


def test_a_log(tmp_path):
    (tmp_path / "job.log").write_text(
        f"$ python job.py {' '.join(ARGUMENTS)}\nTraceback (most recent call last):\n"
        f'  File "/home/me/job.py", line 4, in <module>\n    {LINE}\n'
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 30.00 GiB. GPU 0 has a total capacity of "
        "23.50 GiB of which 23.00 GiB is free.\n"
    )
    assert_no_output_has_a_secret(tmp_path, tmp_path / "job.log")
