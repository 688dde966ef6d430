"""Reads snapshots with PyTorch's own tools, and prints what they hold. usage: SNAPSHOT..."""

import itertools
import json
import pickle
import sys
from pathlib import Path

from torch.cuda import _memory_viz as viz


def running(entries, adds, removes):
    signs = dict.fromkeys(adds, 1) | dict.fromkeys(removes, -1)
    return list(itertools.accumulate(signs.get(entry["action"], 0) * entry["size"] for entry in entries))


for path in sys.argv[1:]:
    snapshot = pickle.loads(Path(path).read_bytes())
    # These raise if blocks do not add up to their segments, or a key is missing.
    for view in (viz.segsum, viz.trace, viz.trace_plot, viz.segment_plot):
        view(snapshot)
    stacks = [line for line in viz.memory(snapshot, format_flamegraph=str).splitlines() if ";active_" in line]
    entries = snapshot["device_traces"][0]
    live = running(entries, ["alloc"], ["free_completed"])
    found = {
        "peak": max(live),
        "live": live[-1],
        "drawn": sum(int(line.split()[-1]) for line in stacks if "<gaps>" not in line),
        "peak_reserved": max(running(entries, ["segment_alloc", "segment_map"], ["segment_free", "segment_unmap"])),
        "refusals": viz.trace(snapshot).count("raise OutOfMemoryError"),
        "stacks": "\n".join(stacks),
    }
    print(json.dumps(found))
