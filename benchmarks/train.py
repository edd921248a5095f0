"""Pretraining against the transformers Trainer and litgpt, on a GPU when there is one.

One part by itself: python -m benchmarks.train PART --data DIR
"""

import argparse
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import train_peers
from benchmarks.corpus import corpus_files
from benchmarks.isolation import apart
from benchmarks.trials import DEVICE, DTYPE, Timing, ours, workspace
from reprolm.config.compose import composed
from reprolm.core import params
from reprolm.core.quiet import silence_dependencies
from reprolm.model.architecture import flops_per_token
from reprolm.runtime import hardware
from reprolm.train.loop.training_job import Job
from reprolm.train.phases.pretrain import plan
from reprolm.train.phases.pretrain_settings import PretrainParams

WIDER = [
    "model=llama-4m",
    "model.width=512",
    "model.layers=7",
    "model.heads=8",
    "model.kv_heads=8",
    "model.ffn=1408",
    # The default recipe's rates suit its own width. These were tuned for this one.
    "lr=1e-2",
    "pretrain.adamw_lr_ratio=0.5",
]
SHAPES = {
    "4m": ["model=llama-4m", "pretrain.batch=16"],
    "25m": [*WIDER, "pretrain.batch=16"],
    "25m-short": [*WIDER, "pretrain.batch=8"],
    "80m": ["model=llama-80m", "pretrain.batch=4"],
    "152k": ["model=llama-4m", "model.vocab_size=151936", "model.length=2048", "pretrain.batch=1"],
}
ROUNDS = 3
TRAINER_RATES = (5e-4, 1e-3, 3e-3)
# Our run's schedule needs its length beforehand. These are tried, as shares of the Trainer's.
LENGTHS = (1 / 8, 1 / 6, 1 / 5, 1 / 4, 0.3, 0.35, 0.4, 0.5, 0.65, 0.8, 1)
ADAMW = ["pretrain.optimizer=adamw", "pretrain.schedule=cosine", "lr=1e-3"]


def make_job(shape: str, steps: int, *changes: str, validate: bool = False) -> Job:
    """The default recipe, in another shape."""
    values = composed(
        [*SHAPES[shape], f"pretrain.steps={steps}", "pretrain.val_tokens=8192", *changes]
    )
    job, _ = plan(params.validate(PretrainParams, params.select(PretrainParams, values), shape))
    return job if validate else replace(job, val={})


def step_speed(shape: str, steps: int) -> dict[str, float]:
    job = make_job(shape, steps, *ADAMW)
    contenders: dict[str, tuple[Any, ...]] = {
        "reprolm": (ours, job),
        "trainer": (train_peers.trainer, job),
        "compiled_trainer": (train_peers.trainer, job, True),
        "litgpt": (train_peers.litgpt, job),
    }
    peak, seconds, rounds = 0.0, {}, []
    # In turns, since one slow spell of a shared machine can cover a contender's whole run.
    for _ in range(ROUNDS):
        rounds.append({name: apart(*call) for name, call in contenders.items()})
        peak = max(peak, hardware.matmul_flops(DEVICE, DTYPE))
        steps_taken = (f"{name} {timing.step_seconds:.3f}" for name, timing in rounds[-1].items())
        print(f"{shape} seconds a step: {', '.join(steps_taken)}", flush=True)
    for name in contenders:
        timing = min((each[name] for each in rounds), key=lambda timing: timing.step_seconds)
        seconds[name] = timing.step_seconds
        rate = job.phase.batch * job.data.length / timing.step_seconds
        share = rate * flops_per_token(job.config, job.data.length) / peak
        print(
            f"{shape} {name}: {rate:,.0f} tokens/s, {share:.0%} of {peak / 1e9:,.0f} GFLOP/s, "
            f"set-up {rounds[0][name].setup_seconds:.0f} s",
            flush=True,
        )
    own = seconds.pop("reprolm")
    return {f"step_{shape}_vs_{name}": theirs / own for name, theirs in seconds.items()}


def time_to_loss(shape: str, steps: int, key: str) -> dict[str, float]:
    def attempt(contender: Callable[[Job], Timing], job: Job) -> tuple[float, float]:
        timing = apart(contender, job)
        assert timing.val_loss is not None
        seconds = timing.step_seconds * job.steps
        print(
            f"{shape} {contender.__name__}, lr {job.lr}, {job.steps} steps: "
            f"loss {timing.val_loss:.3f} in {seconds:.0f} s, set-up {timing.setup_seconds:.0f} s",
            flush=True,
        )
        return timing.val_loss, seconds

    jobs = (make_job(shape, steps, *ADAMW, f"lr={lr}", validate=True) for lr in TRAINER_RATES)
    goal, theirs = min(attempt(train_peers.trainer, job) for job in jobs)
    low, high, best = 0, len(LENGTHS), None
    while low < high:
        middle = (low + high) // 2
        loss, seconds = attempt(
            ours, make_job(shape, round(LENGTHS[middle] * steps), validate=True)
        )
        if loss <= goal:
            high, best = middle, seconds
        else:
            low = middle + 1
    return {key: theirs / best if best else 0.0}


def memory() -> dict[str, float]:
    job = make_job("152k", 2, *ADAMW, "pretrain.compile=none")
    own, theirs = (apart(contender, job).peak_bytes for contender in (ours, train_peers.trainer))
    print(
        f"152k vocabulary: peak {own / 1e9:.2f} GB, and the Trainer's {theirs / 1e9:.2f} GB",
        flush=True,
    )
    return {"memory_share_of_trainer": own / theirs}


PARTS: dict[str, Callable[[], dict[str, float]]] = {
    "step-4m": lambda: step_speed("4m", 13),
    "step-80m": lambda: step_speed("80m", 5),
    "memory": memory,
    "loss-4m": lambda: time_to_loss("4m", 200, "time_to_loss_vs_trainer"),
    "loss-25m": lambda: time_to_loss("25m", 200, "time_to_loss_25m_vs_trainer"),
    "loss-25m-short": lambda: time_to_loss("25m-short", 60, "time_to_loss_25m_short_vs_trainer"),
}


def tokenized(data: Path) -> AbstractContextManager[None]:
    sources = {f"source{number}": path for number, path in enumerate(corpus_files(data))}
    settings = [f"sources.{name}.path={path}" for name, path in sources.items()]
    settings += [f"corpus=[{','.join(sources)}]", "tokenizer.sample_bytes=20000000"]
    return workspace(settings, ["tokenize"])


def run(
    data: Path, parts: tuple[str, ...] = ("step-4m", "step-80m", "memory", "loss-4m")
) -> dict[str, float]:
    print(f"On {hardware.describe(DEVICE)}, in {DTYPE}", flush=True)
    with tokenized(data):
        return {key: round(ratio, 2) for part in parts for key, ratio in PARTS[part]().items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, required=True, help="a folder with corpus/")
    arguments = parser.parse_args()
    silence_dependencies()
    print(json.dumps(run(arguments.data.absolute(), tuple(arguments.parts))))
