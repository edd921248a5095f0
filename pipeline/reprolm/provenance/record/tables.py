"""The provenance as rows of text, for the card and the report alike."""

from typing import Any

from reprolm.core import phases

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
    "path": "local files",
}
_FILTERS = {name: role.filtered_by for name, role in phases.ROLES.items() if role.filtered_by}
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
    found = {phase: figures(provenance, phase) for phase in phases.PHASES}
    return {phase: own for phase, own in found.items() if own["steps"]}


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
    return phases.ROLES[source["role"]].label + ", not trained on" * (not source["epochs"])


def place(source: dict[str, Any]) -> str:
    given = source["source"]
    if urls := given.get("url"):
        return urls[0] + f" and {len(urls) - 1} more" * (len(urls) > 1)
    return next(text.format(given[key]) for key, text in _PLACES.items() if key in given)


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


def mix(provenance: Provenance) -> list[dict[str, Any]]:
    """Each pretraining source's tokens, and about how many of them training drew."""
    sources = figures(provenance, "tokenize")["sources"]
    rows = []
    for name, epochs in figures(provenance, "pretrain").get("epochs", {}).items():
        tokens = sources.get(name, {}).get("train_tokens", 0)
        # Epochs count whole sequences, and a source's last tokens fill none.
        length = provenance["stages"]["pretrain"]["settings"]["model.length"]
        seen = epochs * (max(tokens - 1, 0) // length * length)
        rows.append({"name": name, "tokens": tokens, "epochs": epochs, "seen": seen})
    total = sum(row["seen"] for row in rows)
    return [{**row, "share": row["seen"] / (total or 1)} for row in rows]


def task_scores(scores: dict[str, Any]) -> dict[tuple[str, str], tuple[float, float | None]]:
    """One model's value and standard error for each task and metric."""
    return {
        (task, metric): (value, metrics.get(f"{metric}_stderr"))
        for task, metrics in scores.get("tasks", {}).items()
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
    if settings["task_data"]:
        notes.append(f"Local files were the data of {', '.join(settings['task_data'])}.")
    if settings["target"]:
        notes.append(f"It drafted for {settings['target']}.")
    return " ".join(notes)


def scores(provenance: Provenance) -> tuple[list[str], dict[str, list[str]]]:
    """The models, and a row for each measure that one of them has."""
    models = {
        name: own for name, own in figures(provenance, "eval").items() if isinstance(own, dict)
    }
    cells: dict[str, dict[str, str]] = {title: {} for title in _MEASURES.values()}
    for model, own in models.items():
        for key, title in _MEASURES.items():
            if own.get(key) is not None:
                cells[title][model] = f"{own[key]:.3f}"
        for (task, metric), (value, error) in task_scores(own).items():
            spread = f" ± {error:.3f}" if isinstance(error, int | float) else ""
            shown = f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"
            cells.setdefault(f"{task}, {metric}", {})[model] = shown + spread
    shown_models = [model for model in models if any(model in row for row in cells.values())]
    rows = {title: [row.get(m, "–") for m in shown_models] for title, row in cells.items() if row}
    return shown_models, rows
