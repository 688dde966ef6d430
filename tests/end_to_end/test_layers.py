import sys

import pytest
from harness import ROOT, execute


@pytest.mark.parametrize(
    ("layer", "line", "allowed"),
    [
        ("viewer", '#include "analyzer/report.h"', True),
        ("analyzer", '#include "viewer/text.h"', False),
        ("analyzer", "#include <cuda.h>", False),
        ("analyzer", '#include "frameworks/settings.h"', False),
        ("recorder", "#include <cuda.h>", True),
        ("recorder", '#include "interpose/patch.h"', False),
        ("recorder", '#include "trace_format/reader.h"', False),
        ("cli", '#include "../recorder/session.h"', False),
        ("analyzer", 'summary = "The pool is full";', False),
        ("analyzer", 'summary = count + " blocks";', False),
        ("analyzer", 'summary = "pool.no_such_key";', False),
        ("analyzer", 'if (framework == "pytorch") return;', False),
        ("analyzer", "bool isJax;", False),
        ("analyzer", 'occupy(slot);  // the "free list" first', True),
        ("frameworks", 'title = "PyTorch keeps a pool";', True),
    ],
)
def test_the_layering_check(tmp_path, layer, line, allowed):
    (tmp_path / layer).mkdir()
    (tmp_path / layer / "file.cc").write_text(f"{line}\n")
    result = execute(sys.executable, ROOT / "scripts" / "lib" / "check_layers.py", tmp_path)
    assert (result.returncode, f"{layer}/file.cc:1" in result.stderr) == ((0, False) if allowed else (1, True))
