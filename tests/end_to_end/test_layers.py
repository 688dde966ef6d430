import sys

import pytest
from harness import ROOT, execute


@pytest.mark.parametrize(
    ("layer", "header", "allowed"),
    [
        ("viewer", '"analyzer/report.h"', True),
        ("analyzer", '"viewer/text.h"', False),
        ("analyzer", "<cuda.h>", False),
        ("recorder", "<cuda.h>", True),
        ("recorder", '"interpose/patch.h"', False),
        ("recorder", '"trace_format/reader.h"', False),
        ("cli", '"../recorder/session.h"', False),
    ],
)
def test_the_layering_check(tmp_path, layer, header, allowed):
    (tmp_path / layer).mkdir()
    (tmp_path / layer / "file.cc").write_text(f"#include {header}\n")
    result = execute(sys.executable, ROOT / "scripts" / "lib" / "check_layers.py", tmp_path)
    assert (result.returncode, f"{layer}/file.cc:1" in result.stderr) == ((0, False) if allowed else (1, True))
