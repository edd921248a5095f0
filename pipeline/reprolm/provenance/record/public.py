"""The public copy of the provenance: public names, counts and checksums, chosen by `public.yaml`.

It lies in each format's folder, and the card and the report are drawn from it alone.
"""

from itertools import count
from pathlib import Path
from typing import Any

from reprolm.core import files, params, paths, phases
from reprolm.provenance.record import doubts

_ALLOWED = Path(__file__).with_suffix(".yaml")
_HUBS = ("huggingface", "modelscope")
_PLACES = (*_HUBS, "package", "lm_eval", "url", "path")
_LOCAL_MODEL = "a local model"
Provenance = dict[str, Any]


def of(home: Provenance) -> Provenance:
    """Return what may be published of the full provenance."""
    start = {kind: spec and _start(spec) for kind, spec in home["start"].items()}
    private = set(doubts.about_start(home["start"]))
    warnings = [warning for warning in home["warnings"] if warning not in private]
    sources = [_source(source) for source in home["sources"]]
    target = home["stages"]["eval"]["settings"]["eval"]["target"]
    known = {"unigram", *phases.PHASES, *home["hub_models"]}
    numbers = count(1)
    copy = home | {
        "warnings": [*warnings, *doubts.about_start(start)],
        "start": start,
        "target": target and (target if target in known else _LOCAL_MODEL),
        "sources": sources,
        "stages": {name: _stage(record) for name, record in home["stages"].items()},
        "scores": {
            name if name in known else f"local model {next(numbers)}": scores
            for name, scores in home["stages"]["eval"]["figures"].items()
            if isinstance(scores, dict)
        },
        "artifacts": _artifacts(home["artifacts"], sources),
    }
    return _select(copy, params.read_yaml(_ALLOWED))


def _select(value: Any, allowed: dict[str, Any] | None) -> Any:
    """Keep only the keys that `allowed` lists, at every depth."""
    if isinstance(value, list):
        return [_select(each, allowed) for each in value]
    if not isinstance(value, dict):
        return None if allowed else value
    selected, allowed = {}, allowed or {}
    for key, inner in value.items():
        if key in allowed or "*" in allowed:
            selected[key] = _select(inner, allowed.get(key, allowed.get("*")))
    return selected


def _start(spec: dict[str, Any]) -> dict[str, Any]:
    if "commit" in spec:
        return spec
    return spec | {"name": _LOCAL_MODEL, "sha256": files.digest(spec["files"])}


def _source(source: dict[str, Any]) -> dict[str, Any]:
    given, trained = source["source"], phases.ROLES[source["role"]].read_as != "protected"
    place = next(key for key in _PLACES if key in given)
    return source | {
        "place": place,
        "source": given if trained and place in _HUBS else {place: given[place]},
        # The checksum of a short takedown list would confirm a guess at what it says.
        "revision": source["revision"] if trained or place in (*_HUBS, "lm_eval") else None,
    }


def _stage(record: dict[str, Any]) -> dict[str, Any]:
    return record | {"settings": nested_settings(record)}


def nested_settings(record: dict[str, Any]) -> dict[str, Any]:
    """Nest a stage's dotted settings, as those of params.yaml are."""
    settings: dict[str, Any] = {}
    for key, value in record["settings"].items():
        section, _, name = key.partition(".")
        if not name:
            settings[key] = value
        # A shape key may have been ignored for the starting model's. The real shape is elsewhere.
        elif section != "model" or name == "length":
            settings[section] = settings.get(section, {}) | {name: value}
    return settings


def _artifacts(
    listed: dict[str, dict[str, str]], sources: list[dict[str, Any]]
) -> dict[str, dict[str, str]]:
    """Every model file, and for data only the manifests, which vouch for the other files."""
    shown = {paths.RAW / each["role"] / each["name"] for each in sources if each["revision"]}
    return {
        folder: {files.MANIFEST: sums[files.MANIFEST]} if files.MANIFEST in sums else sums
        for folder, sums in listed.items()
        if Path(folder) in shown or not Path(folder).is_relative_to(paths.RAW)
    }
