"""Scoring a model on loaded tasks with lm-eval."""

import copy
import io
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import torch
from lm_eval.evaluator import evaluate
from lm_eval.evaluator_utils import _process_results
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import normalize_gen_kwargs
from torch.nn.functional import cross_entropy

from reprolm.core.errors import UserError, warn
from reprolm.core.progress import Progress
from reprolm.evaluate import tasks
from reprolm.evaluate.caveats import Result
from reprolm.evaluate.models import Model

_Window = tuple[int, ...]
# lm-eval's 100,000 take minutes, for digits of a standard error that mean nothing.
_RESAMPLES = 1000


def score(
    model: Model,
    name: str,
    loaded: dict[str, Any],
    limit: int | None,
    batch_tokens: int,
    overlapping: dict[str, set[int]],
    examples: bool = False,
) -> Result:
    """Score `name`'s tasks and groups. `overlapping` has the numbers of examples, by task."""
    tasks.seed_as_lm_eval()
    torch.manual_seed(tasks.SEED)
    for task in loaded["tasks"].values():
        task.set_fewshot_seed(tasks.SEED)
    os.environ["DISABLE_MULTIPROC"] = "1"  # Or resampling forks this process once for each core.
    seen = any(overlapping.get(task) for task in loaded["tasks"])
    with redirect_stdout(io.StringIO()):
        scorer = Scorer(model, f"{model.name} on {name}", batch_tokens)
        options = {"bootstrap_iters": _RESAMPLES, "log_samples": seen or examples}
        results = evaluate(scorer, loaded, limit, **options)
        clean = _without(overlapping, results["samples"], loaded) if seen else {}
    found = {task: _numbers(task, row) for task, row in results["results"].items()}
    groups = {key: group for key, group in loaded["groups"].items() if found.get(group.name)}
    inner = {
        member.name if hasattr(member, "child_names") else member.task_name
        for group in groups.values()
        for member in (*group.get_all_tasks(), *group.get_all_groups())
    }
    members = {key: [task.task_name for task in g.get_all_tasks()] for key, g in groups.items()}
    outer = {task: row for task, row in found.items() if row and task not in inner}
    return Result(
        scores=outer,
        inner={task: row for task, row in found.items() if row and task in inner},
        clean={task: _numbers(task, clean.get(task, {})) for task in outer},
        members={task: members.get(task, [task]) for task in outer},
        cut=Counter(task for task, _ in scorer.cut),
        examples={t: list(map(_example, own)) for t, own in results["samples"].items()}
        if examples
        else {},
    )


def _example(sample: dict[str, Any]) -> dict[str, Any]:
    scores = {f"{metric},{sample['filter']}": sample[metric] for metric in sample["metrics"]}
    return {
        "example": sample["doc_id"],
        "prompt": sample["arguments"][0][0],
        "target": str(sample["target"]),
        "output": sample["filtered_resps"],
        "scores": _numbers("an example", scores),
    }


def _without(
    overlapping: dict[str, set[int]], samples: dict[str, list[Any]], loaded: dict[str, Any]
) -> dict[str, Any]:
    """Have lm-eval aggregate the other examples' results again, so the model need not run twice."""
    kept = {}
    for name, task in loaded["tasks"].items():
        values = defaultdict(list)
        for sample in samples[name]:
            for metric in () if sample["doc_id"] in overlapping[name] else sample["metrics"]:
                values[metric, sample["filter"]].append(sample[metric])
        kept[name] = {"task": task, "raw_metrics": values, "logged_samples": []}
    with tasks.no_advice():
        return _process_results(kept, loaded["groups"], _RESAMPLES).metrics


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
        self.cut: set[tuple[str, int]] = set()
        """The task and the number of each example that did not fit the context."""
        self._too_long: set[tuple[str, str]] = set()
        with tasks.no_advice():
            super().__init__(
                model.network,
                backend="causal",
                tokenizer=model.tokenizer,
                max_length=model.context,
                batch_size=max(1, batch_tokens // 512),
            )

    def loglikelihood(self, requests: list[Any], disable_tqdm: bool = True) -> Any:
        found = super().loglikelihood(requests, disable_tqdm=True)
        self.cut |= {(r.task_name, r.doc_id) for r in requests if r.args in self._too_long}
        return found

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> Any:
        """Generate as lm-eval does, but shorten a limit that would fill the whole context."""
        requests = [copy.copy(request) for request in requests]
        for request in requests:
            prompt, options = request.arguments
            options = normalize_gen_kwargs(options, self.max_gen_toks)
            if len(self.tok_encode(prompt)) + options["max_gen_toks"] > self.max_length:
                self.cut.add((request.task_name, request.doc_id))
            if options["max_gen_toks"] >= self.max_length:
                request.arguments = (prompt, {**options, "max_gen_toks": self.max_length // 2})
        return super().generate_until(requests)

    @torch.inference_mode()
    def _loglikelihood_tokens(self, requests: list[Any], **unused: Any) -> list[tuple[float, bool]]:
        # Choices of one token share their input, which is computed once.
        wanted: dict[_Window, list[tuple[int, list[int]]]] = defaultdict(list)
        for number, (texts, context, answer) in enumerate(requests):
            # The last token of a prompt can swallow a short answer.
            answer = answer or self.tok_encode(texts[1], add_special_tokens=False)
            if not answer:
                raise UserError(f"{self._label}: an answer is empty, after {texts[0][-80:]!r}.")
            if len(context) + len(answer) - 1 > self.max_length:
                self._too_long.add(texts)
            for window, targets in self._windows(context or [self.prefix_token_id], answer):
                wanted[window].append((number, targets))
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
