"""Prints what recording adds to a step of training that keeps a GPU busy, beside PyTorch's own recorder.

usage: PYTHON benchmarks/training_cost.py WHYOOM FOLDER
The method is that of recording_cost.py, whose launch-bound workloads follow. Each table's rounds are saved in FOLDER.
"""

import json
import sys
import tempfile
from pathlib import Path

from recording_cost import WORKLOADS, measure, print_table, print_trace_figures


def main(whyoom: str, results: Path) -> None:
    for workload in ("llama", "train", "allocate"):
        with tempfile.TemporaryDirectory() as folder:
            times = measure(workload, whyoom, Path(folder))
            (results / f"{workload}.json").write_text(json.dumps(times))
            print_table(times, *WORKLOADS[workload])
            print_trace_figures(whyoom, Path(folder, "whyoom"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
