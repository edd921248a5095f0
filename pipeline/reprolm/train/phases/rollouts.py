"""GRPO's batches: completions by the weights of the moment, and how much better each one did."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import nn

from reprolm.core.errors import say
from reprolm.data.rows import packing
from reprolm.data.rows.layout import IGNORED, INPUTS, TARGETS, blank_rows, spread
from reprolm.model import transformers_loading
from reprolm.model.batch import Batch
from reprolm.model.sampling import Answer, Request, Sampling, sample
from reprolm.train.loop.batches import StoredBatches
from reprolm.train.loop.engine import Engine
from reprolm.train.phases.policy import Policy
from reprolm.train.phases.rewards import Attempt, Reward
from reprolm.train.phases.rl_settings import Reinforcement


class Rollout(NamedTuple):
    prompt: list[int]
    answer: Answer


def advantages(rewards: np.ndarray) -> np.ndarray:
    """For a row of rewards of each prompt. One that is NaN counts for nothing, and gets 0."""
    found = np.zeros_like(rewards)
    for row, own in zip(found, rewards, strict=True):
        if len(set(known := own[valid := ~np.isnan(own)])) > 1:
            row[valid] = (known - known.mean()) / (known.std(ddof=1) + 1e-4)
    return found


def packed(rollouts: Sequence[Rollout], weights: np.ndarray, length: int) -> Batch:
    """Rows with each completion's weight on its tokens. One of weight 0 is left out.

    Completions of one prompt are endings of one document, so that the prompt is computed once.
    """
    documents: list[list[tuple[int, int, int, float]]] = []  # A row's fields, and the weight.
    last: list[int] = []
    for (prompt, answer), weight in zip(rollouts, weights.tolist(), strict=True):
        if not weight:
            continue
        if prompt != last or len(documents[-1]) + len(answer.ids) > length:
            documents.append([(id, IGNORED, n, 0.0) for n, id in enumerate(prompt[:-1])])
        pairs = enumerate(pairwise(prompt[-1:] + answer.ids), len(prompt) - 1)
        documents[-1] += [(id, target, n, weight) for n, (id, target) in pairs]
        last = prompt
    plan = packing.arrange(list(map(len, documents)), length)
    rows = np.zeros((len(plan), 4, length))
    rows[:, TARGETS] = IGNORED
    for row, items in zip(rows, plan, strict=True):
        places = [place for item in items for place in documents[item]]
        row[:, : len(places)] = np.array(places).T
    return Batch(torch.from_numpy(rows[:, :3]).long(), torch.from_numpy(rows[:, 3]))


class Rollouts(StoredBatches):
    """A stored row holds one conversation, whose last reply is the answer to check by."""

    def __init__(self, engine: Engine, tokenizer: Path, source: str | None) -> None:
        super().__init__(engine)
        self._phase = cast(Reinforcement, self._job.phase)
        self._tokenizer = transformers_loading.load_tokenizer(tokenizer)
        self._stops = set(transformers_loading.stop_tokens(self._tokenizer))
        self._reward = Reward(self._phase.reward, source, self._phase.reward_seconds)
        self._policy = Policy(engine)
        self._idle = 0
        self.figures: dict[str, float] = {}

    def at(self, step: int) -> Batch:
        job, world, count = self._job, self._engine.world, self._phase.samples
        rollouts, rewards = self._roll({n: job.data.row(n) for n in self.samples(step)}, count)
        gains = advantages(rewards.reshape(-1, count))
        totals = self._summed(rollouts, rewards, groups=len(gains), useful=gains.any(1).sum())
        self.figures = self._means(totals) | {"tokens": totals["tokens"] + totals["read"]}
        self.figures["no_signal"] = 1 - totals["useful"] / totals["groups"]
        self._idle = 0 if totals["useful"] else self._idle + 1
        if self._idle == self._phase.patience:
            world.request_stop()
            if world.leads:
                say(self._why_idle())

        batch = packed(rollouts, gains.ravel() * world.size / totals["tokens"], job.data.length)
        # Every rank makes as many passes, and a compiled layer takes one shape only.
        unit = 1 if job.phase.compile == "none" else job.micro_batch
        rows = -(-max(*world.gather(len(batch.rows)), 1) // unit) * unit
        blank = torch.from_numpy(blank_rows(rows - len(batch.rows), job.data.length))
        assert batch.reference is not None
        weights = nn.functional.pad(batch.reference, (0, 0, 0, len(blank)))
        return Batch(torch.cat([batch.rows, blank]), weights)

    def validate(self) -> dict[str, float]:
        """One completion of each held-out prompt, from the same seeds every time."""
        job, world = self._job, self._engine.world
        places = [
            (name, n) for name in job.val for n in spread(job.val[name], job.phase.val_tokens)
        ]
        if not places:
            return {}
        own = {f"{name}/{n}": job.val[name].row(n) for name, n in places[world.rank :: world.size]}
        found = {f"val_{k}": v for k, v in self._means(self._summed(*self._roll(own, 1))).items()}
        return found | {"val_loss": 1 - found["val_reward"]}

    def _roll(self, rows: dict[Any, np.ndarray], count: int) -> tuple[list[Rollout], np.ndarray]:
        """So many completions of each row's prompt, and their rewards. Its key seeds them."""
        phase, data, decode = self._phase, self._job.data, self._decode
        requests, questions = [], []
        for key, row in rows.items():
            prompt, answer = _last_turn(row)
            limit = min(phase.max_tokens, data.length + 1 - len(prompt))
            seeds = (f"{data.seed}/{key}/{number}" for number in range(count))
            requests += [Request(prompt, limit, self._finished, seed) for seed in seeds]
            questions += [(decode(prompt), decode(answer))] * count
        how = Sampling(phase.temperature, vocabulary=len(self._tokenizer))
        with self._policy.current() as model:
            answers = sample(model, requests, how, phase.sample_batch)
        self._engine.world.alive()
        texts = zip(questions, (decode(answer.ids) for answer in answers), strict=True)
        rewards = self._reward([Attempt(prompt, text, key) for (prompt, key), text in texts])
        self._engine.world.alive()
        return [Rollout(r.prompt, a) for r, a in zip(requests, answers, strict=True)], rewards

    def _decode(self, ids: list[int]) -> str:
        """Without the token that ends it. Other special ones, such as </think>, stay."""
        kept = ids[:-1] if self._finished(ids) else ids
        return self._tokenizer.backend_tokenizer.decode(kept, skip_special_tokens=False)

    def _finished(self, answer: list[int]) -> bool:
        return answer[-1] in self._stops

    def _summed(
        self, rollouts: list[Rollout], rewards: np.ndarray, **more: Any
    ) -> dict[str, float]:
        """Over all ranks."""
        answers = [rollout.answer for rollout in rollouts]
        own = more | {
            "completions": len(answers),
            "faults": np.isnan(rewards).sum(),
            "reward": np.nansum(rewards),
            "read": sum(len(rollout.prompt) for rollout in rollouts),
            "tokens": sum(len(answer.ids) for answer in answers),
            "cut": sum(answer.ids[-1] not in self._stops for answer in answers),
            "nats": -sum(math.log(chance) for answer in answers for chance in answer.chances),
        }
        everyone = self._engine.world.gather(own)
        return {key: float(sum(each[key] for each in everyone)) for key in own}

    @staticmethod
    def _means(totals: dict[str, float]) -> dict[str, float]:
        count = totals["completions"]
        return {
            "reward": totals["reward"] / max(count - totals["faults"], 1),
            "length": totals["tokens"] / count,
            "entropy": totals["nats"] / totals["tokens"],
            "cut_off": totals["cut"] / count,
            "reward_faults": totals["faults"],
        }

    def _why_idle(self) -> str:
        figures, faults = self.figures, self._reward.faults
        if figures["reward_faults"] and faults:
            cause = f"The reward {faults.most_common(1)[0][0]}. Mend it."
        else:
            cause = (
                f"Their mean is {figures['reward']:.3g}, and rl.max_tokens or the context cuts off "
                f"{figures['cut_off']:.0%}. If none succeeds, check the answers, give easier "
                "prompts, or teach the form with sft. If all do, it needs harder ones."
            )
        return (
            f"rl: for {self._idle} steps all completions of each prompt have had the same reward, "
            f"so there is nothing to learn from. {cause} rl.patience=null goes on regardless."
        )


def _last_turn(row: np.ndarray) -> tuple[list[int], list[int]]:
    """The ids before a row's last reply, and that reply."""
    replies = row[TARGETS] >= 0
    end = np.flatnonzero(replies)[-1] + 1
    start = np.flatnonzero(np.r_[True, ~replies[:end]])[-1]
    return row[INPUTS, : start + 1].tolist(), row[TARGETS, start:end].tolist()
