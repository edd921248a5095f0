"""The public provenance as rows of text, for the card and the report alike."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from reprolm.core import paths, phases
from reprolm.provenance.record import methods

_MEASURES = {
    "val_bpb": "Bits per byte",
    "val_loss": "Text loss",
    "chat_loss": "Chat loss",
    "speculative_acceptance": "As a draft, acceptance",
    "speculative_speedup": "As a draft, speed-up",
}
_PLACES = {
    "huggingface": "Hugging Face: {}",
    "modelscope": "ModelScope: {}",
    "package": "Python package {}",
    "lm_eval": "lm-eval task {}",
    "url": "a URL",
    "path": "local files",
}
_CAVEATS = {
    "overlapping": "the training data quotes {overlapping:,} of the {scored:,} examples",
    "cut": "{cut:,} of the {scored:,} examples were cut to fit the model",
    "left_out": "{left_out:,} examples were not scored",
    "stand_in": "its data or definition is a local stand-in",
}
_MASKS = {"emails": "e-mail addresses", "keys": "access keys"}
_FILTERS = {name: role.filtered_by for name, role in phases.ROLES.items() if role.filtered_by}
_BENCHMARKS = str(paths.RAW / "benchmarks")
Provenance = dict[str, Any]


def short(number: float) -> str:
    """4.8M for 4,786,432."""
    for suffix in ("", "K", "M", "B"):
        if abs(number) < 999.5:
            return f"{number:.3g}{suffix}"
        number /= 1000
    return f"{number:.3g}T"


def figures(provenance: Provenance, stage: str) -> dict[str, Any]:
    return provenance["stages"][stage]["figures"]


def trained(provenance: Provenance) -> dict[str, dict[str, Any]]:
    """The figures of each phase that took a step."""
    found = {p: figures(provenance, p) for p in phases.PHASES if p in provenance["stages"]}
    return {phase: own for phase, own in found.items() if own["steps"]}


def training(provenance: Provenance) -> Iterator[dict[str, Any]]:
    """The figures of each phase that took a step, with its method, settings and result."""
    for name, own in trained(provenance).items():
        settings = provenance["stages"][name]["settings"]
        yield {"name": name, **own, **methods.described(name, settings, own)}


def languages(provenance: Provenance) -> list[str]:
    """Those that the settings name, or else those of a twentieth or more of the pretraining."""
    if stated := provenance["settings"]["export"].get("languages"):
        return stated
    shares, filtered = Counter[str](), figures(provenance, "filter")["sources"]
    kept = provenance["stages"]["filter"]["settings"]["filter"].get("languages")
    for row in mix(provenance):
        for name, share in filtered.get(row["name"], {}).get("languages", {}).items():
            shares[name] += share * row["share"] * (name in (kept or [name]))
    least = sum(shares.values()) / 20
    return [
        name for name, share in shares.most_common() if len(name) == 2 and share and share >= least
    ]


def corpus(provenance: Provenance) -> Iterator[dict[str, Any]]:
    """For each source: its languages, its drops by rule, and its kept documents by length."""
    for name, own in figures(provenance, "filter")["sources"].items():
        if "lengths" in own:  # Release 0.1 had none of these.
            yield {"name": name, **{key: own[key] for key in ("languages", "rules", "lengths")}}


def system_prompt(provenance: Provenance) -> str | None:
    """The one that the exported template adds to a chat that has none."""
    return figures(provenance, phases.PHASES[provenance["phase"]].prepared_by).get("system")


def earlier(provenance: Provenance) -> Iterator[tuple[str, str, str, str]]:
    """The phase, steps, context and data of each run that the weights went through before."""
    for leg in provenance["earlier"]:
        data = (
            f"{short(each['tokens'])} tokens of {each['name']} ({each['license'] or 'unknown'})"
            for each in leg["sources"]
        )
        steps = f"{leg['first']:,} to {leg['last']:,}"
        yield leg["phase"], steps, f"{leg['length']:,}", ", ".join(data)


def parameters(provenance: Provenance) -> int | None:
    counted = [*trained(provenance).values(), *figures(provenance, "export").values()]
    return next(
        (c["parameters"] for c in counted if isinstance(c, dict) and "parameters" in c), None
    )


def title(provenance: Provenance) -> str:
    count, family = parameters(provenance), provenance["model"]["model_type"]
    size = [short(count).lower()] if count else []
    return "-".join([family, *size, provenance["settings"]["recipe"]])


def use(source: dict[str, Any]) -> str:
    role = phases.ROLES[source["role"]]
    return role.label + ", not trained on" * (role.read_as != "protected" and not source["epochs"])


def place(source: dict[str, Any]) -> str:
    return _PLACES[source["place"]].format(source["source"].get(source["place"]))


def funnels(provenance: Provenance) -> list[dict[str, Any]]:
    """For each source that is filtered: read = kept + the sum of `lost`, from download on."""
    rows = []
    for source in provenance["sources"]:
        if source["role"] not in _FILTERS:
            continue
        filtered = figures(provenance, _FILTERS[source["role"]])["sources"].get(source["name"])
        if filtered is None:  # A stage was left behind, of which the provenance warns.
            continue
        fetched = figures(provenance, source["stage"]) if source["stage"] else {}
        lost: dict[str, int] = {}
        for reasons in (
            fetched.get("bad_by_reason"),
            fetched.get("skipped_by_reason"),
            filtered["reasons"],
        ):
            for reason, count in (reasons or {}).items():
                if count:
                    lost[reason] = lost.get(reason, 0) + count
        counts = {key: filtered[key] for key in ("kept", "train", "val")}
        rows.append(
            {**source, **counts, "read": fetched.get("read", filtered["read"]), "lost": lost}
        )
    return rows


def safeguards(provenance: Provenance) -> Iterator[tuple[str, str, str]]:
    """Each use of data, with what was protected and masked: by its stage's record, not params."""
    stages, sources = provenance["stages"], provenance["sources"]
    for role in dict.fromkeys(phases.ROLES[each["role"]] for each in sources if each["epochs"]):
        record = stages[role.filtered_by or phases.PRETRAIN.prepared_by]
        asked, read = record["settings"].get("filter", {}), record["inputs"].get(_BENCHMARKS)
        names = list(asked.get("protected", []))
        if read and read == stages["export"]["inputs"].get(_BENCHMARKS):
            names += [each["name"] for each in sources if each["role"] == "benchmarks"]
        # Only the filter is sure to have counted them, and all stages index the same entries.
        counts = record["figures"].get("protected") or figures(provenance, "filter")["protected"]
        if "mask" in asked and "unprotected" in counts:
            missed = f"{counts['unprotected']:,} of {counts['entries']:,} entries"
            but = f", except {missed} that say too little to be found" * bool(counts["unprotected"])
        else:  # Made by release 0.1.
            but = ", except passages of under 13 words"
        masked = ", ".join(_MASKS.get(kind, kind) for kind in asked.get("mask", []))
        yield role.label, ", ".join(names) + but if names else "nothing", masked or "nothing"


def safeguard_notes(provenance: Provenance) -> str:
    """Where the table of `safeguards` does not reach."""
    notes = []
    if provenance["start"]["model"] or provenance["start"]["branch"]:
        notes.append("None of this applies to what the starting weights had learnt.")
    if provenance["stale"]:
        notes.append("Some stages are out of date, so the model may have seen other data.")
    return " ".join(notes)


def mix(provenance: Provenance) -> list[dict[str, Any]]:
    """Each pretraining source's tokens, and about how many of them training drew."""
    sources = figures(provenance, "tokenize")["sources"]
    rows = []
    for name, epochs in figures(provenance, "pretrain").get("epochs", {}).items():
        tokens = sources.get(name, {}).get("train_tokens", 0)
        # Epochs count whole sequences, and a source's last tokens fill none.
        length = provenance["stages"]["pretrain"]["settings"]["model"]["length"]
        seen = epochs * (max(tokens - 1, 0) // length * length)
        rows.append({"name": name, "tokens": tokens, "epochs": epochs, "seen": seen})
    total = sum(row["seen"] for row in rows)
    return [{**row, "share": row["seen"] / (total or 1)} for row in rows]


def task_scores(tasks: dict[str, Any]) -> dict[tuple[str, str], tuple[float, float | None]]:
    """The value and standard error for each task and metric."""
    return {
        (task, metric): (value, metrics.get(f"{metric}_stderr"))
        for task, metrics in tasks.items()
        for metric, value in metrics.items()
        if isinstance(value, int | float) and not metric.endswith("_stderr")
    }


def partial(provenance: Provenance) -> bool:
    """Whether the tasks were scored on only some of their examples."""
    settings = provenance["stages"]["eval"]["settings"]
    return bool(settings["trial"] or settings["eval"]["limit"])


def score_notes(provenance: Provenance) -> str:
    settings = provenance["stages"]["eval"]["settings"]["eval"]
    notes = [
        f"The export is {provenance['phase']}.",
        "Bits per byte and the losses are on held-out data, and lower is better.",
    ]
    if settings["tasks"] and partial(provenance):
        notes.append("Only the first examples of each task were scored: compare with care.")
    if settings["tasks"] and settings["shots"] is not None:
        notes.append(f"Tasks that take solved examples had {settings['shots']} in a prompt.")
    elif settings["tasks"]:
        notes.append("Each task had lm-eval's default number of solved examples in a prompt.")
    if provenance["target"]:
        notes.append(f"It drafted for {provenance['target']}.")
    return " ".join(notes)


def caveats(provenance: Provenance) -> list[str]:
    """What keeps the exported model's scores from being compared with published ones."""
    own = provenance["scores"].get(provenance["phase"], {})
    if not own.get("tasks"):
        return []
    if "caveats" not in own:
        return ["The tasks were not checked for overlap with training, cut texts or stand-in data."]
    notes = [
        f"{task}: {'; '.join(text.format(**why) for k, text in _CAVEATS.items() if why.get(k))}."
        for task, why in own["caveats"].items()
    ]
    if own.get("clean_tasks"):
        notes.append("A clean score leaves out the examples that the training data quotes.")
    if own.get("earlier_training"):
        notes.append("Overlap with what the starting weights had learnt is not known.")
    return notes


def scores(provenance: Provenance) -> tuple[list[str], dict[str, list[str]]]:
    """The models, and a row for each measure that one of them has."""
    models = provenance["scores"]
    cells: dict[str, dict[str, str]] = {title: {} for title in _MEASURES.values()}
    for model, own in models.items():
        for key, title in _MEASURES.items():
            if own.get(key) is not None:
                cells[title][model] = f"{own[key]:.3f}"
        clean = task_scores(own.get("clean_tasks", {}))
        for name, score in task_scores(own.get("tasks", {})).items():
            cells.setdefault(", ".join(name), {})[model] = _score(*score)
            if name in clean:
                cells.setdefault(", ".join([*name, "clean"]), {})[model] = _score(*clean[name])
    shown_models = [model for model in models if any(model in row for row in cells.values())]
    rows = {title: [row.get(m, "–") for m in shown_models] for title, row in cells.items() if row}
    return shown_models, rows


def _score(value: float, error: float | None) -> str:
    spread = f" ± {error:.3f}" if isinstance(error, int | float) else ""
    return (f"{value:,}" if isinstance(value, int) else f"{value:,.3f}") + spread
