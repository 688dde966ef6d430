"""Times every command on a real training run, and on one ten times as long.

usage: PYTHON benchmarks/commands.py WHYOOM
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import measure

STEPS = (200, 2000)
RANKS = (102, 1024)


def train(steps: int) -> None:
    """Keeps enough in each step to run out of memory near the last."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 8, enable_nested_tensor=False)
    model = torch.nn.Sequential(torch.nn.Embedding(5000, 256), encoder, torch.nn.Linear(256, 5000)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    share = torch.cuda.mem_get_info()[0] // steps
    lengths, kept = random.Random(1), []
    while True:
        tokens = torch.randint(5000, (8, lengths.randint(32, 512)), device="cuda")
        torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
        kept.append(torch.empty(share, dtype=torch.uint8, device="cuda"))


def record(whyoom: str, folder: Path, steps: int) -> Path:
    subprocess.run([whyoom, "run", "-o", folder, "--", sys.executable, __file__, str(steps)], capture_output=True)
    (trace,) = folder.glob("*.whyoom")
    return trace


def row(name: str, *commands: list[object]) -> None:
    costs = [measure(*command, repeats=3) for command in commands]
    print(f"  {name:28}" + "".join(f"{cost.seconds:9.2f} s{cost.mebibytes:6.0f} MiB" for cost in costs), flush=True)


def time_trace_commands(whyoom: str, traces: list[Path], scratch: Path) -> None:
    for trace in traces:
        events = json.loads(subprocess.check_output([whyoom, "report", "--json", trace]))["trace"]["events"]
        print(f"{events:,} events, {trace.stat().st_size / events:.2f} bytes each")
    commands: dict[str, list[object]] = {
        "report": ["report"],
        "report --json": ["report", "--json"],
        "report --html": ["report", "--html", scratch / "page.html"],
        "whatif": ["whatif"],
        "whatif --conf": ["whatif", "--conf", "expandable_segments:True"],
        "diff": ["diff", traces[0]],
        "top, once": ["top", "-n", "1"],
        **{
            f"export {kind}": ["export", "--format", kind, "-o", scratch / "export"]
            for kind in ("torch-snapshot", "perfetto", "pprof", "csv")
        },
    }
    for name, words in commands.items():
        row(name, *([whyoom, *words, trace] for trace in traces))
    row("check", *(["sh", "-c", '"$0" check "$1" --max-peak 1T; [ $? = 1 ]', whyoom, trace] for trace in traces))


def copy_for_ranks(trace: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    for rank in range(count):
        os.link(trace, folder / f"{rank}.whyoom")
    return folder


def main(whyoom: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        traces = [record(whyoom, scratch / f"steps{steps}", steps) for steps in STEPS]
        time_trace_commands(whyoom, traces, scratch)
        folders = [copy_for_ranks(traces[0], scratch / f"ranks{count}", count) for count in RANKS]
        row(f"report, {RANKS[0]} and {RANKS[1]} ranks", *([whyoom, "report", folder] for folder in folders))


if __name__ == "__main__":
    if sys.argv[1].isdigit():
        train(int(sys.argv[1]))
    else:
        main(sys.argv[1])
