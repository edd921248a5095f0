"""Writing tokens with a transformers model and its KV cache: for RL, eval, drafts and chat.

`generate` of transformers draws a whole batch from one generator, repeats a prompt's pass for each
of its samples, and carries finished rows to the end. Here an answer depends only on its own seed.
"""

import inspect
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import one_hot

from reprolm.core.errors import UserError
from reprolm.model.few_rows import hasten


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 takes the likeliest token."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    vocabulary: int | None = None
    """How many tokens there are. A model may have more rows."""

    def chances(self, logits: Tensor, seen: Sequence[list[int]] = ()) -> Tensor:
        """Each row's probabilities. The penalty needs the ids that each has `seen`."""
        scores: Any = logits[:, : self.vocabulary].float()
        if not scores.amax(-1).isfinite().all():
            raise UserError(
                "the model's output is not a number. Its training has diverged, or it overflows in "
                "this precision: try fp32."
            )
        if self.repetition_penalty != 1:
            penalise: Any = transformers.RepetitionPenaltyLogitsProcessor(self.repetition_penalty)
            rows = zip(seen, scores.split(1), strict=True)
            scores = torch.cat([penalise(s.new_tensor([ids], dtype=int), s) for ids, s in rows])
        if not self.temperature:
            return one_hot(scores.argmax(-1), scores.shape[-1]).float()
        scores = (scores - scores.amax(-1, keepdim=True)) / self.temperature
        cuts: list[Any] = [transformers.TopKLogitsWarper(self.top_k)] if self.top_k else []
        cuts += [transformers.TopPLogitsWarper(self.top_p)] if self.top_p < 1 else []
        cuts += [transformers.MinPLogitsWarper(self.min_p)] if self.min_p else []
        for cut in cuts:
            scores = cut(None, scores)
        return scores.softmax(-1)


def draw(weights: Tensor, uniform: Sequence[float]) -> Tensor:
    """A token for each row, by a random number from the host, so that a seed suits any device."""
    sums = weights.cumsum(-1, dtype=torch.float64)
    return torch.searchsorted(sums, sums.new_tensor(uniform)[:, None] * sums[:, -1:], right=True)


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    limit: int
    """The most new tokens."""
    finished: Callable[[list[int]], bool]
    """Whether these new tokens are a whole answer."""
    seed: int | str = 0


@dataclass
class Answer:
    ids: list[int] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)
    """The probability with which each was drawn."""


def sample(model: Any, requests: Sequence[Request], how: Sampling, batch: int) -> list[Answer]:
    """Answer each request, `batch` at a time. Prompts of like length go together."""
    order = sorted(
        range(len(requests)), key=lambda n: (len(requests[n].prompt), requests[n].prompt)
    )
    answers = [Answer() for _ in requests]
    hasten(model)
    for start in range(0, len(order), batch):
        rows = [n for n in order[start : start + batch] if requests[n].limit > 0]
        if rows:
            _write(model, [(requests[n], answers[n]) for n in rows], how)
    return answers


@torch.inference_mode()
def _write(model: Any, rows: list[tuple[Request, Answer]], how: Sampling) -> None:
    prompts = {own: n for n, own in enumerate(dict.fromkeys(tuple(r.prompt) for r, _ in rows))}
    width, device = max(map(len, prompts)), model.device
    ids = torch.tensor([(0,) * (width - len(own)) + own for own in prompts], device=device)
    pads = torch.tensor([[width - len(own)] for own in prompts], device=device)
    padded, past = min(map(len, prompts)) < width, None
    # Which row of the last pass each open answer goes on from.
    places = [prompts[tuple(request.prompt)] for request, _ in rows]
    writing = [(request, answer, random.Random(request.seed)) for request, answer in rows]
    while writing:
        positions, options = torch.arange(width, device=device) - pads, {}
        if padded:
            own = positions[:, -ids.shape[1] :].clamp(min=0)
            options = {"attention_mask": positions >= 0, "position_ids": own}
        logits, past = _forward(model, ids, 1, past, **options)
        spread = torch.tensor(places, device=device) if len(places) > len(ids) else slice(None)
        seen = [r.prompt + a.ids for r, a, _ in writing] if how.repetition_penalty != 1 else ()
        chances = how.chances(logits[spread, 0], seen)
        tokens = draw(chances, [chance.random() for _, _, chance in writing])
        drawn = zip(tokens.tolist(), chances.gather(1, tokens).tolist(), strict=True)
        going = []
        for row, ((token,), (chance,)) in enumerate(drawn):
            request, answer, _ = writing[row]
            answer.ids.append(token)
            answer.chances.append(chance)
            going += [row] * (len(answer.ids) < request.limit and not request.finished(answer.ids))
        if going and (kept := [places[row] for row in going]) != list(range(len(ids))):
            past.reorder_cache(index := torch.tensor(kept, device=device))
            pads = pads[index]
        writing, places = [writing[row] for row in going], list(range(len(going)))
        ids, width = tokens[going], width + 1


@cache
def _takes_a_cache(kind: Any) -> bool:
    """RWKV, for one, would silently ignore it."""
    return "cache" in inspect.signature(kind.forward).parameters


def _forward(model: Any, ids: Tensor, last: int, past: Any, **options: Any) -> tuple[Tensor, Any]:
    """The logits of only the `last` positions, as the output layer is costly, and the cache."""
    if not _takes_a_cache(model.__class__):
        raise UserError(f"a {type(model).__name__} takes no cache, so it would write blindly.")
    output = model(ids, cache=past, use_cache=True, logits_to_keep=last, **options)
    return output.logits[:, -last:], output.cache


class Reader:
    """One text that grows, or is taken back in part. The model reads only what is new in it."""

    def __init__(self, model: Any, whole: bool = False) -> None:
        """With `whole`, the cache keeps what a sliding window would drop."""
        hasten(model)
        self._model, self._whole = model, whole
        self._past: Any = None
        self._read: list[int] = []

    @torch.inference_mode()
    def logits(self, ids: list[int], last: int = 1) -> Tensor:
        """Those of the `last` ids."""
        # Ctrl-C in the middle of a pass would leave the cache's layers at different lengths.
        past, read, self._past, self._read = self._past, self._read, None, []
        known = min(len(read), len(ids) - last)
        if read[:known] != ids[:known]:
            known = next(n for n in range(known) if read[n] != ids[n])
        if 0 < known < len(read):
            try:
                past.crop(known - len(read))
            except RuntimeError:  # A sliding window has forgotten what it would go back to.
                known = 0
        if not known:
            past = transformers.DynamicCache() if self._whole else None
        new = torch.tensor([ids[known:]], device=self._model.device)
        logits, self._past = _forward(self._model, new, last, past)
        self._read = list(ids)
        return logits[0]
