"""Fine-tuning SmolLM2-135M on an Alpaca file: packed, against padded rows and against TRL."""

import json
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.isolation import apart
from benchmarks.trials import DEVICE, DTYPE, Timing, ours, timed, trainer_options, workspace
from reprolm.core import params, paths, phases
from reprolm.core.errors import UserError
from reprolm.model import transformers_loading
from reprolm.runtime import hardware
from reprolm.train.loop.objective import NextToken
from reprolm.train.phases import finetune
from reprolm.train.phases.finetune_settings import SftParams

MODEL, FILE = "HuggingFaceTB/SmolLM2-135M", "sft/alpaca_en_demo.json"
# TRL's default limit, for all three.
LENGTH, STEPS = 1024, 5


def _examples(path: Path) -> list[dict[str, Any]]:
    """As prompt and completion, for which TRL too learns from the reply alone."""
    return [
        {
            "prompt": [
                {"role": "user", "content": f"{row['instruction']}\n\n{row['input']}".strip()}
            ],
            "completion": [{"role": "assistant", "content": row["output"]}],
        }
        for row in json.loads(path.read_bytes())
    ]


def _trl_trainer(path: Path, folder: str, **changes: Any) -> Any:
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    return SFTTrainer(
        transformers_loading.load_model(paths.PRETRAIN, DEVICE).train(),
        SFTConfig(**{"max_steps": STEPS, **trainer_options(folder), **changes}),
        train_dataset=Dataset.from_list(_examples(path)),
        processing_class=transformers_loading.load_tokenizer(paths.TOKENIZER),
    )


def trl(path: Path) -> Timing:
    """Its defaults: 8 conversations a step, padded to the longest, with recomputation."""
    timing = Timing()
    with TemporaryDirectory() as folder:
        timed(_trl_trainer(path, folder), timing)
    return timing


def padded(path: Path) -> Timing:
    """One conversation a row, each padded to the limit, with no recomputation."""
    timing, rows = Timing(), 2
    options = {"pad_to_multiple_of": LENGTH, "gradient_checkpointing": False, "max_steps": 3}
    with TemporaryDirectory() as folder:
        trainer = _trl_trainer(path, folder, per_device_train_batch_size=rows, **options)
        timed(trainer, timing)
    # Every row costs the same, so the whole file's mean is a better count than a few rows'.
    labels = (trainer.data_collator([example])["labels"] for example in trainer.train_dataset)
    mean = statistics.mean(int(torch.sum(each[:, 1:] >= 0)) for each in labels)
    timing.tokens = [round(rows * mean)] * len(timing.tokens)
    return timing


def run(data: Path) -> dict[str, float]:
    if not (path := data / FILE).is_file():
        raise UserError(f"{path} is missing.")
    settings = [
        f"model.init_from={MODEL}",
        f"model.length={LENGTH}",
        "pretrain.steps=0",
        "corpus=[]",
    ]
    settings += [f"sources.alpaca.path={path}", "sft.sources=[alpaca]", "sft.compile=default"]
    settings += [f"sft.steps={STEPS}", "sft.batch=2", "sft.lr=2e-5", "sft.val_share=0"]
    print(f"On {hardware.describe(DEVICE)}, in {DTYPE}", flush=True)
    with workspace(settings, ["pretrain", "chat"]):
        values = params.select(SftParams, params.read_yaml(paths.PARAMS))
        typed = params.validate(SftParams, values, paths.PARAMS)
        job, _ = finetune.plan(phases.SFT, typed, NextToken())
        rates = {}
        for contender, argument in ((ours, job), (padded, path), (trl, path)):
            rate = rates[contender.__name__] = apart(contender, argument).tokens_per_second
            print(f"{contender.__name__}: {rate:,.1f} supervised tokens/s", flush=True)
    return {f"sft_vs_{name}": round(rates["ours"] / rates[name], 2) for name in ("padded", "trl")}
