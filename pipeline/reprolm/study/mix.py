"""`study mix`: small runs on sampled mixes, a law for each source, and the best weights."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from reprolm.config.compose import composed
from reprolm.core.errors import UserError
from reprolm.study import cost, words
from reprolm.study.experiments import Lab, Trial
from reprolm.study.findings import Findings
from reprolm.study.mix_law import MixLaw, best_mix
from reprolm.study.rungs import Family, source_sizes

_DIGITS = 4


@dataclass(frozen=True)
class Proxies:
    depth: int | None
    ratio: float
    """Tokens for each parameter."""
    runs: int | None = None
    max_epochs: float = 4.0
    targets: list[str] | None = None
    """The sources whose mean held-out loss is to be lowest; None is all."""


def mix(lab: Lab, given: list[str], asked: Proxies) -> Findings:
    values = composed(given)
    names, family = values["corpus"] + values["pretokenized"], Family(values)
    if unknown := set(asked.targets or ()) - set(names):
        raise UserError(f"--targets names {min(unknown)}, which is not in the corpus.")
    depth = asked.depth or max(1, values["model"]["layers"] // 4)
    proxy = family.run(depth, asked.ratio * family.size(depth).parameters)
    # A longer study begins with the runs of a shorter one.
    mixes = np.random.default_rng(0).dirichlet([1] * len(names), asked.runs or 3 * len(names) + 3)
    mixes = mixes.round(_DIGITS)
    MixLaw(mixes, np.arange(len(mixes)))  # Refuses too few, in time.
    weighed = ({"mix": dict(zip(names, row, strict=True))} for row in mixes.tolist())
    trials = [
        Trial(f"mix {number}", proxy | {"pretrain": proxy["pretrain"] | own})
        for number, own in enumerate(weighed, 1)
    ]
    lab.run([[trial] for trial in trials])

    done = [trial for trial in trials if not trial.fault]
    mixes = mixes[[not trial.fault for trial in trials]]
    found = [trial.metrics() for trial in done]
    validated = [name for name in names if f"val_bpb_by_source.{name}" in found[0]]
    if not (targets := asked.targets or validated) or set(targets) - set(validated):
        raise UserError("a source to judge by has no held-out text. Raise filter.val_share.")
    laws = [
        MixLaw(mixes, np.array([own[f"val_bpb_by_source.{name}"] for own in found]))
        for name in targets
    ]
    sizes = np.array([source_sizes(done[0].metrics("tokenize"))[name] for name in names], float)
    sizes = np.maximum(sizes - 1, 0) // (length := lab.values["model"]["length"]) * length
    epochs = lab.values["pretrain"]["epochs"]
    tokens = epochs * sizes.sum() if epochs else cost.sizes(lab.values)["pretrain"].tokens
    most = np.minimum(asked.max_epochs * sizes / tokens, 1)
    if most.sum() < 1:
        raise UserError(
            f"the full run takes {tokens / sizes.sum():.1f} epochs of all sources, so no mix keeps "
            f"each to {asked.max_epochs:g}. Add data, or raise --max-epochs. The runs are kept."
        )
    natural = sizes / sizes.sum()
    # The law does not know how a loss rises below the least weight that was tried.
    least = np.where(np.isin(names, targets), np.minimum(mixes.min(0), natural), 0)
    best = np.floor(best_mix(laws, least, most).clip(0) * 10**_DIGITS + 1e-6) / 10**_DIGITS

    table = [["source", "tokens", "by size", "proposed", "epochs in the full run"]]
    for name, size, own, weight in zip(names, sizes, natural, best, strict=True):
        repeats = f"{weight * tokens / max(size, 1):.2f}"
        table.append([name, f"{size:.0f}", f"{own:.3f}", f"{weight:.3f}", repeats])
    measured = np.mean([law.losses for law in laws], axis=0)
    guessed = np.mean([law.held_out() for law in laws], axis=0)
    before, after = (float(np.mean([law(own) for law in laws])) for own in (natural, best))
    error = math.sqrt(((guessed - measured) ** 2).mean())
    sentences = [
        f"At depth {depth}, the mean bits per byte of {', '.join(targets)} should go from "
        f"{before:.4f} by size to {after:.4f}.",
        f"The fit misses runs that it has not seen by {error:.4f}, so that gain is "
        + ("within the noise." if before - after <= error else "beyond the noise."),
        *(f"{name} has no held-out text, and is not judged." for name in set(names) - {*validated}),
        *(f"{trial.label}: {trial.fault}" for trial in trials if trial.fault),
    ]
    panels = {"Runs that the fit has not seen": partial(_against, measured, guessed)}
    for name, law in list(zip(targets, laws, strict=True))[:11]:
        panels[name] = partial(_by_weight, law, names.index(name), best)
    weights = {"mix": dict(zip(names, best.tolist(), strict=True))}
    adopted = lab.values | {
        "corpus": values["corpus"],
        "pretrain": lab.values["pretrain"] | weights,
    }
    adopt = list(words.changes(lab.values, adopted))
    return Findings(f"A mix of {len(names)} sources", table, sentences, {**panels}, adopt)


def _against(measured: np.ndarray, guessed: np.ndarray, axes: Any) -> None:
    axes.plot(measured, guessed, "o")
    axes.axline((measured.mean(),) * 2, slope=1, color="grey", linewidth=1)
    axes.set(xlabel="mean bits per byte", ylabel="predicted")


def _by_weight(law: MixLaw, source: int, best: np.ndarray, axes: Any) -> None:
    axes.plot(law.mixes[:, source], law.losses, "o", label="runs")
    axes.plot(best[source], law(best), "*", color="black", markersize=12, label="proposed")
    axes.set(xlabel="its weight", ylabel="its bits per byte")
