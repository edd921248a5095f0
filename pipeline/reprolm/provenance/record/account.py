"""What went into the export: its sources, each stage's record, and the checksum of every file."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from reprolm.core import files, params, paths, phases, stage_code, stage_record
from reprolm.core.errors import UserError, warn
from reprolm.core.params import look_up
from reprolm.core.stage import Stage, entry_of
from reprolm.core.stage_code import Code
from reprolm.provenance.record import artifacts, card, licenses

# The phase that trains on the sources of each role.
_READERS = {role.name: phase.name for phase in phases.PHASES.values() for role in phase.roles}
# The keys that reach the stages only through resolve's specs.
_RESOLVED = ["sources", *(role.key for role in phases.ROLES.values()), "pretrain.branch_from"]
_RESOLVED += [
    f"{part}.{key}" for part in ("model", "tokenizer") for key in ("init_from", "revision")
]
_NEEDED = {"filter", "tokenizer", "eval"}
_NEEDED |= {name for phase in phases.PHASES.values() for name in (phase.prepared_by, phase.name)}


def write(out: Path, stage: Stage) -> None:
    """Add the provenance, the card and the settings to the formats that lie in `out`."""
    graph = params.read_yaml(paths.PIPELINE)["stages"]
    stages = _records(graph)
    sources = list(_sources(stages))
    start = {name: _start(name) for name in ("model", "tokenizer", "branch")}
    warnings = [*_doubts(sources, start), *_mismatches(stages, graph, stage)]
    if look_up(stages["pretrain"]["settings"], "trial"):
        warnings.insert(0, "This is a trial, of a few documents and steps.")
    account = {
        "format": artifacts.FORMAT,
        "phase": phases.last_trained().name,
        "model": files.read_json(phases.last_trained().model / "config.json"),
        "start": start,
        "sources": sources,
        "warnings": warnings,
        "settings": _pinned(stage.all_params, sources, start),
        "stages": {**stages, stage.name: stage.account()},
        "kept": _kept(stages),
    }
    account = _without_secrets(account)
    for warning in account["warnings"]:
        warn(warning)

    formats = [folder for folder in sorted(out.iterdir()) if folder.is_dir()]
    for folder in formats:
        files.write_text(folder / "README.md", card.render(account, folder.name))
    files.write_text(out / artifacts.SETTINGS.name, _yaml(account["settings"]))
    manifest = out / artifacts.PROVENANCE.name
    files.write_json(manifest, {**account, "artifacts": artifacts.inventory(out)})
    for folder in formats:  # Each may be published alone.
        files.link_or_copy(manifest, folder / manifest.name)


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
    allowed = look_up(stages["filter"]["settings"], "filter.licenses")
    for role in (*_READERS, "protected"):
        epochs = stages[_READERS[role]]["figures"].get("epochs", {}) if role in _READERS else {}
        for name in files.read_json(paths.list_spec(role)):
            path = paths.source_spec(role, name)
            given, stored = (
                files.read_json(path)["source"],
                files.read_manifest(paths.RAW / role / name),
            )
            license = stored["license"]
            if "license_column" in given and licenses.concern(license) != licenses.NON_COMMERCIAL:
                # Each row has its own, so only the filter's list says what they can be.
                license = " AND ".join(allowed) if allowed and role == "corpus" else None
            yield {
                "name": name,
                "role": role,
                "source": given,
                "revision": stored["revision"],
                "license": license,
                "concern": licenses.concern(license) if role in _READERS else None,
                "epochs": epochs.get(name, 0),
                "stage": downloads.get(str(path)),
            }


def _start(name: str) -> dict[str, Any] | None:
    """The weights, tokenizer or checkpoint that came from outside, as resolve pinned it."""
    spec = files.read_json(paths.SPECS / f"{name}.json")
    known = {key: spec[key] for key in ("key", "name", "commit", "files") if key in spec}
    return known if spec["name"] else None


def _doubts(sources: list[dict[str, Any]], start: dict[str, Any]) -> Iterator[str]:
    for source in {source["name"]: source for source in sources if source["concern"]}.values():
        name, license = source["name"], source["license"]
        if source["concern"] == licenses.NON_COMMERCIAL:
            yield f"{name} has a non-commercial licence: {license}."
        elif license:
            yield f"{name} has a licence whose terms are unknown to reprolm: {license}."
        elif "license_column" in source["source"]:
            yield f"{name} has an unknown licence for each row. Choose some in filter.licenses."
        else:
            yield f"{name} has an unknown licence. State it in sources.{name}.license."
    for name in dict.fromkeys(
        start[kind]["name"] for kind in ("model", "tokenizer") if start[kind]
    ):
        yield f"It builds on {name}, whose licence and data are unknown here. See its own card."
    if start["branch"]:
        yield f"It goes on from {start['branch']['name']}, whose run may have read other data."


def _mismatches(
    stages: dict[str, dict[str, Any]], graph: dict[str, Any], export: Stage
) -> Iterator[str]:
    """`dvc freeze`, `dvc commit`, a resumed run or a run by hand can each leave a stage behind."""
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
            yield (
                f"{name} ran with other {', '.join(other)} than the export found, so a rebuild "
                "may differ."
            )


def _differs(was: Any, now: Any) -> bool:
    """Whether a setting has changed. A later release may have added keys to a section."""
    if isinstance(was, dict) and isinstance(now, dict):
        return any(now.get(key) != value for key, value in was.items())
    return was != now


def _pinned(
    settings: dict[str, Any], sources: list[dict[str, Any]], start: dict[str, Any]
) -> dict[str, Any]:
    """params.yaml, with the Hub commits that were read, and without the sources that were not."""
    own, used = settings["sources"], {}
    for source in sources:
        name, pin = source["name"], {}
        if "huggingface" in source["source"]:
            pin = {"revision": source["revision"]}
        if pin or name in own:
            used[name] = own.get(name, {}) | pin
    pinned = {**settings, "sources": used}
    for spec in filter(None, start.values()):
        if "commit" in spec:
            group = spec["key"].partition(".")[0]
            pinned[group] = {**pinned[group], "revision": spec["commit"]}
    return pinned


def _without_secrets(value: Any) -> Any:
    """No login and no query of any URL, since a query may be a signature under any name."""
    if isinstance(value, dict):
        return {_without_secrets(key): _without_secrets(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_secrets(inner) for inner in value]
    if isinstance(value, str):
        # In Azure's URLs, what stands before the @ is a container.
        value = re.sub(r"(?<!abfs)(?<!abfss)://[^/?#\s]*@", "://", value)
        # Only a value that is one URL may have spaces in it. Any other is prose, such as a prompt.
        value = re.sub(r"\A([\w+:.-]+://[^?#;]*)[?#;].*", r"\1?***", value, flags=re.DOTALL)
        return re.sub(r"(://[^\s?#;]*)[?#;]\S+", r"\1?***", value)
    return value


def _yaml(values: dict[str, Any]) -> str:
    text, writer = io.StringIO(), YAML()
    writer.dump(values, text)
    return text.getvalue()
