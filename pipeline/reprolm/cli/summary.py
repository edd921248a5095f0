"""`reprolm summary`"""

import argparse
import textwrap

from reprolm.cli import score_tables
from reprolm.cli.terminal import harmless
from reprolm.core import files, paths
from reprolm.evaluate.pinned import DETAILS

_NEXT = """\
Next (after `source .venv/bin/activate`, if `make` set you up):
  dvc exp run -S lr=2e-4     another learning rate; only training and what follows run again
  dvc plots show             draw the loss
  reprolm chat               talk to the model
  reprolm ui                 every run, in MLflow
  reprolm use sources.mine.path=FOLDER 'corpus=[mine]' && dvc repro     your own text"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> None:
    figures = files.read_json(paths.METRICS / "eval.json")
    details = files.read_json(DETAILS) if DETAILS.exists() else {}
    print(f"\n{score_tables.scores(figures)}")
    if any(task["scored"] < task["examples"] for task in details.get("tasks", {}).values()):
        print("Only the first examples of the tasks were scored: see eval.limit and trial.")
    for model, scores in figures.items():
        if "speculative_speedup" in scores:
            print(f"\n{model}, as the draft for {details['target']['name']}:")
            print(score_tables.speculation(scores))
    for sample in files.read_json(paths.SAMPLES):
        print(f"\n{sample['phase']}, given {sample['prompt']!r}:")
        print(textwrap.indent(textwrap.fill(harmless(sample["text"]), 96), "  "))
    print(f"\nThe model is in {paths.EXPORT}.\n\n{_NEXT}")
