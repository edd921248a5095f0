"""The report: one self-contained HTML file with no script, made to be passed on."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from reprolm.core import credentials, files, paths
from reprolm.core.phases import PHASES
from reprolm.core.progress import duration
from reprolm.data.filter.masks import masked_strings
from reprolm.provenance.record import artifacts, public, tables
from reprolm.provenance.record.tables import Provenance
from reprolm.provenance.report import charts, duplicates

_TEMPLATE = Path(__file__).with_name("page.jinja")
# Control characters, and those that would turn the text after them around.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def render(home: Provenance) -> str:
    provenance = public.of(home)
    # Escaping is what keeps ids and model text from being markup: never mark a value safe.
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    jinja.filters |= {
        "short": tables.short,
        "count": "{:,}".format,
        "duration": duration,
        "cleaned": _cleaned,
    }
    text = jinja.from_string(_TEMPLATE.read_text("utf-8")).render(
        p=provenance,
        tables=tables,
        frame=charts,
        headlines=_headlines(provenance),
        charts=list(filter(None, _charts(provenance))),
        duplicates=list(duplicates.examples(provenance)),
        samples=files.read_json(paths.SAMPLES),
        stages=[
            _stage(name, record, provenance["kept"].get(name, []))
            for name, record in provenance["stages"].items()
        ],
        machines=_machines(provenance),
        rebuild=_rebuild(home),
    )
    return _UNPRINTABLE.sub("\ufffd", text)


def _cleaned(sample: str) -> str:
    """Mask what a model may have learnt by heart, whatever its data was masked for."""
    (text,) = masked_strings([sample], ["emails", "keys"])
    return re.sub(r"(://[^\s?#]*)[?#]\S+", r"\1?***", credentials.stripped(text))


def _headlines(provenance: Provenance) -> dict[str, str]:
    trained, phase = tables.trained(provenance), provenance["phase"]
    scores = provenance["scores"].get(phase, {})
    attempts = (each for record in provenance["stages"].values() for each in record["attempts"])
    count = tables.parameters(provenance)
    tiles = {"parameters": tables.short(count)} if count else {}
    if trained:
        tiles["tokens of training"] = tables.short(sum(own["tokens"] for own in trained.values()))
    for key, title in (("val_bpb", "held-out bits per byte"), ("chat_loss", "held-out chat loss")):
        if scores.get(key) is not None:
            tiles[title] = f"{scores[key]:.3f}"
    return tiles | {"in all stages": duration(sum(each["seconds"] for each in attempts))}


def _charts(provenance: Provenance) -> Iterator[charts.Chart | None]:
    for phase in tables.trained(provenance):
        kind = "reward" if PHASES[phase].generates else "loss"
        lines = {"training": _curve(phase, kind), "held out": _curve(f"{phase}_val", f"val_{kind}")}
        yield charts.chart(f"{phase}: {kind}", lines)
        speeds = provenance["stages"][phase]["tokens_per_second"].items()
        points = [(float(step), speed) for step, speed in speeds]
        yield charts.chart(f"{phase}: tokens a second", {"training": points}, from_zero=True)


def _curve(name: str, column: str) -> charts.Points:
    with (paths.PLOTS / f"{name}.csv").open() as file:
        return [(float(row["step"]), float(row[column])) for row in csv.DictReader(file)]


def _stage(name: str, record: dict[str, Any], kept: list[dict[str, Any]]) -> dict[str, Any]:
    attempts = record["attempts"]
    commits = [*map(_commit, attempts), *(f"kept at {_commit(entry)}" for entry in kept)]
    return {
        "name": name,
        "started": attempts[0]["started"][:16].replace("T", " "),
        "seconds": sum(each["seconds"] for each in attempts),
        "attempts": len(attempts),
        "commits": list(dict.fromkeys(commits)),
    }


def _commit(facts: dict[str, Any]) -> str:
    commit = facts["commit"]
    return commit[:8] + ", edited" * facts["code_changed"] if commit else "not known"


def _machines(provenance: Provenance) -> list[dict[str, Any]]:
    """Each machine with its versions, the stages that ran there, and how they trained."""
    found: dict[str, dict[str, Any]] = {}
    for name, record in provenance["stages"].items():
        for attempt in record["attempts"]:
            facts = {key: attempt[key] for key in ("hardware", "versions")}
            machine = found.setdefault(json.dumps(facts), {**facts, "stages": {}, "layouts": {}})
            machine["stages"][name] = None
            if how := attempt["training"]:
                split = "".join(f", {k} {how[k]}" for k in ("tp", "pp") if how[k] > 1)
                engine = f"{how['engine']} engine" + f", ZeRO {how['zero']}" * bool(how["zero"])
                device = how["device"] or "a device that is not known"
                machine["layouts"][f"{name}: {how['ranks']} × {device}; {engine}{split}"] = None
    return list(found.values())


def _rebuild(provenance: Provenance) -> dict[str, Any]:
    last = provenance["stages"]["export"]["attempts"][-1]
    commands = [f"git checkout {last['commit']}"] if last["commit"] else []
    notes = []
    if not last["commit"]:
        notes.append("The workspace had no git commit, so its code is not known.")
    if last["code_changed"]:
        notes.append("The code had edits that this commit lacks. Commit them, and use that commit.")
    if "?***" in json.dumps(provenance["settings"]):
        notes.append("Put back the query of each URL that ends in ?***.")
    if any("path" in source["source"] for source in provenance["sources"]):
        notes.append("Local sources must be in their places.")
    return {"commands": [*commands, f"cp {artifacts.SETTINGS} .", "dvc repro"], "notes": notes}
