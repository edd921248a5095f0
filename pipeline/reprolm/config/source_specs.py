"""One small file for each listed source, holding all that its download depends on."""

from pathlib import Path
from typing import Any

from reprolm.config import catalogue
from reprolm.config.own_code import rules_spec
from reprolm.core import files, params, paths, stage_record
from reprolm.core.errors import UserError, warn
from reprolm.core.phases import CHAT_ROLES, ROLES
from reprolm.data.sources import local, task_names
from reprolm.data.sources.listing import SPEC_FORMAT
from reprolm.data.sources.settings import PLACES, SourceSettings

# For each hub, the settings under which a pinned commit holds. ModelScope's is of the chosen files.
HUB_KEYS = {
    "huggingface": ("huggingface", "revision"),
    "lm_eval": ("lm_eval",),
    "modelscope": ("modelscope", "revision", "files", "validation", "format"),
}
_CONDITIONS = ("where", "exclude", "at_least", "at_most")
_NO_EFFECT = {
    **dict.fromkeys(CHAT_ROLES, ("validation", "rules")),
    "tokens": ("validation", "max_docs", "max_tokens", "rename", "rules", *_CONDITIONS),
    **dict.fromkeys(("corpus", "good", "bad"), ("rename",)),
    # The rest of a text that is protected in part would reach training.
    **dict.fromkeys(("protected", "benchmarks"), ("max_tokens", "rename")),
}
# Enough to learn a classifier from, whatever the size of the source.
_EXAMPLE_TOKENS = 5_000_000
_PROTECTING = ("protected", "benchmarks")


def write_specs(
    lists: dict[str, list[str]],
    sources: dict[str, SourceSettings],
    max_docs: int | None = None,
    pinned: dict[str, Any] | None = None,
) -> None:
    """`lists` has the names for each role; `max_docs` caps every source that is trained on.

    A name in `pinned` gets that spec, whatever its source holds now.
    """
    # Everything is checked first, so that a misspelt name prunes nothing.
    specs: dict[Path, Any] = {}
    chosen: dict[tuple[str, str], SourceSettings] = {}
    for name in sources:  # Listed or not: under a misspelt name, an adjustment would be lost.
        _look_up("corpus", name, sources)
    for role, names in lists.items():
        specs[paths.list_spec(role)] = names
        for name in names:
            if names.count(name) > 1:
                raise UserError(f"{ROLES[role].key} lists {name} twice. Remove one.")
            if pinned and name in pinned:
                specs[paths.source_spec(role, name)] = pinned[name]
                continue
            source = _look_up(role, name, sources)
            _check_role(role, name, source)
            # A capped benchmark would let the rest of it into training.
            if max_docs and role not in (*_PROTECTING, "tokens"):
                cap = min(max_docs, source.max_docs or max_docs)
                source = source.model_copy(update={"max_docs": cap})
            if role in ("good", "bad"):
                cap = min(_EXAMPLE_TOKENS, source.max_tokens or _EXAMPLE_TOKENS)
                source = source.model_copy(update={"max_tokens": cap})
            chosen[role, name] = source
    if "corpus" in lists:
        own = {name: chosen["corpus", name].rules for name in lists["corpus"]}
        specs[paths.RULES_SPEC] = {n: rules_spec(n, own[n]) for n in own if own[n] is not None}
    # Only now, so that a mistake does not wait for checksums or for a hub.
    specs |= {paths.source_spec(*key): _spec(*key, source) for key, source in chosen.items()}
    for path, spec in specs.items():
        if _existing(path) != spec:
            files.write_json(path, spec)
    for role, names in lists.items():
        files.keep_folder(paths.RAW / role)
        _prune(role, names)


def _look_up(role: str, name: str, sources: dict[str, SourceSettings]) -> SourceSettings:
    own = sources.get(name)
    if own and own.place:
        return own
    if entry := catalogue.entries().get(name):
        base = entry.source.model_dump(exclude_defaults=True)
        changes = own.model_dump(exclude_unset=True) if own else {}
        return params.validate(SourceSettings, base | changes, f"sources.{name}")
    if own:
        raise UserError(
            f"sources.{name} does not say where it is, and the catalogue has no {name} to adjust. "
            f"Mend its name, or set one of: {', '.join(PLACES)}."
        )
    known, where = [*sources, *catalogue.entries()], "sources or the catalogue"
    if role in _PROTECTING:
        # A name that passed once is not looked for again, as the search takes a second.
        task = SourceSettings(lm_eval=name)
        if _committed(role, name).get("source") == {"lm_eval": name}:
            return task
        known, where = known + task_names.names(), "sources, the catalogue or lm-eval"
        if name in known:
            return task
    raise UserError(
        f"{ROLES[role].key} lists {name}, which is not in {where}. "
        f"{params.suggest(name, known)} For your own files, set sources.{name}.path."
    )


def _check_role(role: str, name: str, source: SourceSettings) -> None:
    key = ROLES[role].key
    if role not in _PROTECTING and _is_benchmark(source):
        raise UserError(
            f"{key} lists {name}, which is a benchmark: training on it spoils its scores. "
            "Move it to filter.protected."
        )
    for setting in _NO_EFFECT.get(role, ()):
        if getattr(source, setting):
            raise UserError(f"sources.{name}.{setting} has no effect in {key}. Remove it.")


def _is_benchmark(source: SourceSettings) -> bool:
    if not source.huggingface:
        return source.lm_eval is not None
    benchmarks = (entry.source for entry in catalogue.entries().values() if entry.protected)
    return any(source.huggingface.lower() == (b.huggingface or "").lower() for b in benchmarks)


def _spec(role: str, name: str, source: SourceSettings) -> dict[str, Any]:
    spec = {
        "format": SPEC_FORMAT,
        "source": source.model_dump(exclude_defaults=True, exclude={"rules"}),
    }
    committed = _committed(role, name)
    if keys := HUB_KEYS.get(source.place or ""):
        before = committed.get("source", {})
        same = "commit" in committed and all(before.get(k) == getattr(source, k) for k in keys)
        return spec | {"commit": committed["commit"] if same else hub_commit(role, name, source)}
    if source.url:
        return spec
    # Git does not carry this file, so it tells a deletion here from a clone that never had them.
    seen = paths.state() / "local_sources" / name
    try:
        found = local.find(name, source, role)
    except local.Absent as absent:
        if committed.get("source") != spec["source"]:
            raise
        if source.path and _existing(seen) == source.path:
            raise UserError(
                f"{absent} It was here before, and its text would still be trained on or "
                f"protected. Restore it, or take {name} out of {ROLES[role].key}. To go on from "
                f"its download alone, delete {seen}."
            ) from None
        warn(f"{absent} Keeping its last spec, so what was pulled or built from it still counts.")
        return committed
    if source.path and _existing(seen) != source.path:
        files.write_json(seen, source.path)
    return spec | {"checksum": local.checksum(found)}


def hub_commit(role: str, name: str, source: SourceSettings) -> str | None:
    """Ask the hub where the source stands now. Each client takes a while to import."""
    if source.huggingface:
        from reprolm.data.sources.huggingface_datasets import Dataset

        return Dataset(f"sources.{name}", source.huggingface, source.revision).commit
    if source.lm_eval:
        from reprolm.data.sources import lm_eval_tasks

        return lm_eval_tasks.commits(name, source.lm_eval)
    from reprolm.data.sources import modelscope

    return modelscope.find(name, source, ROLES[role].read_as).commit


def _committed(role: str, name: str) -> dict[str, Any]:
    spec = _existing(paths.source_spec(role, name))
    return spec if isinstance(spec, dict) else {}


def _existing(path: Path) -> Any:
    try:
        return files.read_json(path)
    except UserError:
        return None


def _prune(role: str, names: list[str]) -> None:
    """A source that is no longer listed would still count in its parent folder's hash."""
    stage = ROLES[role].download
    # Only what a download made: anything else in data/raw is somebody's own.
    known = {
        *(path.stem for path in (paths.SPECS / role).glob("*.json")),
        *(path.parent.name for path in (paths.RAW / role).glob(f"*/{files.MANIFEST}")),
        *(path.stem.partition("@")[2] for path in paths.METRICS.glob(f"{stage}@?*.json")),
    }
    for name in sorted(known.difference(names)):
        if role == "protected":
            warn(f"filter.protected no longer lists {name}, so training may see it.")
        files.remove(paths.RAW / role / name)
        files.remove(paths.METRICS / f"{stage}@{name}.json")
        files.remove(stage_record.path_of(f"{stage}@{name}"))
        files.remove(paths.source_spec(role, name))
