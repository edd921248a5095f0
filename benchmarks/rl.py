"""GRPO on SmolLM2-135M-Instruct and GSM8K's questions, against set-ups of TRL's GRPOTrainer."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.corpus import read_rows
from benchmarks.workspace import workspace
from reprolm.core import params, paths, phases
from reprolm.doctor.proof.contenders import trainer_options
from reprolm.doctor.proof.timing import device
from reprolm.model import transformers_loading
from reprolm.runtime.isolation import apart
from reprolm.runtime.world import World
from reprolm.train.loop import loop
from reprolm.train.loop.batches import open_batches
from reprolm.train.loop.training_job import Job
from reprolm.train.phases import finetune
from reprolm.train.phases.grpo import Grpo
from reprolm.train.phases.rl_settings import RlParams

MODEL, FILE = "HuggingFaceTB/SmolLM2-135M-Instruct", "eval/gsm8k_test.jsonl"
PROMPTS, SAMPLES, TOKENS, STEPS = 2, 8, 64, 3
# It differs within every group, so we gain nothing by leaving out those without a signal.
_REWARD = "def length(prompt, completion, answer):\n    return len(completion)\n"
_PLAIN = {"gradient_checkpointing": False}
SET_UPS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no recomputation": _PLAIN,
    "no recomputation, continuous batching": _PLAIN
    | {
        "use_transformers_continuous_batching": True,
        "transformers_continuous_batching_config": {"num_blocks": 64, "max_batch_tokens": 2048},
    },
}
Steps = tuple[list[float], float]
"""When each step ended, and the mean length of the completions."""


def ours(job: Job) -> Steps:
    engine, ends, lengths = loop.make_engine(job, World(device())), [], []
    batches: Any = open_batches(engine, Path())
    for step in range(job.steps):
        engine.step(step, batches.at(step), job.lr)
        ends.append(time.perf_counter())
        lengths.append(batches.figures["length"])
    return ends, sum(lengths) / len(lengths)


def trl(questions: list[str], set_up: dict[str, Any]) -> Steps:
    from datasets import Dataset
    from transformers import PrinterCallback, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    ends, lengths = list[float](), list[int]()

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    def length(completions: list[Any], completion_ids: list[Any], **_: Any) -> list[float]:
        lengths.extend(map(len, completion_ids))
        return [len(turns[0]["content"]) for turns in completions]

    sizes = {"per_device_train_batch_size": PROMPTS * SAMPLES, "num_generations": SAMPLES}
    with trainer_options("auto") as options:
        trainer = GRPOTrainer(
            transformers_loading.load_model(paths.PRETRAIN, device()).train(),
            length,
            GRPOConfig(max_steps=STEPS, max_completion_length=TOKENS, **sizes, **options, **set_up),
            Dataset.from_list([{"prompt": [{"role": "user", "content": q}]} for q in questions]),
            processing_class=transformers_loading.load_tokenizer(paths.TOKENIZER),
            callbacks=[Clock()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return ends, sum(lengths) / len(lengths)


def _rate(name: str, steps: Steps) -> float:
    """Of the steps after the first."""
    ends, length = steps
    rate = PROMPTS * SAMPLES * (len(ends) - 1) / (ends[-1] - ends[0])
    print(f"{name}: {rate:.3f} completions a second, of {length:.1f} tokens", flush=True)
    return rate


def run(data: Path) -> dict[str, float]:
    # Every step has the same prompts, whatever order a side takes them in.
    rows = read_rows(data / FILE)[:PROMPTS]
    with TemporaryDirectory() as folder:
        Path(folder, "sums.json").write_text(json.dumps(rows))
        Path(folder, "reward.py").write_text(_REWARD)
        settings = ["finetune", f"model.init_from={MODEL}", "sft.sources=[]", "rl.val_share=0"]
        settings += [f"sources.sums.path={folder}/sums.json", "rl.sources=[sums]", "corpus=[]"]
        settings += [f"rl.reward={folder}/reward.py:length", f"rl.steps={STEPS}"]
        settings += [f"rl.batch={PROMPTS}", f"rl.samples={SAMPLES}", f"rl.max_tokens={TOKENS}"]
        with workspace(settings, ["align", "prompts"]):
            values = params.select(RlParams, params.read_yaml(paths.PARAMS))
            typed = params.validate(RlParams, values, paths.PARAMS)
            job, _ = finetune.plan(phases.RL, typed, Grpo.of(typed.rl.model_dump()))
            own, questions = _rate("reprolm", apart(ours, job)), [r["question"] for r in rows]
            best = max(_rate(f"TRL, {n}", apart(trl, questions, s)) for n, s in SET_UPS.items())
    return {"grpo_vs_fastest_trl": round(own / best, 2)}
