"""Scoring a model on loaded tasks with lm-eval."""

import copy
import io
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import torch
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import normalize_gen_kwargs
from torch.nn.functional import cross_entropy

from reprolm.core.errors import UserError, warn
from reprolm.core.progress import Progress
from reprolm.evaluate import tasks
from reprolm.evaluate.models import Model

Scores = dict[str, dict[str, float]]
"""By task, then by metric."""
_Window = tuple[int, ...]
# lm-eval's 100,000 take minutes, for digits of a standard error that mean nothing.
_RESAMPLES = 1000


def score(
    model: Model, name: str, loaded: dict[str, Any], limit: int | None, batch_tokens: int
) -> tuple[Scores, Scores]:
    """Return the scores of `name`'s top-level tasks and groups, and of the groups' members."""
    tasks.seed_as_lm_eval()
    torch.manual_seed(tasks.SEED)
    for task in loaded["tasks"].values():
        task.set_fewshot_seed(tasks.SEED)
    os.environ["DISABLE_MULTIPROC"] = "1"  # Or resampling forks this process once for each core.
    with redirect_stdout(io.StringIO()):
        scorer = Scorer(model, f"{model.name} on {name}", batch_tokens)
        results = evaluate(scorer, loaded, limit, bootstrap_iters=_RESAMPLES, log_samples=False)
    found = {task: _numbers(task, row) for task, row in results["results"].items()}
    inner = {
        member.name if hasattr(member, "child_names") else member.task_name
        for group in loaded["groups"].values()
        if found.get(group.name)
        for member in (*group.get_all_tasks(), *group.get_all_groups())
    }
    return (
        {task: row for task, row in found.items() if row and task not in inner},
        {task: row for task, row in found.items() if row and task in inner},
    )


def _numbers(task: str, row: dict[str, Any]) -> dict[str, float]:
    """Rename lm-eval's "acc_stderr,FILTER" to acc_FILTER_stderr, leaving out the filter "none"."""
    numbers = {}
    for key, value in row.items():
        metric, _, way = key.partition(",")
        if not way or (not isinstance(value, int | float) and not hasattr(value, "__float__")):
            continue
        plain = metric.removesuffix("_stderr")
        name = (plain if way == "none" else f"{plain}_{way}") + metric[len(plain) :]
        if math.isfinite(value):
            numbers[name] = float(value)
        else:
            warn(f"{task}: {name} is {value}, and is left out.")
    return numbers


class Scorer(HFLM):
    """lm-eval's HFLM, changed to batch by token count and to cope with short contexts."""

    def __init__(self, model: Model, label: str, batch_tokens: int) -> None:
        self._ours, self._label, self._batch_tokens = model, label, batch_tokens
        with tasks.no_advice():
            super().__init__(
                model.network,
                backend="causal",
                tokenizer=model.tokenizer,
                max_length=model.context,
                batch_size=max(1, batch_tokens // 512),
            )

    def loglikelihood(self, requests: list[Any], disable_tqdm: bool = True) -> Any:
        return super().loglikelihood(requests, disable_tqdm=True)

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> Any:
        """Generate as lm-eval does, but shorten a limit that would fill the whole context."""
        requests = [copy.copy(request) for request in requests]
        cut = False
        for request in requests:
            prompt, options = request.arguments
            options = normalize_gen_kwargs(options, self.max_gen_toks)
            if options["max_gen_toks"] >= self.max_length:
                request.arguments = (prompt, {**options, "max_gen_toks": self.max_length // 2})
                cut = True
        if cut:
            warn(f"{self._label}: answers get half of its context of {self.max_length:,} tokens.")
        return super().generate_until(requests)

    @torch.inference_mode()
    def _loglikelihood_tokens(self, requests: list[Any], **unused: Any) -> list[tuple[float, bool]]:
        # Choices of one token share their input, which is computed once.
        wanted: dict[_Window, list[tuple[int, list[int]]]] = defaultdict(list)
        too_long = 0
        for number, (texts, context, answer) in enumerate(requests):
            # The last token of a prompt can swallow a short answer.
            answer = answer or self.tok_encode(texts[1], add_special_tokens=False)
            if not answer:
                raise UserError(f"{self._label}: an answer is empty, after {texts[0][-80:]!r}.")
            too_long += len(context) + len(answer) - 1 > self.max_length
            for window, targets in self._windows(context or [self.prefix_token_id], answer):
                wanted[window].append((number, targets))
        if too_long:
            warn(
                f"{self._label}: {too_long:,} of {len(requests):,} texts are longer than its "
                f"{self.max_length:,} tokens, and lose their start."
            )
        nats, greedy = [0.0] * len(requests), [True] * len(requests)
        order = sorted(wanted, key=lambda window: (-len(window), len(wanted[window][0][1])))
        with Progress(self._label, sum(map(len, order)), "tok") as progress:
            for batch in self._batches(order):
                asked = [(row, *each) for row, w in enumerate(batch) for each in wanted[w]]
                picks = [
                    (number, row, len(batch[row]) - len(targets) + place, token)
                    for row, number, targets in asked
                    for place, token in enumerate(targets)
                ]
                for (number, *_), loss, likeliest in zip(
                    picks, *self._losses(batch, picks), strict=True
                ):
                    nats[number] += loss
                    greedy[number] &= likeliest
                progress.advance(sum(map(len, batch)))
        return [(-loss, likeliest) for loss, likeliest in zip(nats, greedy, strict=True)]

    def _windows(self, context: list[int], answer: list[int]) -> Iterator[tuple[_Window, list]]:
        """Yield (input, targets) windows that cover an answer, even one longer than the context."""
        ids = context + answer
        step = len(answer) if len(answer) <= self.max_length else self.max_length // 2
        for stop in range(len(ids), len(context), -step):
            window = ids[max(stop - 1 - self.max_length, 0) : stop - 1]
            yield tuple(window), ids[max(stop - step, len(context)) : stop]

    def _batches(self, longest_first: list[_Window]) -> Iterator[list[_Window]]:
        start = 0
        while start < len(longest_first):
            size = max(1, self._batch_tokens // len(longest_first[start]))
            yield longest_first[start : start + size]
            start += size

    def _losses(self, batch: list[_Window], picks: list[Any]) -> tuple[list[float], list[bool]]:
        """For each pick: its token's loss at its row and position, and whether it is likeliest."""
        width = len(batch[0])
        # Padding on the right needs no mask, as no position sees what follows it.
        ids = torch.tensor([window + (0,) * (width - len(window)) for window in batch])
        _, rows, positions, tokens = torch.tensor(picks, device=self.device).T
        first = min(pick[2] for pick in picks)
        logits = self._ours.logits(ids, width - first, use_cache=False)[rows, positions - first]
        losses = cross_entropy(logits.float(), tokens, reduction="none")
        self._ours.check_finite(losses)
        return losses.tolist(), (logits.argmax(-1) == tokens).tolist()
