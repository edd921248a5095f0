"""A target that verifies a draft's proposals: the speculative sampling of Leviathan et al. (2023).

Greedy decoding is its case in which every distribution is one token.
"""

import random
import time
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from reprolm.evaluate.models import Model
from reprolm.model.sampling import Reader, Request, Sampling, draw

MOST_TOKENS = 8


@dataclass(frozen=True)
class Draft:
    model: Model
    shared: Tensor
    """For each of its ids, whether the target means the same token by it."""
    tokens: int
    """How many it proposes at a time."""


@dataclass
class Passes:
    """Counts of forward passes, and of the proposals that the target took and refused."""

    target: int = 0
    draft: int = 0
    accepted: int = 0
    refused: int = 0


@torch.inference_mode()
def speculate(
    target: Model, draft: Draft, request: Request, how: Sampling, passes: Passes
) -> list[int]:
    """Sample an answer from the target's distribution, and count the work in `passes`."""
    checker, proposer = (Reader(model.network, whole=True) for model in (target, draft.model))
    shared, chance = draft.shared.tolist(), random.Random(request.seed)
    unshared = ~draft.shared.to(draft.model.network.device)
    # The draft reads any id in place of a token that it lacks. That can only lower acceptance.
    stand_in = shared.index(True)
    answer: list[int] = []
    while True:
        ids = request.prompt + answer
        seen = [token if token < len(shared) and shared[token] else stand_in for token in ids]
        room = min(request.limit - len(answer) - 1, draft.model.context - len(ids))
        proposed: list[int] = []
        beliefs = []
        for _ in range(min(draft.tokens, room)):
            logits = proposer.logits(seen + proposed).masked_fill(unshared, -torch.inf)
            beliefs.append(how.chances(logits))
            proposed.append(int(draw(beliefs[-1], [chance.random()])))
        truths = how.chances(checker.logits(ids + proposed, len(proposed) + 1))
        taken = _verify(proposed, beliefs, truths, chance)
        passes.target, passes.draft = passes.target + 1, passes.draft + len(proposed)
        passes.accepted += len(taken) - 1
        passes.refused += len(taken) <= len(proposed)
        for token in taken:
            answer.append(token)
            if len(answer) == request.limit or request.finished(answer):
                return answer


def _verify(
    proposed: list[int], beliefs: list[Tensor], truths: Tensor, chance: random.Random
) -> list[int]:
    """Return the accepted proposals, and one more token that is sampled from the target."""
    for place, token in enumerate(proposed):
        p = truths[place : place + 1]
        q = pad(beliefs[place].to(p.device), (0, p.shape[1] - beliefs[place].shape[1]))
        if chance.random() * q[0, token] >= p[0, token]:
            rest = (p - q).clamp_(min=0)
            # Rounding alone can reject where the two agree, and then leaves no rest.
            return [*proposed[:place], int(draw(rest if rest.any() else p, [chance.random()]))]
    return [*proposed, int(draw(truths[-1:], [chance.random()]))]


def pass_seconds(model: Model, prompt: list[int], most: int) -> list[float]:
    """The time of a pass over 1 to `most` new tokens after this prompt, as the least of three."""
    reader, ids = Reader(model.network, whole=True), (prompt + prompt[-1:] * most)[: model.context]
    reader.logits(ids)

    def timed(count: int) -> float:
        started = time.perf_counter()
        float(reader.logits(ids, count)[0, 0])  # Reading it waits for a GPU.
        return time.perf_counter() - started

    return [min(timed(count) for _ in range(3)) for count in range(1, most + 1)]


def best_length(acceptance: float, draft_seconds: float, target_seconds: list[float]) -> int:
    """How many proposals give the most tokens a second. `acceptance` is that of a single one."""

    def speed(count: int) -> float:
        tokens = sum(acceptance**n for n in range(count + 1))
        return tokens / (count * draft_seconds + target_seconds[count])

    return max(range(1, len(target_seconds)), key=speed)
