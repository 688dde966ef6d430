"""Rejects what goes against the layers in docs/architecture.md: an include, or words in the analyzer."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

JOB = {"trace_format", "recorder"}
OFFLINE = {"trace_format", "importers", "analyzer"}
MAY_INCLUDE = {
    "trace_format": {"trace_format"},
    "recorder": JOB,
    "cupti": JOB | {"cupti"},
    "interpose": JOB | {"cupti", "interpose"},
    "importers": {"trace_format", "importers"},
    "attach": {"trace_format", "attach"},
    "analyzer": OFFLINE,
    "frameworks": OFFLINE | {"frameworks"},
    "viewer": OFFLINE | {"viewer"},
    "cli": OFFLINE | {"viewer", "attach", "cli"},
}
CUDA_HEADER = re.compile(r"cuda|cupti|nvml|generated_cuda|driver_types")
PROTOBUF_HEADER = re.compile(r"google/protobuf/|trace_format/(reader|trace\.pb)\.h")
FRAMEWORK = re.compile(
    r"torch(?!elastic)|tensorflow|keras|transformers|lightning|aten::|(?<![a-z])(jax|xla|cupy)|(?-i:Jax|Xla|Cupy|CuPy)",
    re.IGNORECASE,
)
# Comments and characters are matched too, so that a quote inside them opens no literal.
TOKEN = re.compile(r'''//.*|'(?:\\.|[^\\'])'|R"\(.*?\)"|"((?:\\.|[^\\"])*)"''')
ENGLISH = re.compile(r"[A-Za-z][,.:]? [A-Za-z{]|^ [A-Za-z]{2}|[A-Za-z]{2} $")
DEMANGLED = {"(anonymous namespace)::"}
KEY = re.compile(r"[a-z_]+(\.[a-z_]+)+")
ROW = re.compile(r'^\s*\{"([a-z_.]+)",', re.MULTILINE)


def objection(layer: str, header: str, quoted: bool) -> str | None:
    in_job = "recorder" in MAY_INCLUDE[layer]
    if quoted and header.split("/")[0] not in MAY_INCLUDE[layer]:
        return f"{layer} may include only {', '.join(sorted(MAY_INCLUDE[layer]))}"
    if not quoted and header.split("/")[0] in MAY_INCLUDE:
        return "the project's own headers go in quotes"
    if not in_job and CUDA_HEADER.match(header):
        return "offline code includes no CUDA header"
    if in_job and PROTOBUF_HEADER.match(header):
        return "libprotobuf stays out of the job"
    return None


def words_in(line: str, keys: set[str]) -> Iterator[str]:
    if name := FRAMEWORK.search(line):
        yield f"{name[0]}: what is particular to a framework goes in frameworks/"
    for text in filter(None, TOKEN.findall(line)):
        if ENGLISH.search(text) and text not in DEMANGLED:
            yield f'"{text}": English goes in viewer/wording/'
        elif KEY.fullmatch(text) and text not in keys and not text.endswith((".py", ".so")):
            yield f'"{text}": no table has a wording for this key'


def violations(root: Path) -> Iterator[str]:
    tables = [*root.glob("viewer/wording/*.cc"), *root.glob("frameworks/**/*.cc")]
    keys = {key for table in tables for key in ROW.findall(table.read_text())}
    for layer in MAY_INCLUDE:
        for path in sorted(path for path in (root / layer).rglob("*") if path.suffix in (".h", ".cc", ".c")):
            for number, line in enumerate(path.read_text().splitlines(), 1):
                include = re.match(r'\s*#\s*include\s*(["<])(.+?)[">]', line)
                if include and (reason := objection(layer, include[2], include[1] == '"')):
                    yield f"{path.relative_to(root)}:{number}: {include[2]}: {reason}"
                if layer == "analyzer":
                    yield from (f"{path.relative_to(root)}:{number}: {words}" for words in words_in(line, keys))


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(sys.argv[1]))) or None)
