"""Running shrunken settings in a scratch copy of the workspace's code, for `reprolm check`."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Any

from reprolm.config.compose import composed, defaults
from reprolm.config.pipeline import Params
from reprolm.config.render import render
from reprolm.config.shrinking import VOCABULARY, Values, shrunk
from reprolm.config.starts_spec import SHARED
from reprolm.core import files, git, journal, params, paths, phases, stage_code
from reprolm.hub.pinning import is_hub_id
from reprolm.model.families import FAMILIES
from reprolm.workspace.dvc_lock import editing_yaml

Figures = dict[str, float]
_DEMO = {"corpus": "sotu-early", "sft.sources": "demo-chat", "align.sources": "demo-pairs"}
_DEMO["rl.sources"] = "demo-digits"
_DVC_CONFIG = "[core]\nno_scm = true\nanalytics = false\ncheck_update = false\n"
# What would send a stage to the workspace's own state, or to a cluster.
_UNSET = re.compile(r"DVC_(?!NO_)|REPROLM_(SCRATCH|HOSTFILE|SWANLAB)|SLURM_|MLFLOW_TRACKING_URI")


class StageFailed(Exception):
    def __init__(self, log: str) -> None:
        """`log` is DVC's. Only the last stage's part of it is kept."""
        *_, self.stage, self.output = "dvc", *re.split(r"Running stage '(.+)':\n.*\n", log)


def smoke(seed: int) -> Values:
    """The default recipe, shrunk, with every phase. It takes nothing from `params.yaml`."""
    values = composed(["recipe=default", "align.sources=[demo-pairs]", "align.lr=1e-4"])
    standard = defaults()
    values |= {"seed": seed, "sources": {}, "hardware": standard["hardware"]}
    values |= {"corpus": [_DEMO["corpus"]], "filter": standard["filter"]}
    return own(values)


def own(given: Values) -> Values:
    """The settings shrunk, for a CPU, and with paths that hold in another folder."""
    values = shrunk(given)
    values["hardware"] = defaults()["hardware"] | {"device": "cpu", "peak_tflops": 1.0}
    values["filter"]["remove"] = []  # Most would lie beyond the part that is read.
    values["trial"] = False
    for name, source in values["sources"].items():
        if source.get("max_tokens") and name in (values["budgets"] or {}):
            source["max_tokens"] = min(source["max_tokens"], values["budgets"][name])
        if source.get("rules"):
            source["rules"] = [
                str(paths.local(n)) if ".py:" in n else n for n in _listed(source["rules"])
            ]
        for key in ("path", "validation") if source.get("path") else ():
            source[key] = [str(paths.local(each)) for each in _listed(source.get(key))] or None
    if ".py:" in values["rl"]["reward"]:
        values["rl"]["reward"] = str(paths.local(values["rl"]["reward"]))
    name = values["tokenizer"]["init_from"]
    if name and (paths.local(name).is_dir() or not is_hub_id(name)):
        values["tokenizer"]["init_from"] = str(paths.local(name))
    return values


def on_demo_data(given: Values) -> Values:
    """The same settings, with the demo's sources in place of their own."""
    values: Values = deepcopy(given) | {"sources": {}, "budgets": None, "corpus": [_DEMO["corpus"]]}
    values["filter"] |= {"protected": [], "licenses": [], "languages": [], "limits": None}
    values["filter"]["quality"] = defaults()["filter"]["quality"]
    values["pretrain"]["mix"] = None
    if _local_tokenizer(values):
        values["tokenizer"] |= {"init_from": None, "revision": None, "vocab_size": VOCABULARY}
        if FAMILIES[values["model"]["family"]].tokenizer:
            values["model"]["family"] = "llama"
    for name in (phase.name for phase in phases.FINE_TUNING if values[phase.name]["sources"]):
        values[name] |= {"sources": [_DEMO[f"{name}.sources"]], "mix": None}
    return values


def local_sources(values: Values) -> list[Path]:
    """The files, folders and globs on this machine that these shrunken settings read."""
    listed = {name for role in phases.ROLES.values() for name in params.look_up(values, role.key)}
    sources = (source for name, source in values["sources"].items() if name in listed)
    found = [Path(each) for source in sources for each in _listed(source.get("path"))]
    return found + _local_tokenizer(values)


def _local_tokenizer(values: Values) -> list[Path]:
    return [p for p in map(Path, _listed(values["tokenizer"]["init_from"])) if p.is_absolute()]


def is_here(pattern: Path) -> bool:
    return pattern.exists() or any(Path("/").glob(str(pattern.relative_to("/"))))


def is_in_git(pattern: Path) -> bool:
    return bool(git.ask("ls-files", "--", str(pattern)))


def _listed(value: Any) -> list[str]:
    return value if isinstance(value, list) else [value] if value else []


def run(values: Values, seeds: list[int]) -> list[Figures]:
    """Run the pipeline for each seed, and to its end for the first. Raises `StageFailed`."""
    environment = {key: value for key, value in os.environ.items() if not _UNSET.match(key)}
    # One thread, as two runs go side by side, and so that the figures repeat.
    environment |= {journal.UNTRACKED: "1", "OMP_NUM_THREADS": "1"}
    found: list[Figures] = []
    with tempfile.TemporaryDirectory(prefix="reprolm-check-") as name:
        _copy_code(folder := Path(name))
        for seed in seeds:
            files.write_text(folder / paths.PARAMS, render(Params, values | {"seed": seed}))
            command = [sys.executable, "-m", "dvc", "repro", "eval" if found else "report"]
            pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            done = subprocess.run(command, cwd=folder, env=environment, **pipes)
            if done.returncode:
                raise StageFailed(done.stdout)
            found.append(_figures(folder))
    return found


def _copy_code(folder: Path) -> None:
    """With the specs, which pin each hub's commit, and with no stage frozen."""
    for name in filter(Path.is_dir, (*map(Path, stage_code.FOLDERS), paths.SPECS)):
        shutil.copytree(name, folder / name)
    files.remove(folder / SHARED)
    for name in (paths.PIPELINE, Path(".dvcignore")):
        shutil.copyfile(name, folder / name)
    files.write_text(folder / ".dvc/config", _DVC_CONFIG)
    with editing_yaml(folder / paths.PIPELINE) as graph:
        for entry in graph["stages"].values():
            entry.get("do", entry).pop("frozen", None)


def _figures(folder: Path) -> Figures:
    """Lower is better in each."""
    scores = files.read_json(folder / paths.METRICS / "eval.json")
    found = {f"{name} bits per byte": own.get("val_bpb") for name, own in scores.items()}
    for phase in phases.FINE_TUNING:
        trained = files.read_json(folder / paths.METRICS / f"{phase.name}.json")
        found[f"{phase.name} held-out loss"] = trained.get("val_loss")
    return {name: value for name, value in found.items() if value is not None}
