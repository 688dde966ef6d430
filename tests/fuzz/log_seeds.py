"""Writes every sample log, clean and with one kind of mess, into a folder."""

import itertools
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "end_to_end"))
from log_samples import MESSES, SAMPLES

for (name, sample), mess in zip(SAMPLES.items(), itertools.cycle(MESSES.values())):
    Path(sys.argv[1], name).write_text(sample.text)
    Path(sys.argv[1], name + ".mess").write_text(mess(sample.text))
