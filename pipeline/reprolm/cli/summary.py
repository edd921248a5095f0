"""`reprolm summary`"""

import argparse
import json
import textwrap

from reprolm.cli import score_tables
from reprolm.cli.terminal import harmless
from reprolm.core import dvc_files, files, params, paths, phases, stage_record
from reprolm.core.errors import UserError
from reprolm.core.params import flatten
from reprolm.evaluate.pinned import DETAILS
from reprolm.provenance.record import methods, public

_MOST_CHANGES = 5
_NOT_SCORED = ("resolve", "export", "report")
_NEXT = """\
Next (after `source .venv/bin/activate`, if `make` set you up):
  dvc exp run -S lr=2e-4     another learning rate; only training and what follows run again
  dvc plots show             draw the loss
  reprolm chat               talk to the model
  reprolm eval MODEL ...     compare checkpoints and other models
  reprolm ui                 every run, in MLflow
  reprolm use sources.mine.path=FOLDER 'corpus=[mine]' && dvc repro     your own text"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> None:
    figures = files.read_json(paths.METRICS / "eval.json")
    if not figures:
        print("There are no scores for the weights that were trained last. Run `dvc repro`.")
        return
    changes = _edited_settings() or _stale_stages()
    doubts = changes.get("eval", [])
    if doubts:
        print("\nOUT OF DATE. What follows is stale, from before these changes:")
        print(harmless(textwrap.indent("\n".join(doubts[:_MOST_CHANGES]), "  ")))
        if len(doubts) > _MOST_CHANGES:
            print("  and more, which `reprolm why` lists")
    _print_methods()
    print(f"\n{score_tables.scores(figures)}", *score_tables.notes(figures), sep="\n")
    for model, scores in figures.items():
        if "speculative_speedup" in scores:
            print(f"\n{model}, as the draft for {files.read_json(DETAILS)['target']['name']}:")
            print(score_tables.speculation(scores))
    for sample in files.read_json(paths.SAMPLES):
        print(f"\n{sample['phase']}, given {sample['prompt']!r}:")
        print(textwrap.indent(textwrap.fill(harmless(sample["text"]), 96), "  "))
    if doubts:
        print("\nThese scores and samples are out of date. `dvc repro` renews them.")
    elif changes.get("export"):
        print(f"\n{paths.EXPORT} is out of date. `dvc repro` renews it.")
    else:
        print(f"\nThe model is in {paths.EXPORT}.\n\n{_NEXT}")


def _print_methods() -> None:
    records = stage_record.read_all()
    for name in phases.PHASES:
        if (record := records.get(name)) and (steps := record["figures"]["steps"]):
            words = methods.described(name, public.nested_settings(record), record["figures"])
            print(f"\n{name}: {words['method']}\n  {steps:,} steps of {words['settings']}")
            print(f"  {words['result']}")


def _edited_settings() -> dict[str, list[str]]:
    """As `_stale_stages`, from `dvc.lock` alone. It needs no hub, and sees frozen stages too."""
    now, edits = dict(flatten(params.read_yaml(paths.PARAMS))), {}
    for stage, entry in dvc_files.locked().items():
        for key, value in () if stage in _NOT_SCORED else flatten(dvc_files.params_of(entry)):
            if now.get(key, value) != value:
                edits[key] = f"{key}: {json.dumps(value)} -> {json.dumps(now[key])}"
    return {"eval": list(edits.values())} if edits else {}


def _stale_stages() -> dict[str, list[str]]:
    """For each stage, why it or one that it reads from would run again."""
    from reprolm.workspace import staleness

    found: dict[str, list[str]] = {}
    try:
        for verdict in staleness.verdicts():
            before = (line for stage in verdict.upstream for line in found[stage])
            own = (
                f"{verdict.stage}: {reason.text}"
                for reason in verdict.reasons
                # Outputs that were not pulled, or were deleted to free the disk, change no score.
                if reason.kind != "output" or reason.text.startswith("outputs modified")
            )
            found[verdict.stage] = list(dict.fromkeys([*before, *own]))
            if verdict.frozen and verdict.stage == "eval":
                found["eval"].append("eval is frozen, so it does not follow the weights")
    except UserError as error:
        return {"eval": [f"`dvc repro` would stop: {error}"]}
    return found
