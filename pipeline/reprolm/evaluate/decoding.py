"""Generating tokens, with one model or with a target that verifies a draft's proposals.

The second is the speculative sampling of Leviathan et al. (2023). Greedy decoding is its case in
which every distribution is one token.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad
from transformers import DynamicCache

from reprolm.evaluate.models import Model


@dataclass(frozen=True)
class Request:
    """A prompt, and how to sample its answer."""

    prompt: list[int]
    limit: int
    """The most new tokens."""
    finished: Callable[[list[int]], bool]
    """Whether these new tokens are a whole answer."""
    temperature: float


@dataclass(frozen=True)
class Draft:
    model: Model
    shared: Tensor
    """For each of its ids, whether the target means the same token by it."""
    tokens: int
    """How many it proposes at a time."""


@dataclass
class Passes:
    """Counts of forward passes."""

    target: int = 0
    draft: int = 0


def _probabilities(model: Model, logits: Tensor, temperature: float) -> Tensor:
    """Return next-token probabilities. At temperature 0 they are one-hot."""
    best = logits.float().max(-1, keepdim=True)
    model.check_finite(best.values)
    if not temperature:
        return one_hot(best.indices[..., 0], logits.shape[-1]).float()
    return ((logits.float() - best.values) / temperature).softmax(-1)


def _draw(weights: Tensor, random: torch.Generator) -> list[int]:
    """Sample a token for each row. Random numbers come from the CPU, so a seed suits any device."""
    sums = weights.double().cumsum(-1)
    uniform = torch.rand(len(sums), 1, generator=random, dtype=torch.float64).to(sums.device)
    return torch.searchsorted(sums, uniform * sums[:, -1:], right=True)[:, 0].tolist()


@torch.inference_mode()
def alone(model: Model, request: Request, random: torch.Generator, count: int = 1) -> list[list]:
    """Sample `count` answers from one model, in one batch."""
    answers: list[list[int]] = [[] for _ in range(count)]
    writing, cache = answers, DynamicCache(config=model.network.config)
    ids = torch.tensor([request.prompt] * count)
    for _ in range(request.limit):
        logits = model.logits(ids, 1, cache=cache, use_cache=True)[:, 0]
        tokens = _draw(_probabilities(model, logits, request.temperature), random)
        for answer, token in zip(writing, tokens, strict=True):
            answer.append(token)
        rows = [row for row, answer in enumerate(writing) if not request.finished(answer)]
        if not rows:
            break
        if len(rows) < len(writing):
            cache.reorder_cache(torch.tensor(rows))
        writing, ids = [writing[row] for row in rows], torch.tensor(tokens)[rows, None]
    return answers


class _CachedModel:
    """A model with a cache that can forget the tokens that were rejected."""

    def __init__(self, model: Model) -> None:
        # Given no config, it keeps what a sliding window would drop and a rejection needs again.
        self._model, self._cache, self._known = model, DynamicCache(), 0

    def logits(self, ids: list[int], last: int) -> Tensor:
        """Return the logits of the `last` ids. The ids before them must match earlier calls."""
        keep = min(self._known, len(ids) - last)
        self._cache.crop(keep - self._known)
        self._known, new = len(ids), torch.tensor([ids[keep:]])
        return self._model.logits(new, last, cache=self._cache, use_cache=True)[0]


@torch.inference_mode()
def speculate(
    target: Model, draft: Draft, request: Request, random: torch.Generator, passes: Passes
) -> list[int]:
    """Sample an answer from the target's distribution, and count the work in `passes`."""
    checker, proposer, shared = (
        _CachedModel(target),
        _CachedModel(draft.model),
        draft.shared.tolist(),
    )
    unshared = ~draft.shared.to(draft.model.network.device)
    # The draft reads any id in place of a token that it lacks. That can only lower acceptance.
    stand_in = shared.index(True)
    answer: list[int] = []
    while True:
        ids = request.prompt + answer
        seen = [token if token < len(shared) and shared[token] else stand_in for token in ids]
        room = min(request.limit - len(answer) - 1, draft.model.context - len(ids))
        proposed: list[int] = []
        draft_probs = []
        for _ in range(min(draft.tokens, room)):
            logits = proposer.logits(seen + proposed, 1).masked_fill(unshared, -torch.inf)
            draft_probs.append(_probabilities(draft.model, logits, request.temperature))
            proposed += _draw(draft_probs[-1], random)
        logits = checker.logits(ids + proposed, len(proposed) + 1)
        passes.target, passes.draft = passes.target + 1, passes.draft + len(proposed)
        for token in _verify(
            proposed, draft_probs, _probabilities(target, logits, request.temperature), random
        ):
            answer.append(token)
            if len(answer) == request.limit or request.finished(answer):
                return answer


def _verify(
    proposed: list[int], draft_probs: list[Tensor], target_probs: Tensor, random: torch.Generator
) -> list[int]:
    """Return the accepted proposals, and one more token that is sampled from the target."""
    for place, token in enumerate(proposed):
        p = target_probs[place : place + 1]
        q = pad(draft_probs[place].to(p.device), (0, p.shape[1] - draft_probs[place].shape[1]))
        if float(torch.rand((), generator=random)) * q[0, token] >= p[0, token]:
            rest = (p - q).clamp_(min=0)
            # Rounding alone can reject where the two agree, and then leaves no rest.
            return proposed[:place] + _draw(rest if rest.any() else p, random)
    return proposed + _draw(target_probs[-1:], random)
