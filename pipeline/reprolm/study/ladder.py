"""`study ladder`: a family of small runs, their scaling law, and the best run for a budget."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from typing import Any

import numpy as np

from reprolm.config.compose import composed
from reprolm.core import files
from reprolm.provenance.record.tables import short
from reprolm.study import words
from reprolm.study.experiments import Lab, Trial
from reprolm.study.findings import Findings
from reprolm.study.rungs import Family, source_sizes, tokens_of, worth
from reprolm.study.scaling_law import ScalingLaw
from reprolm.study.words import Values
from reprolm.train.loop import runs

_DEFAULT_BUDGET, _FREE_EPOCHS, _REACH = 8, 4, 4
_MACHINE = ("parallel", "hardware", "executor")


@dataclass(frozen=True)
class Rungs:
    depths: list[int] | None
    ratios: list[float]
    """Tokens for each parameter."""
    flops: float | None = None
    hours: float | None = None


def ladder(lab: Lab, given: list[str], asked: Rungs) -> Findings:
    values = composed(given)
    if values["pretrain"]["schedule"] != "wsd":  # Only under it can lengths share their start.
        values["pretrain"] |= {"schedule": "wsd", "final_lr_ratio": 0.0}
    family, top = Family(values), max(4, values["model"]["layers"] // 2)
    depths = sorted(set(asked.depths or (round(top * part / 4) for part in range(1, 5))))
    chains = {depth: _chain(family, depth, sorted(set(asked.ratios))) for depth in depths}
    sizes = [(family.size(d).parameters, tokens_of(t.values)) for d in depths for t in chains[d]]
    parameters, tokens = np.array(sizes, float).T
    ScalingLaw(parameters, tokens, 1 / np.log(parameters * tokens))  # Refuses too few, in time.
    lab.run(list(reversed(chains.values())))

    done = {d: whole for d in depths if (whole := [t for t in chains[d] if not t.fault])}
    largest = done[max(done)][-1]
    counted = partial(
        worth, sizes=source_sizes(largest.metrics("tokenize")), mix=values["pretrain"]["mix"]
    )
    found = {t.label: t.metrics() for own in done.values() for t in own}
    points = [(own["parameters"], counted(own["tokens"]), own["val_bpb"]) for own in found.values()]
    law = ScalingLaw(*np.array(points, float).T)

    table = [["run", "parameters", "tokens", "bits per byte", "the law's", "experiment"]]
    for trial in (trial for chain in chains.values() for trial in chain):
        cells = ["", "", str(trial.fault), ""]
        if own := found.get(trial.label):
            fitted = law(own["parameters"], counted(own["tokens"]))
            cells = [str(own["parameters"]), str(own["tokens"]), f"{own['val_bpb']:.4f}"]
            cells.append(f"{fitted:.4f}")
        table.append([trial.label, *cells, trial.name])

    budget = _budget(asked, largest, family.size(max(done)).flops_per_token)
    machine = {name: lab.values[name] for name in _MACHINE}
    best, sentences = _proposal(Family(values | machine), budget, law, counted)
    if (error := law.held_out_error) is None:
        sentences.append("With fewer than four sizes, the law's own error is not in the interval.")
    else:
        sentences.append(f"Fitted without the largest size, the law misses it by {error:.1%}.")
    prediction = best["pretrain"]["prediction"]
    panels = {"Bits per byte": partial(_plot, law, prediction, counted(prediction["tokens"]))}
    adopt = list(words.changes(lab.values, best))
    return Findings("A scaling ladder", table, sentences, {**panels}, adopt)


def _chain(family: Family, depth: int, ratios: list[float]) -> list[Trial]:
    """Each length goes on from the checkpoint that the one before it kept before its decay."""
    lengths = [ratio * family.size(depth).parameters for ratio in ratios]
    chain: list[Trial] = []
    for ratio, tokens in zip(ratios, lengths, strict=True):
        values = family.run(depth, tokens, tuned_for=statistics.geometric_mean(lengths))
        trial, own = (
            Trial(f"depth {depth}, {ratio:g} tokens a parameter", values),
            values["pretrain"],
        )
        first = chain[0].values["pretrain"] if chain else own
        warmup = first["warmup"] if first["warmup"] >= 1 else first["warmup"] * first["steps"]
        own["warmup"] = max(1, min(round(warmup), first["steps"] // 4))
        if chain:
            trial.shortcut = partial(_branch, values, chain[-1])
            trial.shared_tokens = int(tokens_of(chain[-1].values) * (1 - own["decay_share"]))
        chain.append(trial)
    return chain


def _branch(values: Values, shorter: Trial) -> Values:
    """Without that checkpoint, a run from scratch takes the very same steps."""
    loss = None if shorter.fault else shorter.metrics()["val_loss"]
    for run in (run for run in runs.all_runs("pretrain") if loss and run.outcome.exists()):
        same = files.read_json(run.outcome)["validation"].get("val_loss") == loss
        if same and (step := run.before_decay()):
            parent = {"branch_from": str(runs.short(run.checkpoint(step)))}
            return values | {"pretrain": values["pretrain"] | parent}
    return values


def _budget(asked: Rungs, largest: Trial, flops_per_token: float) -> float:
    own = largest.metrics()
    if asked.hours:  # At the largest rung's speed, which a larger model will rather pass.
        speed = own["tokens_per_second"] / largest.values["parallel"]["ranks"]
        return asked.hours * 3600 * speed * flops_per_token
    return asked.flops or _DEFAULT_BUDGET * own["tokens"] * flops_per_token


def _proposal(
    family: Family, budget: float, law: ScalingLaw, counted: Callable[[float], float]
) -> tuple[Values, list[str]]:
    def loss(depth: int) -> float:
        size = family.size(depth)
        return float(law(size.parameters, counted(budget / size.flops_per_token)))

    def tokens_a_parameter(depth: int) -> float:
        return budget / family.size(depth).flops_per_token / family.size(depth).parameters

    # Far from the rungs' own lengths, the law would only guess.
    ratios = law.tokens / law.parameters
    depths = [1, *takewhile(lambda n: tokens_a_parameter(n) >= ratios.min() / _REACH, count(2))]
    depths = [n for n in depths if tokens_a_parameter(n) <= ratios.max() * _REACH] or depths[-1:]
    depth = min(depths, key=loss)
    size = family.size(depth)
    values = family.run(depth, budget / size.flops_per_token)
    tokens, own = tokens_of(values), values["pretrain"]
    at = size.parameters, counted(tokens)
    bits, (low, high) = float(law(*at)), law.interval(*at)
    figures = {"val_bpb": bits, "low": low, "high": high}
    own["prediction"] = {name: round(float(value), 4) for name, value in figures.items()}
    own["prediction"] |= {"parameters": size.parameters, "tokens": tokens}
    sentences = [
        f"For {budget:.2g} FLOPs: depth {depth}, with {short(size.parameters)} parameters, on "
        f"{short(tokens)} tokens in batches of {own['batch']}, at a rate of {values['lr']:g}.",
        f"It should reach {bits:.4f} bits per byte, or {low:.4f} to {high:.4f}.",
    ]
    if depth in (depths[0], depths[-1]) and depth > 1:
        sentences.append("That depth is at an end of those whose lengths the rungs speak for.")
    if (share := counted(tokens) / tokens) < worth(_FREE_EPOCHS, {"": 1}, None) / _FREE_EPOCHS:
        sentences.append(f"It repeats its data so often that the tokens count as {share:.0%}.")
    return values, sentences + [f"Warning: {far}" for far in [law.reach(*at)] if far]


def _plot(law: ScalingLaw, prediction: dict[str, float], tokens: float, axes: Any) -> None:
    for number, size in enumerate(np.unique(law.parameters)):
        own = law.parameters == size
        across = np.geomspace(law.tokens[own].min() / 1.5, law.tokens[own].max() * 1.5)
        axes.plot(across, law(np.full_like(across, size), across), color=f"C{number}", alpha=0.5)
        axes.plot(law.tokens[own], law.losses[own], "o", color=f"C{number}", label=short(int(size)))
    bits = prediction["val_bpb"]
    reach = [[bits - prediction["low"]], [prediction["high"] - bits]]
    label = f"{short(int(prediction['parameters']))}, predicted"
    axes.errorbar(tokens, bits, reach, fmt="*", color="black", capsize=4, label=label)
    axes.set(xscale="log", xlabel="tokens, with repeats discounted")
    axes.xaxis.set_major_formatter(lambda count, _: short(count))
    axes.xaxis.set_minor_formatter("")
