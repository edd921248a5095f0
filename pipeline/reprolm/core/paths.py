"""Where everything lives. Stage outputs are relative to the folder that a stage runs in."""

import os
import re
from pathlib import Path

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
LOCK = Path("dvc.lock")
CONF = Path("pipeline/conf")

SPECS = Path("data/specs")
RAW = Path("data/raw")
CLEAN = Path("data/clean")
DROPPED = Path("data/dropped")
TOKENS = Path("data/tokens")
CHAT = Path("data/chat")
STARTS = Path("data/starts")

MODELS = Path("models")
TOKENIZER = MODELS / "tokenizer"
PRETRAIN = MODELS / "pretrain"
EXPORT = MODELS / "export"
SNAPSHOTS = Path("snapshots")

METRICS = Path("metrics")
PLOTS = METRICS / "plots"
SAMPLES = METRICS / "samples.json"
REPORT = METRICS / "report.html"

# What resolve learnt of `model.init_from` and `tokenizer.init_from`.
MODEL_SPEC = SPECS / "model.json"
TOKENIZER_SPEC = SPECS / "tokenizer.json"
RULES_SPEC = SPECS / "rules.json"
REWARD_SPEC = SPECS / "reward.json"
UPGRADED = SPECS / "upgraded.json"

# The only file in the output folder of a phase that did not run.
SKIPPED = "skipped.json"
CHECKPOINT_FACTS = "checkpoint.json"
# In a trained model's folder: a few tokens, and the loss that the trainer gave them.
PROBE = "probe.json"
# There too: each training that its weights have had, and the last one's adapters, unmerged.
LINEAGE, LORA = "lineage.json", "lora.safetensors"


def source_spec(role: str, name: str) -> Path:
    return SPECS / role / f"{name}.json"


def list_spec(role: str) -> Path:
    return SPECS / f"{role}.json"


def root() -> Path:
    """The real workspace, also from the temporary folder of a queued experiment."""
    return Path(os.environ.get("DVC_ROOT") or Path.cwd())


def state() -> Path:
    """What outlives a stage and is no output: the tracking store, checksum caches."""
    return root() / ".reprolm"


def scratch() -> Path:
    """Checkpoints and finished shards."""
    return root() / (os.environ.get("REPROLM_SCRATCH") or state())


def reuse() -> Path:
    """The data stages' last shards, which spare their next run the work."""
    return scratch() / "reuse"


def local(path: str) -> Path:
    """A path from the settings. Untracked files are missing from an experiment's snapshot."""
    return root() / Path(path).expanduser()


def stored(name: str) -> Path:
    """As `local`, for a model or checkpoint. A run may have come from another scratch folder."""
    in_run = re.search(r"\w+/[0-9a-f]{16}/run-\d+/.+", name)
    return scratch() / in_run[0] if in_run and not local(name).exists() else local(name)
