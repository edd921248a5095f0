"""GRPO through the real loop: against TRL, on several ranks, and with rewards that go wrong."""

import dataclasses

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoTokenizer, TrainerCallback

from reprolm.core.errors import Stopped
from reprolm.data.rows import packing
from reprolm.model.sampling import Answer
from reprolm.runtime.world import World
from reprolm.train.loop import checkpoint, loop
from reprolm.train.loop.batches import open_batches
from reprolm.train.loop.mixture import Mixture
from reprolm.train.loop.objective import NextToken
from reprolm.train.loop.runs import read_log
from reprolm.train.phases import rollouts
from reprolm.train.phases.grpo import Grpo
from reprolm.train.phases.rewards import Attempt, Reward
from reprolm.train.phases.rl_settings import Reinforcement
from tests.export import models
from tests.train import running
from tests.train.cases import Rows, make_job
from tests.train.test_distillation import gradients

PROMPTS = [
    "The river",
    "Fellow citizens of the",
    "In 1790",
    "War",
    "Peace with all",
    "A",
    "Our debt",
]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("policy")
    models.save(path, vocab_size=800, hidden_size=32, intermediate_size=32)
    return path


def job_for(folder, reward="completion.count('e')", parallel=None, lora=False, **own):
    tokenizer, rows = AutoTokenizer.from_pretrained(folder), []
    for prompt in map(tokenizer.encode, PROMPTS):
        ids = np.array([*prompt, 9, 0])
        rows.append(packing.to_row([packing.Example(ids, np.arange(len(ids)) >= len(prompt))], 32))
    job, data = make_job(parallel=parallel, lora=lora), Rows(np.array(rows, np.int64))
    own = {"batch": 4, "samples": 4, "max_tokens": 6, "weight_decay": 0, "reward": "r.py:f", **own}
    phase = Reinforcement(**job.phase.model_dump() | own)
    source = f"def f(prompt, completion, answer): return {reward}"
    return dataclasses.replace(
        job,
        name="rl",
        config=AutoConfig.from_pretrained(folder),
        start=folder,
        data=Mixture({"a": data}, {"a": 1}, seed=3),
        val={"a": data},
        masked=True,
        lr=1e-3,
        phase=phase,
        objective=Grpo(phase.temperature, folder, source),
    )


@pytest.mark.slow
def test_loss_and_gradient_are_trls_on_the_same_rollouts(folder, tmp_path, monkeypatch):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    tokenizer, seen, theirs = AutoTokenizer.from_pretrained(folder), {}, {}
    tokenizer.pad_token = tokenizer.eos_token
    job = job_for(folder, "completion.count('e') * (prompt != 'War')", temperature=0.7, clip=None)
    job = job.changed(batch=7, micro_batch=1)

    def reward(prompts, completions, completion_ids, **_):
        for prompt, ids in zip(prompts, completion_ids, strict=True):
            seen.setdefault(tuple(tokenizer.encode(prompt)), []).append(ids)
        return [
            float(c.count("e") * (p != "War")) for p, c in zip(prompts, completions, strict=True)
        ]

    class Keep(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            theirs.update({name: weight.grad.clone() for name, weight in model.named_parameters()})

    options = {"per_device_train_batch_size": 28, "num_generations": 4, "max_completion_length": 6}
    options |= {"max_steps": 1, "max_grad_norm": 0, "temperature": 0.7, "bf16": False}
    options |= {"use_cpu": True, "report_to": [], "save_strategy": "no"}
    data = Dataset.from_dict({"prompt": PROMPTS})
    config = GRPOConfig(str(tmp_path), **options)
    trainer = GRPOTrainer(
        str(folder), reward, config, data, processing_class=tokenizer, callbacks=[Keep()]
    )
    write = trainer._generate_single_turn

    def of_unlike_lengths(*arguments, **options):
        ids, *rest = write(*arguments, **options)
        return [own[: 1 + number % 5] for number, own in enumerate(ids)], *rest

    trainer._generate_single_turn = of_unlike_lengths
    expected = trainer.train().training_loss

    def replayed(model, requests, *_):
        found = (seen[tuple(request.prompt)].pop() for request in requests)
        return [Answer(ids, [1.0] * len(ids)) for ids in found]

    monkeypatch.setattr(rollouts, "sample", replayed)
    engine = loop.make_engine(job, World(CPU))
    ours = gradients(engine, open_batches(engine, tmp_path).at(0))
    assert abs(expected) > 0.01 and ours.pop("loss") == pytest.approx(expected, abs=1e-5)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def steps(run):
    figures = ("loss", "grad_norm", "reward", "length", "entropy", "no_signal")
    return [entry[key] for entry in read_log(run.log) if "loss" in entry for key in figures]


@pytest.mark.slow
def test_two_ranks_match_one_and_resume_bit_for_bit(folder, tmp_path):
    cases = {"ddp": ({"ranks": 2}, False), "fsdp": ({"ranks": 2, "zero": 3}, True)}
    tasks = {
        name: running.whole_and_resumed(
            job_for(folder, parallel=parallel, lora=lora), tmp_path / name, tmp_path / f"{name}-2"
        )
        for name, (parallel, lora) in cases.items()
    }
    running.run_all([task for both in tasks.values() for task in both])
    for name, (whole, resumed) in tasks.items():
        alone = running.train(
            job_for(folder, lora=cases[name][1], sample_batch=5), tmp_path / f"{name}-1"
        )
        assert steps(whole.run) == pytest.approx(steps(alone), rel=1e-3, abs=1e-6)
        assert read_log(whole.run.log)[-1]["val_reward"] == read_log(alone.log)[-1]["val_reward"]
        ours, theirs = (running.stored_state(task.run.checkpoint(4)) for task in (whole, resumed))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_the_policy_that_writes_has_the_merged_weights_of_the_moment(folder, tmp_path):
    job = job_for(folder, lora=True)
    engine, ids = loop.make_engine(job, World(CPU)), torch.arange(1, 9)[None]
    batches = open_batches(engine, tmp_path)

    def losses():
        rows = packing.to_row([packing.Example(np.arange(1, 9), np.ones(8, bool))], 32)
        batch = rollouts.Batch(torch.from_numpy(rows.astype(np.int64))[None])
        with batches._policy.current() as model:
            return model(ids, labels=ids).loss.item(), engine.measure(batch, NextToken())[
                "loss"
            ] / 7

    before = losses()
    engine.step(0, batches.at(0), 0.05)
    written, trained = losses()
    assert written == pytest.approx(trained, abs=1e-5) and abs(written - before[0]) > 1e-3


@pytest.mark.parametrize(
    ("reward", "why"), [("0.25", "Their mean is 0.25"), ("1 / 0", "raised ZeroDivisionError. Mend")]
)
def test_with_no_signal_no_weight_moves_and_it_stops(folder, tmp_path, capsys, reward, why):
    job = job_for(folder, reward, patience=3, steps=9)
    run = running.new_run(tmp_path / "run", job)
    with pytest.raises(Stopped):
        loop.train(job.changed(log_every=1), run, World(CPU))
    assert run.steps() == [3] and why in capsys.readouterr().err
    stored, start = checkpoint.tensors_in(run.checkpoint(3)), job.starting_weights()
    names = [name for name in checkpoint.shapes(run.checkpoint(3)) if name.startswith("model.")]
    assert names and all(stored(name).equal(start(name)) for name in names)


def test_a_reward_that_raises_hangs_or_is_no_number_is_counted_named_and_left_out(capsys):
    reward = Reward("r.py:f", "import time\ndef f(p, completion, a): return eval(completion)", 0.2)
    texts = ["1", "1 / 0", "time.sleep(99)", "1e999", "None", "exit()", "3"]
    rewards = reward([Attempt("", text, "") for text in texts])
    assert list(reward.faults) == [
        *("raised ZeroDivisionError", "took over 0.2 s", "returned inf", "returned a NoneType"),
        "raised SystemExit",
    ]
    assert capsys.readouterr().err.count("the reward r.py:f") == 5
    gain = 1 / (2**0.5 + 1e-4)
    assert rollouts.advantages(rewards[None])[0] == pytest.approx([-gain, 0, 0, 0, 0, 0, gain])


@pytest.mark.parametrize(
    ("name", "answer", "right", "wrong"),
    [
        ("exact", "6 * 3 #### 18", ["18\n", "<think>17</think> 18"], ["18.0", "It is 18"]),
        ("math", "So 9 * 2\n#### 1,800", ["9 * 200 is $1800.", "\\boxed{1800.0}"], ["180", "No"]),
        ("math", "\\frac{1}{2}", ["0.5", "It is $\\frac{2}{4}$"], ["2"]),
        (
            "code",
            "assert f(2) == 4",
            ["```python\nf = lambda x: 2 * x\n```"],
            ["f = abs", "exit()"],
        ),
    ],
)
def test_the_built_in_rewards(name, answer, right, wrong):
    found = Reward(name, None, 30)([Attempt("", text, answer) for text in right + wrong])
    assert found.tolist() == [1] * len(right) + [0] * len(wrong)
