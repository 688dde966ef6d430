"""Renaming the user's variables, functions, files and folders changes nothing in a report but those names."""

import json
import keyword
import random
import re

import pytest
import zstandard
from harness import report
from test_golden import CASES, GOLDEN

# Words that a rule might be tempted to read a meaning into.
LOADED = """val valid eval evaluate test predict images data dataset loader batch decoder decode generate cache past kv
    optim optimizer optimizers step backward grad forward init build load save checkpoint state_dict model weights
    params embed attention loss logits history ema warmup torch nn keras transformers trainer cuda""".split()  # noqa: SIM905
# A name after a dot may be a package's, and these are Python's own.
NAME = re.compile(rb"(?<![.\w<])(?!__)[A-Za-z_]\w*")


class Renaming:
    def __init__(self, seed):
        self.chance, self.names = random.Random(seed), {}
        self.unused = self.chance.sample(LOADED, len(LOADED))
        self.folder = f"/{self.chance.choice(LOADED)}/{self.chance.choice(LOADED)}/".encode()

    def name(self, match):
        if keyword.iskeyword(match[0].decode()):
            return match[0]
        if match[0] not in self.names:
            new = self.unused.pop() if self.unused else f"{self.chance.choice(LOADED)}_{len(self.names)}"
            self.names[match[0]] = new.encode()
        return self.names[match[0]]

    def path(self, path):
        return self.folder + NAME.sub(self.name, path.removeprefix(b"/job/"))

    def apply(self, note):
        code, line = note.python_code, note.source_line
        if code.file.startswith(b"/job/"):
            code.file, code.name = self.path(code.file), NAME.sub(self.name, code.name)
        elif line.file.startswith(b"/job/"):
            line.file, line.text = self.path(line.file), NAME.sub(self.name, line.text)


def without_names(value):
    if isinstance(value, dict):
        return {key: without_names(part) for key, part in value.items() if key not in ("function", "source", "trace")}
    if isinstance(value, list):
        return list(map(without_names, value))
    return re.sub(r"[\w/.-]+\.py", "FILE", value) if isinstance(value, str) else value


@pytest.mark.parametrize("case", CASES)
def test_names_decide_nothing(tmp_path, reader, matrix, case):
    traces = sorted((GOLDEN / case).glob("*.whyoom"))
    original = report(*traces)
    for seed in range(8 if matrix else 2):
        renaming = Renaming(f"{case} {seed}")
        for path in traces:
            trace = reader.trace_pb2.Trace.FromString(path.read_bytes())
            for index, frame in enumerate(trace.chunks):
                chunk = reader.trace_pb2.Chunk.FromString(zstandard.decompress(frame))
                for note in chunk.notes:
                    renaming.apply(note)
                trace.chunks[index] = zstandard.ZstdCompressor(write_checksum=True).compress(chunk.SerializeToString())
            (tmp_path / path.name).write_bytes(trace.SerializeToString())
        renamed = report(*(tmp_path / path.name for path in traces))
        assert renaming.folder.decode() in json.dumps(renamed)
        assert without_names(renamed) == without_names(original), renaming.names
