"""What went into the export: its sources, each stage's record, and the checksum of every file."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from reprolm.core import credentials, files, params, paths, phases, stage_code, stage_record
from reprolm.core.errors import UserError, warn
from reprolm.core.params import look_up
from reprolm.core.stage import Stage, entry_of
from reprolm.core.stage_code import Code
from reprolm.data.rows.bits_per_byte import unlearnt
from reprolm.model.families import shape_keys
from reprolm.provenance.record import artifacts, card, doubts, licenses, public
from reprolm.tracking.shared_params import without_secret_variables

# The phase that trains on the sources of each role.
_READERS = {role.name: phase.name for phase in phases.PHASES.values() for role in phase.roles}
# The keys that reach the stages only through resolve's specs.
_RESOLVED = ["sources", "budgets", *(f"{name}.branch_from" for name in phases.PHASES)]
_RESOLVED += [f"{phase.name}.teacher" for phase in phases.TAUGHT]
_RESOLVED += [role.key for role in phases.ROLES.values()]
_RESOLVED += [
    f"{part}.{key}" for part in ("model", "tokenizer") for key in ("init_from", "revision")
]
_TEACHERS = [phase.teacher_spec.stem for phase in phases.TAUGHT]
_NEEDED = {"filter", "tokenizer", "eval"}
_NEEDED |= {name for phase in phases.PHASES.values() for name in (phase.prepared_by, phase.name)}


def write(out: Path, stage: Stage) -> None:
    """Write the provenance and settings in `out`, and a card and public copy in each format."""
    account = _without_secrets(_account(stage))
    for warning in account["warnings"]:
        warn(warning)
    formats = [folder for folder in sorted(out.iterdir()) if folder.is_dir()]
    for folder in formats:
        text = card.render(account, folder.name, own_base=(folder / "base").is_dir())
        files.write_text(folder / "README.md", text)
    files.write_text(out / artifacts.SETTINGS.name, _yaml(account["settings"]))
    account["artifacts"] = artifacts.inventory(out)
    name, copy = artifacts.PROVENANCE.name, public.of(account)
    for folder in formats:  # Each may be published alone.
        files.write_json(folder / name, copy)
    files.write_json(out / name, account | {"public_sha256": files.sha256(formats[0] / name)})


def _account(stage: Stage) -> dict[str, Any]:
    graph = params.read_yaml(paths.PIPELINE)["stages"]
    stages = _records(graph)
    sources = list(_sources(stages))
    start = {name: _start(name) for name in ("model", "tokenizer", "branch", *_TEACHERS)}
    earlier = _earlier_training()
    if earlier and start["model"] and not _legs(phases.last_trained())[0].get("foreign"):
        start["model"]["own"] = True
    behind = dict(_mismatches(stages, graph, stage))
    trial = any(stages[phase.name]["settings"]["trial"] for phase in phases.trained())
    warnings = [doubts.TRIAL] * trial + [*doubts.about_sources(sources), *doubts.about_start(start)]
    warnings += [*doubts.about_earlier(earlier, sources), *unlearnt(stages["eval"]["figures"])]
    warnings += [
        f"{name} ran with other {', '.join(other)} than the export found, so a rebuild may differ."
        for name, other in behind.items()
    ]
    config = files.read_json(phases.last_trained().model / "config.json")
    compared = files.read_json(paths.SPECS / "eval/models.json")
    return {
        "format": artifacts.FORMAT,
        "phase": phases.last_trained().name,
        "model": config,
        "start": start,
        "earlier": earlier,
        "hub_models": [name for name, spec in compared.items() if "commit" in spec],
        "sources": sources,
        "warnings": warnings,
        "stale": [name for name, other in behind.items() if any(map(_decides, other))],
        "settings": _pinned(stage.all_params, sources, start, config),
        "stages": {**stages, stage.name: stage.account()},
        "kept": _kept(stages),
        "artifacts": {},
    }


def require_resolved(stage: Stage) -> None:
    """Refuse to publish a source or a starting model that was changed after resolve had run."""
    if edited := stage.edited_since_resolve(_RESOLVED):
        raise UserError(
            f"{', '.join(edited)} changed after resolve ran, so the export would claim what it "
            "was not made from. Undo the edit or keep it, and run `dvc repro`."
        )


def _records(graph: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Those of the present pipeline, in its order. A source that was removed leaves one behind."""
    found = stage_record.read_all()
    if absent := [name for name in graph if name in _NEEDED and name not in found]:
        raise UserError(f"{stage_record.FOLDER} has no record of {absent[0]}. Run `dvc repro`.")
    return {
        name: record
        for group in graph
        for name, record in found.items()
        if name.partition("@")[0] == group
        and all(Path(dep).exists() for dep in record["inputs"] if dep.startswith(str(paths.SPECS)))
    }


def _kept(stages: dict[str, dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """For each stage, the edits that were accepted since it was made."""
    found = {}
    for name, record in stages.items():
        made = [*(attempt["code"] for attempt in record["attempts"]), *record["inputs"].values()]
        chain = {other for digest in made for other in stage_code.equivalents(name, digest)}
        found[name] = [entry for entry in stage_code.kept().get(name, []) if entry["made"] in chain]
    return {name: entries for name, entries in found.items() if entries}


def _sources(stages: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    downloads = {dep: name for name in stages if "@" in name for dep in stages[name]["inputs"]}
    for role in phases.ROLES:
        epochs = stages[_READERS[role]]["figures"].get("epochs", {}) if role in _READERS else {}
        screening = phases.ROLES[role].filtered_by
        asked = dict(params.flatten(stages[screening]["settings"])) if screening else {}
        single = phases.ROLES[role].download  # One stage fetches all the benchmarks.
        for name in files.read_json(paths.list_spec(role)):
            path = paths.source_spec(role, name)
            given, stored = (
                files.read_json(path)["source"],
                files.read_manifest(paths.RAW / role / name),
            )
            license = stored["license"]
            if "license_column" in given and licenses.concern(license) != licenses.NON_COMMERCIAL:
                # Each row has its own, so only the filter's list says what they can be.
                license = " AND ".join(asked.get("filter.licenses", [])) or None
            yield {
                "name": name,
                "role": role,
                "source": given,
                "revision": stored["revision"],
                "license": license,
                "concern": licenses.concern(license) if role in _READERS else None,
                "epochs": epochs.get(name, 0),
                "stage": downloads.get(str(path)) or (single if single in stages else None),
            }


def _start(name: str) -> dict[str, Any] | None:
    """The weights, tokenizer or checkpoint that came from outside, as resolve pinned it."""
    spec = files.read_json(paths.SPECS / f"{name}.json")
    known = {key: spec[key] for key in ("key", "name", "commit", "files") if key in spec}
    is_a_parents = name == "tokenizer" and spec["key"].endswith("branch_from")
    return known if spec["name"] and not is_a_parents else None


def _legs(phase: phases.Phase) -> list[dict[str, Any]]:
    path = phase.model / paths.LINEAGE  # Release 0.1 wrote none.
    return files.read_json(path) if path.exists() else []


def _earlier_training() -> list[dict[str, Any]]:
    """The steps that the weights took in other runs of reprolm, before those of this pipeline."""
    own = [_legs(phase)[-1:] for phase in phases.trained() if (phase.model / paths.PROBE).exists()]
    return [leg for leg in _legs(phases.last_trained()) if "phase" in leg and [leg] not in own]


def _mismatches(
    stages: dict[str, dict[str, Any]], graph: dict[str, Any], export: Stage
) -> Iterator[tuple[str, list[str]]]:
    """Yield each stage with the inputs, keys or "code" that differ from what it ran with.

    `dvc freeze`, `dvc commit`, a resumed run or a run by hand can each leave a stage behind.
    """
    for name, record in stages.items():
        code = stage_code.equivalents(name, Code.of(entry_of(name, graph)).digest)
        specs = (dep for dep in record["inputs"] if dep.startswith(str(paths.SPECS)))
        now = export.inputs | {dep: files.content_digest(Path(dep)) for dep in specs}
        other = [
            dep
            for dep, was in record["inputs"].items()
            if now.get(dep, was) not in stage_code.equivalents(name, was)
        ]
        other += [
            key
            for key, was in record["settings"].items()
            if _differs(was, look_up(export.all_params, key))
        ]
        other += ["code"] * any(attempt["code"] not in code for attempt in record["attempts"])
        # Finished or half-trained weights are taken over under any layout.
        layouts = [attempt["training"] for attempt in record["attempts"] if attempt["training"]]
        other += [
            key
            for key, value in record["settings"].items()
            if key.startswith("parallel.")
            and key not in other
            and any(layout[key.partition(".")[2]] != value for layout in layouts)
        ]
        if other:
            yield name, other


def _decides(cause: str) -> bool:
    """Whether a mismatch is of data or settings. A long run often changes its code or layout."""
    return cause != "code" and not cause.startswith(("parallel.", "hardware."))


def _differs(was: Any, now: Any) -> bool:
    """Whether a setting has changed. A later release may have added keys to a section."""
    if isinstance(was, dict) and isinstance(now, dict):
        return any(now.get(key) != value for key, value in was.items())
    return was != now


def _pinned(
    settings: dict[str, Any], sources: list[dict[str, Any]], start: dict[str, Any], config: Any
) -> dict[str, Any]:
    """params.yaml, with the Hub commits that were read and the shape that the model really has.

    Sources that were not read are left out.
    """
    own, used = settings["sources"], {}
    for source in sources:
        name, pin = source["name"], {}
        if "huggingface" in source["source"]:
            pin = {"revision": source["revision"]}
        if pin or name in own:
            used[name] = own.get(name, {}) | pin
    variables = without_secret_variables(settings["hardware"]["environment"])
    hardware = settings["hardware"] | {"environment": variables}
    pinned = {**settings, "sources": used, "hardware": hardware}
    if start["model"]:
        # The embedding may have grown, and a rebuild grows it again from the published size.
        pinned["model"] = settings["model"] | shape_keys(config) | {"vocab_size": None}
    for spec in filter(None, start.values()):
        group, _, key = spec["key"].partition(".")
        if "commit" in spec and key == "teacher":
            pinned[group] = {**pinned[group], key: f"{spec['name']}@{spec['commit']}"}
        elif "commit" in spec:
            pinned[group] = {**pinned[group], "revision": spec["commit"]}
    return pinned


def _without_secrets(value: Any) -> Any:
    """No login, share link or query of any URL, since a query may be a signature under any name.

    A URL that takes its secret from a variable keeps its query.
    """
    if isinstance(value, dict):
        return {_without_secrets(key): _without_secrets(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_secrets(inner) for inner in value]
    if not isinstance(value, str):
        return value
    if not credentials.variables(value):
        value = re.sub(r"://[^/?#\s]*:[^/?#\s]*@", "://", value)  # A password may hold a ;
        # Only a value that is one URL may have spaces in it. Any other is prose, such as a prompt.
        value = re.sub(r"\A([\w+:.-]+://[^?#;]*)[?#;].*", r"\1?***", value, flags=re.DOTALL)
        value = re.sub(r"(://[^\s?#;]*)[?#;]\S+", r"\1?***", value)
    return credentials.stripped(value)


def _yaml(values: dict[str, Any]) -> str:
    text, writer = io.StringIO(), YAML()
    writer.dump(values, text)
    return text.getvalue()
