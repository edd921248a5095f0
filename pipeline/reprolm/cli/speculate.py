"""`reprolm speculate --draft A --target B`"""

import argparse
import json
import re
from pathlib import Path
from typing import get_args

from reprolm.cli import score_tables
from reprolm.cli.chat import within
from reprolm.evaluate import compatibility
from reprolm.evaluate.settings import DEVICE, Precision
from reprolm.hub.published import find_model

_ROLES = {"draft": "the small model", "target": "the large model"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for role, meaning in _ROLES.items():
        add(f"--{role}", required=True, metavar="MODEL", help=f"{meaning}: a folder or Hub id")
        add(f"--{role}-device", type=_device, default="auto", metavar="cpu|cuda[:N]|npu[:N]")
        add(f"--{role}-precision", choices=get_args(Precision), default="auto")
    add("--problems", type=Path, metavar="FILE", help="rows with a prompt (default: HumanEval)")
    count = within(int, 1, 2**31)
    for name, kind, default, meaning in (
        ("--limit", count, None, "use only the first N prompts"),
        ("--draft-tokens", count, None, "proposals for each pass (default: measure the fastest)"),
        ("--max-tokens", count, 512, "the longest answer (default: 512)"),
        ("--temperature", within(float, 0, 100), 0.0, "0, the default, is greedy"),
        ("--seed", within(int, 0, 2**63), 0, "for sampling (default: 0)"),
    ):
        add(name, type=kind, default=default, metavar="N", help=meaning)
    add("--run-code", action="store_true", help="run the answers for pass@1; see the manual first")
    add("--json", action="store_true", help="print the figures as JSON")


def _device(text: str) -> str:
    if not re.match(DEVICE, text):
        raise argparse.ArgumentTypeError(f"{text} is not auto, cpu, cuda[:N] or npu[:N]")
    return text


def run(arguments: argparse.Namespace) -> None:
    # Here, so that --help and a wrong name do not wait for torch.
    from reprolm.evaluate import humaneval
    from reprolm.sandbox import programs

    options = vars(arguments)
    problems = humaneval.load(arguments.problems, "--problems", tested=arguments.run_code)
    if arguments.run_code:
        programs.check()
    folders = {role: find_model(options[role]) for role in _ROLES}
    for role, folder in folders.items():
        compatibility.check_model(options[role], folder)

    from reprolm.evaluate import speculation
    from reprolm.evaluate.models import Model

    draft, target = (
        Model.load(options[role], folder, options[f"{role}_device"], options[f"{role}_precision"])
        for role, folder in folders.items()
    )
    chosen = speculation.Options(
        **{key: options[key] for key in speculation.Options.__annotations__}
    )
    figures = speculation.measure(draft, target, problems[: arguments.limit], chosen)
    if arguments.json:
        print(json.dumps({**figures, "draft_sha256": draft.sha256, "target_sha256": target.sha256}))
        return
    for role, model in (("draft", draft), ("target", target)):
        where = f"{model.precision} on {model.network.device}"
        print(f"{role}: {model.name}, weights {model.sha256[:12]}, {where}")
    print(f"\n{score_tables.speculation(figures)}")
