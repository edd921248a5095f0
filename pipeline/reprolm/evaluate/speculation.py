"""Measuring speculative decoding beside the target alone."""

import time
from dataclasses import dataclass, replace

import torch

from reprolm.core.errors import UserError, say
from reprolm.core.progress import Progress
from reprolm.evaluate import compatibility, drafting, humaneval, solutions
from reprolm.evaluate.drafting import Draft, Passes
from reprolm.evaluate.humaneval import Problem
from reprolm.evaluate.models import Model
from reprolm.model.sampling import Request, Sampling, sample

_TRIAL_PROMPTS, _TRIAL_TOKENS = 3, 32


@dataclass(frozen=True)
class Options:
    draft_tokens: int | None
    """None chooses the fastest."""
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


def _fastest(drafter: Draft, target: Model, requests: list[Request], how: Sampling) -> Draft:
    """With the length that a short trial's acceptance and the passes' times favour."""
    trial, prompt = Passes(), requests[0].prompt
    for request in requests[:_TRIAL_PROMPTS]:
        short = replace(request, limit=min(request.limit, _TRIAL_TOKENS))
        drafting.speculate(target, replace(drafter, tokens=2), short, how, trial)
    acceptance = trial.accepted / max(trial.accepted + trial.refused, 1)
    usable = [token * (token < len(drafter.shared)) for token in prompt]
    (own,) = drafting.pass_seconds(drafter.model, usable, 1)
    theirs = drafting.pass_seconds(target, prompt, drafting.MOST_TOKENS + 1)
    tokens = drafting.best_length(acceptance, own, theirs)
    say(
        f"A proposal is taken {acceptance:.0%} of the time, and costs {own * 1e3:.1f} ms. A pass "
        f"of the target takes {theirs[0] * 1e3:.1f} ms, or {theirs[tokens] * 1e3:.1f} with "
        f"{tokens} more, which is fastest."
    )
    return replace(drafter, tokens=tokens)


def measure(
    draft: Model, target: Model, problems: list[Problem], options: Options
) -> dict[str, float]:
    """Time the target alone and with the draft, one answer at a time and prompt included."""
    drafter, passes = as_draft(draft, target, options.draft_tokens or 1), Passes()
    prompts = solutions.prompts(target, problems, options.max_tokens)
    requests = [replace(p.request, seed=f"{options.seed}/{n}") for n, p in enumerate(prompts)]
    how = Sampling(options.temperature)
    # The first passes allocate memory and choose kernels.
    first = replace(requests[0], limit=min(requests[0].limit, drafter.tokens + 2))
    drafting.speculate(target, drafter, first, how, Passes())
    drafter = drafter if options.draft_tokens else _fastest(drafter, target, requests, how)
    ways = {
        "target": lambda request: sample(target.network, [request], how, 1)[0].ids,
        "speculative": lambda request: drafting.speculate(target, drafter, request, how, passes),
    }
    answers: dict[str, list[list[int]]] = {name: [] for name in ways}
    seconds = dict.fromkeys(ways, 0.0)
    with Progress(f"{draft.name} drafts for {target.name}", len(prompts), "prompt") as progress:
        for number, request in enumerate(requests):
            # In turns, as on a GPU the second to meet a length finds its kernels ready.
            for name in sorted(ways, reverse=number % 2 == 0):
                started = time.perf_counter()
                answers[name].append(ways[name](request))
                seconds[name] += time.perf_counter() - started
            progress.advance()

    tokens = {name: sum(map(len, answers[name])) for name in ways}
    speed = {name: tokens[name] / seconds[name] for name in ways}
    figures = {
        "speculative_acceptance": (tokens["speculative"] - passes.target) / max(passes.draft, 1),
        "speculative_speedup": speed["speculative"] / speed["target"],
        "speculative_draft_tokens": drafter.tokens,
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
