"""Measuring speculative decoding beside the target alone."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from reprolm.core.errors import UserError
from reprolm.core.progress import Progress
from reprolm.evaluate import compatibility, decoding, humaneval, solutions
from reprolm.evaluate.decoding import Draft, Passes, Request
from reprolm.evaluate.humaneval import Problem
from reprolm.evaluate.models import Model


@dataclass(frozen=True)
class Options:
    draft_tokens: int
    temperature: float
    max_tokens: int
    run_code: bool
    seed: int = 0


def as_draft(draft: Model, target: Model, tokens: int) -> Draft:
    """Check that `draft` can propose tokens for `target`, and find the ids that they share."""
    for model in (draft, target):
        if getattr(model.network, "_is_stateful", False):
            raise UserError(f"{model.name} has a running state, which cannot take a token back.")
    ids = torch.tensor(
        compatibility.shared_ids(draft.tokenizer, target.tokenizer, draft.name, target.name)
    )
    rows = [model.network.get_output_embeddings().weight.shape[0] for model in (draft, target)]
    shared = torch.zeros(rows[0], dtype=torch.bool)
    shared[ids[ids < min(rows)]] = True
    return Draft(draft, shared, tokens)


def measure(
    draft: Model, target: Model, problems: list[Problem], options: Options
) -> dict[str, float]:
    """Time the target alone and with the draft, one answer at a time and prompt included."""
    drafter, passes = as_draft(draft, target, options.draft_tokens), Passes()
    prompts = solutions.prompts(target, problems, options.max_tokens, options.temperature)
    random = torch.Generator().manual_seed(options.seed)

    def by_target(request: Request) -> list[int]:
        return decoding.alone(target, request, random)[0]

    together = partial(decoding.speculate, target, drafter, random=random)
    ways: dict[str, Any] = {"target": by_target, "speculative": partial(together, passes=passes)}
    # The first passes allocate memory and choose kernels.
    first = prompts[0].request
    together(replace(first, limit=min(first.limit, options.draft_tokens + 2)), passes=Passes())
    answers: dict[str, list[list[int]]] = {name: [] for name in ways}
    seconds = dict.fromkeys(ways, 0.0)
    with Progress(f"{draft.name} drafts for {target.name}", len(prompts), "prompt") as progress:
        for number, prompt in enumerate(prompts):
            # In turns, as on a GPU the second to meet a length finds its kernels ready.
            for name in sorted(ways, reverse=number % 2 == 0):
                started = time.perf_counter()
                answers[name].append(ways[name](prompt.request))
                seconds[name] += time.perf_counter() - started
            progress.advance()

    tokens = {name: sum(map(len, answers[name])) for name in ways}
    speed = {name: tokens[name] / seconds[name] for name in ways}
    figures = {
        "speculative_acceptance": (tokens["speculative"] - passes.target) / max(passes.draft, 1),
        "speculative_speedup": speed["speculative"] / speed["target"],
    }
    if not options.temperature:
        same = sum(a == b for a, b in zip(*answers.values(), strict=True))
        figures["speculative_identical"] = same / len(prompts)
    for name in ways:
        figures[f"{name}_tokens"] = tokens[name]
        figures[f"{name}_tokens_per_second"] = speed[name]
        if options.run_code:
            texts = [[p.text(answer)] for p, answer in zip(prompts, answers[name], strict=True)]
            scores = humaneval.figures(humaneval.grade(problems, texts, f"{name} solutions"))
            figures |= {f"{name}_{key}": value for key, value in scores.items()}
    return figures
