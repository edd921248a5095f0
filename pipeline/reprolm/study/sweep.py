"""`study seeds` and `study sweep`: the same settings, or several, over some seeds."""

import math
import re
import statistics
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from reprolm.config import overrides
from reprolm.config.compose import composed
from reprolm.core import params
from reprolm.core.errors import UserError
from reprolm.core.phases import PHASES
from reprolm.study import fixed_text, noise, tables, words
from reprolm.study.experiments import DIVERGED, Lab, Trial
from reprolm.study.findings import Findings
from reprolm.study.words import Values

_RESULT = re.compile(
    r"(?!unigram)(.*\.)?(val_(?!.*(before|predicted))|chat_loss|tasks\.).*(?<!_stderr)|loss"
)
_LOWER_IS_BETTER = re.compile(r"loss|bpb|perplexity|bits")
# DPO's loss moves with beta, and its accuracy does not.
_USUAL = {"sft": ["val_loss"], "align": ["val_accuracy"], "rl": ["val_reward"]}
_FIXED_TEXT = "bits per byte on one text"


@dataclass(frozen=True)
class Judging:
    seeds: int
    stage: str | None = None
    metric: str | None = None
    text: Path | None = None


def seeds(lab: Lab, given: list[str], judging: Judging) -> Findings:
    if judging.seeds < 2:
        raise UserError("a spread needs --seeds 2 or more.")
    values = composed(given)
    trials = _over_seeds("", values, _stage(judging, values, []), judging.seeds)
    lab.run([[trial] for trial in trials])
    found = [_results(trial) for trial in trials if not trial.fault]
    if len(found) < 2:
        raise UserError(f"only one seed has finished. {_faults(trials)[0]}")
    figures = {name: [own[name] for own in found] for name in found[0]}
    table = [["metric", "mean", "deviation", "lowest", "highest"]]
    for name, own in figures.items():
        summary = (of(own) for of in (statistics.fmean, statistics.stdev, min, max))
        table.append([name, *(f"{number:.4f}" for number in summary)])
    main = _metric(judging, trials[0].stage, figures)
    # Two single runs differ by this much or less, 19 times in 20.
    margin = noise.ranked({"": figures[main], "other": figures[main][:1]})["other"].margin or 0
    margin *= math.sqrt(2 / (1 + 1 / len(found)))
    verdict = f"Between two single runs, a difference in {main} of under {margin:.4f} is noise."
    panels = {name: partial(_dots, {"seeds": figures[name]}) for name in list(figures)[:6]}
    return Findings(f"{len(found)} seeds", table, [verdict, *_faults(trials)], {**panels})


def sweep(lab: Lab, given: list[str], judging: Judging) -> Findings:
    axes = [own for own in map(words.choices, given) if len(own) > 1]
    fixed = [word for word in given if len(words.choices(word)) == 1]
    keys = [own[0].lstrip("+").partition("=")[0] for own in axes]
    if not axes or "seed" in keys:
        raise UserError("give a key with several values, such as lr=1e-3,3e-3. Seeds are --seeds.")
    grid = {" ".join(chosen): list(chosen) for chosen in product(*axes)}
    settings = {label: composed([*fixed, *chosen]) for label, chosen in grid.items()}
    stage = _stage(judging, next(iter(settings.values())), keys)
    rows = {label: _over_seeds(label, own, stage, judging.seeds) for label, own in settings.items()}
    if judging.text:
        tables.texts(judging.text)  # So that a fault in it shows now.
    lab.run([[trial] for by_seed in zip(*rows.values(), strict=True) for trial in by_seed])

    # The mean of only the seeds that survived would flatter a setting.
    faults = {label: found[0] for label, own in rows.items() if (found := _faults(own))}
    whole = {label: own for label, own in rows.items() if label not in faults}
    if not whole:
        raise UserError(f"no setting has finished on every seed. {next(iter(faults.values()))}")
    metric, figures = _scores(lab, whole, judging)
    places = noise.ranked(figures, higher=not _LOWER_IS_BETTER.search(metric))
    best, table = next(iter(places)), [["setting", metric, "behind the best", "verdict"]]
    for label, place in places.items():
        margin = "" if place.margin is None else f" +- {place.margin:.4f}"
        verdict = "within the noise" if place.is_noise else "worse" * bool(margin)
        cells = ["", "best"] if label == best else [f"{place.behind:.4f}{margin}", verdict]
        table.append([label, f"{place.mean:.4f}", *cells])
    table += [[x, "", "", DIVERGED if DIVERGED in faults[x] else "failed"] for x in faults]
    sentences = [_verdict(places), *_edges(axes, grid[best], places), *faults.values()]
    panels = {metric: partial(_dots, figures)}
    return Findings(f"A sweep of {', '.join(keys)}", table, sentences, {**panels}, grid[best])


def _stage(judging: Judging, values: Values, keys: list[str]) -> str:
    """The last stage in whose section a key lies, or else the first that trains."""
    named = [name for name in (*PHASES, "eval") if any(k.startswith(f"{name}.") for k in keys)]
    training = [n for n in PHASES if values[n].get("sources", values[n]["steps"] != 0)]
    stage = judging.stage or (named[-1] if named else [*training, "eval"][0])
    if stage not in (*training, "eval"):
        raise UserError(
            f"{stage} does not train under these settings, so there is nothing to judge."
        )
    if stage == "eval" and (judging.text or not judging.metric):
        raise UserError("to judge eval, name a figure: --metric pretrain.tasks.piqa.acc, say.")
    return stage


def _over_seeds(label: str, values: Values, stage: str, count: int) -> list[Trial]:
    numbers = range(values["seed"], values["seed"] + count)
    return [Trial(f"{label} seed={n}".strip(), values | {"seed": n}, stage) for n in numbers]


def _faults(trials: list[Trial]) -> list[str]:
    return [f"{trial.label}: {trial.fault}" for trial in trials if trial.fault]


def _results(trial: Trial) -> dict[str, float]:
    figures = params.flatten(trial.metrics())
    return {k: v for k, v in figures if _RESULT.fullmatch(k) and isinstance(v, int | float)}


def _metric(judging: Judging, stage: str, known: dict[str, Any]) -> str:
    usual = [name for name in _USUAL.get(stage, ()) if name in known]
    if (metric := judging.metric or [*usual, "val_bpb"][0]) not in known:
        hint = params.suggest(metric, list(known))
        raise UserError(f"{stage} has no figure {metric}. {hint} Set --metric; the runs are kept.")
    return metric


def _scores(
    lab: Lab, rows: dict[str, list[Trial]], judging: Judging
) -> tuple[str, dict[str, list[float]]]:
    trials = [trial for own in rows.values() for trial in own]
    stage = trials[0].stage
    if not judging.text:
        metric = _metric(judging, stage, _results(trials[0]))
        if fixed_text.comparable(trials, metric):
            return metric, {name: [_results(t)[metric] for t in own] for name, own in rows.items()}
        if judging.metric or stage != "pretrain":
            raise UserError(
                f"these runs differ in what {metric} is taken on, or how, so it does not compare. "
                "Judge by --text FILE, or by a task with --stage eval. The runs are kept."
            )
    texts = fixed_text.texts(judging.text, trials, lab.values)
    score = partial(fixed_text.bits_per_byte, texts=texts, scores=lab.folder / "scores")
    return _FIXED_TEXT, {label: list(map(score, own)) for label, own in rows.items()}


def _verdict(places: dict[str, noise.Place]) -> str:
    best, *others = places
    if not others:
        return f"Only {best} has finished."
    if places[best].margin is None:
        return f"{best} leads, but one seed cannot tell that from noise. Add --seeds 3."
    if not (tied := [label for label in others if places[label].is_noise]):
        return f"{best} wins, by more than the noise."
    if tied == others:
        return "The differences are noise: no setting is surely better than another."
    return f"{best} leads, but is within the noise of {' and '.join(tied)}."


def _edges(axes: list[list[str]], best: list[str], places: dict[str, noise.Place]) -> list[str]:
    """Where a number wins at an end of its range, a better one may lie beyond."""
    found = []
    for axis, word in zip(axes, best, strict=True):
        tried = {w: overrides.parse(w)[1] for w in axis if not overrides.is_for_hydra(w)}
        if tried and all(type(value) in (int, float) for value in tried.values()):
            ends = {min(tried.values()): "lower", max(tried.values()): "higher"}
            if tried[word] and (way := ends.get(tried[word])):
                found.append(f"{word} is at the edge of the range, so try a {way} one too.")
    return [] if len(places) > 1 and all(p.is_noise for p in places.values()) else found


def _dots(figures: dict[str, list[float]], axes: Any) -> None:
    for place, own in enumerate(figures.values()):
        axes.plot(own, [place] * len(own), "o", color="C0", alpha=0.6)
        axes.plot(statistics.fmean(own), place, "|", color="C1", markersize=24, markeredgewidth=2)
    axes.set_yticks(range(len(figures)), [label[-40:] for label in figures])
    axes.set(ylim=(len(figures) - 0.5, -0.5), xlabel="each seed, and their mean")
