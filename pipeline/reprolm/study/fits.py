"""The laws, fitted to anyone's tables."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from reprolm.core.errors import UserError, warn
from reprolm.study.mix_law import MixLaw
from reprolm.study.scaling_law import ScalingLaw
from reprolm.study.tables import Table


def ladder(path: Path, column: str, parameters: float, tokens: float) -> dict[str, Any]:
    table = Table.read(path)
    law = ScalingLaw(*map(table.numbers, ("parameters", "tokens", column)))
    if warning := law.reach(parameters, tokens):
        warn(warning)
    return {
        "loss": float(law(parameters, tokens)),
        "interval": law.interval(parameters, tokens),
        "held_out_error": law.held_out_error,
        "law": law.formula(),
    }


def mix(mixes: Path, losses: Path, column: str, others: Path) -> dict[str, Any]:
    table, results, asked = map(Table.read, (mixes, losses, others))
    ours, theirs, sources = table.places(), results.places(), table.columns[1:]
    if lone := ours.keys() ^ theirs.keys():
        raise UserError(f"only one of {mixes.name} and {losses.name} has the row {min(lone)}.")
    if new := set(asked.columns[1:]) - set(sources):
        raise UserError(f"{others.name} has the source {min(new)}, which {mixes.name} lacks.")
    law = MixLaw(_weights(table, sources), results.numbers(column)[[theirs[key] for key in ours]])
    wanted, tried = _weights(asked, sources), law.mixes
    if far := ((wanted > tried.max(0) + 0.2) | (wanted < tried.min(0) - 0.2)).any(1).sum():
        warn(f"{far} of the mixes lie far from all that were tried, so theirs are rough guesses.")
    guessed = law.held_out()
    return {
        "loss": law(wanted).tolist(),
        "held_out_error": float(np.abs(guessed / law.losses - 1).mean()),
        "held_out_spearman": float(stats.spearmanr(guessed, law.losses).statistic),
    }


def _weights(table: Table, sources: list[str]) -> np.ndarray:
    if not sources:
        raise UserError(
            f"{table.name} needs a column that names the runs, and one for each source."
        )
    weights = np.stack([table.numbers(name, zero=True) for name in sources], axis=1)
    for place, total in zip(table.rows, weights.sum(1), strict=True):
        if not total:
            raise UserError(f"{place}: every weight is 0.")
    return weights / weights.sum(1, keepdims=True)
