"""`reprolm check`: small runs, judged against the figures that are committed in `check.json`."""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from reprolm.config import pipeline
from reprolm.config.shrinking import FEW_STEPS, Values
from reprolm.core import files, params, paths
from reprolm.core.errors import say
from reprolm.workspace import small_runs
from reprolm.workspace.small_runs import Figures, StageFailed

COMMITTED, FORMAT = Path("check.json"), 1
SMOKE, OWN, STAND_IN = "smoke", "your settings", "your settings, demo data"
_FLOOR, _LEARNT = "unigram bits per byte", "pretrain bits per byte"
# Three seeds give only a rough deviation, so the noise is several, and never below a share.
_SEEDS, _DEVIATIONS, _LEAST_NOISE = 3, 5, 0.02
Committed = dict[str, dict[str, float]]
"""For each figure of a run, its `mean` and `noise`."""


@dataclass(frozen=True)
class Row:
    run: str
    figure: str
    now: float | None = None
    committed: float | None = None
    noise: float | None = None
    fault: str | None = None


def check(update: bool, demo_data: bool) -> list[Row]:
    """With `update`, write the figures of several seeds instead, unless there is a fault."""
    given = params.read_yaml(paths.PARAMS)
    seed = pipeline.check(given, paths.PARAMS).seed
    runs = {SMOKE: small_runs.smoke(seed), **_own_runs(small_runs.own(given), update, demo_data)}
    seeds = list(range(seed, seed + (_SEEDS if update else 1)))
    say(f"check: running {' and '.join(runs)}, with {len(seeds)} seed{'s' * update} each")
    committed, rows = _read(), []
    with ThreadPoolExecutor(2) as pool:
        started = {name: pool.submit(small_runs.run, own, seeds) for name, own in runs.items()}
    for name, outcome in started.items():
        try:
            found = outcome.result()
        except StageFailed as failure:
            say(f"\n{name}: {failure.stage} failed:\n{failure.output}")
            rows.append(Row(name, failure.stage, fault="the stage failed"))
            continue
        if update:
            committed[name] = _summed_up(found)
        # Under a published tokenizer there are too few steps to learn much.
        must_learn = runs[name]["pretrain"]["steps"] > FEW_STEPS
        rows += _judged(name, found[0], committed.get(name, {}), must_learn)
    if update and not any(row.fault for row in rows):
        files.write_json(COMMITTED, {"format": FORMAT, "runs": committed})
        say(f"check: wrote {COMMITTED}. Commit it.")
    elif absent := [name for name in runs if name not in committed]:
        say(f"check: {absent[0]} has no committed figures. `reprolm check --update` writes them.")
    return rows


def _own_runs(values: Values, update: bool, demo_data: bool) -> dict[str, Values]:
    """CI lacks the sources that git does not hold, so their settings also get figures without."""
    sources, stand_in = small_runs.local_sources(values), small_runs.on_demo_data(values)
    absent = [path for path in sources if not small_runs.is_here(path)]
    if absent and not demo_data:
        say(f"check: {absent[0]} is not here, so the demo's data stands in for your sources.")
    if absent or demo_data:
        return {STAND_IN: stand_in}
    private = update and not all(map(small_runs.is_in_git, sources))
    return {OWN: values} | ({STAND_IN: stand_in} if private else {})


def _read() -> dict[str, Committed]:
    if not COMMITTED.exists():
        return {}
    stored = files.read_json(COMMITTED)
    files.check_format(COMMITTED, stored.get("format"), FORMAT)
    return stored["runs"]


def _summed_up(seeds: list[Figures]) -> Committed:
    found = {}
    for name in (name for name in seeds[0] if name != _FLOOR):
        mean, deviation = (of(s[name] for s in seeds) for of in (statistics.mean, statistics.stdev))
        noise = max(_DEVIATIONS * deviation, _LEAST_NOISE * mean)
        found[name] = {"mean": round(mean, 4), "noise": round(noise, 4)}
    return found


def _judged(run: str, figures: Figures, committed: Committed, must_learn: bool) -> Iterator[Row]:
    for name, now in figures.items():
        known, fault = committed.get(name, {}), None
        if known and now > known["mean"] + known["noise"]:
            fault = "worse"
        if must_learn and name == _LEARNT and now >= figures.get(_FLOOR, float("inf")):
            fault = fault or "worse than a unigram model"
        yield Row(run, name, now, known.get("mean"), known.get("noise"), fault)
