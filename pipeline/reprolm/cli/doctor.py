"""`reprolm doctor [KEY=VALUE ...]`"""

import argparse
import json
import platform
import sys
from dataclasses import asdict
from importlib import metadata

from reprolm.cli.plan import add_settings, read_settings
from reprolm.core.journal import without_secrets
from reprolm.doctor.finding import Finding

_LIBRARIES = (
    "reprolm",
    "torch",
    "triton",
    "torch-npu",
    "transformers",
    "deepspeed",
    "dvc",
    "mlflow",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument("--quick", action="store_true", help="leave out the work on the devices")
    parser.add_argument("--json", action="store_true", help="print a bug report, as JSON")


def run(arguments: argparse.Namespace) -> None:
    settings = read_settings(arguments)
    from reprolm.doctor import examination, machine
    from reprolm.runtime import cluster

    facts, findings = machine.gather(settings.hardware.device), []
    for finding in examination.examine(settings, facts, arguments.quick):
        findings.append(finding)
        if not arguments.json:
            print(_shown(finding), flush=True)
    if arguments.json:
        installed = {each.name.lower().replace("_", "-"): each for each in metadata.distributions()}
        variables = cluster.forwarded()  # It leaves out access tokens.
        report = {
            "findings": [asdict(finding) for finding in findings],
            "machine": {"platform": platform.platform(), **asdict(facts)},
            "versions": {"python": platform.python_version()}
            | {name: installed[name].version for name in _LIBRARIES if name in installed},
            "environment": {name: without_secrets(value) for name, value in variables.items()},
            "settings": settings.model_dump(include={"recipe", "model", "parallel", "hardware"}),
        }
        print(json.dumps(report, indent=2))
    if failed := [finding.check for finding in findings if finding.stops]:
        sys.exit(f"error: these checks failed: {', '.join(failed)}.")


def _shown(finding: Finding) -> str:
    text = f"{finding.status:<9}{finding.check:<12}{finding.seen}"
    return f"{text}\n{'':<21}{finding.remedy}" if finding.remedy else text
