"""Scores as plain-text tables."""

from typing import Any

from reprolm.data.rows.bits_per_byte import unlearnt
from reprolm.evaluate import caveats

_HELD_OUT = {"val_bpb": "bits per byte", "val_loss": "text loss", "chat_loss": "chat loss"}
_KINDS = {"tasks": "{}", "clean_tasks": "{}, clean"}


def scores(figures: dict[str, Any]) -> str:
    """`metrics/eval.json`, with a column for each model."""
    models = figures.values()
    rows = [
        [title, *(_cell(model, key, 3) for model in models)] for key, title in _HELD_OUT.items()
    ]
    tasks = [model.get("tasks", {}) for model in models]
    metrics = ((task, key) for each in tasks for task, row in each.items() for key in row)
    for task, key in dict.fromkeys(metrics):
        for kind, title in () if key.endswith("_stderr") else _KINDS.items():
            cells = (_cell(model.get(kind, {}).get(task, {}), key, 4) for model in models)
            rows.append([title.format(f"{task} {key}"), *cells])
    rows.append(["weights", *(model.get("weights_sha256", "-")[:12] for model in models)])
    return aligned([["", *figures], *(row for row in rows if set(row[1:]) != {"-"})])


def notes(figures: dict[str, Any]) -> list[str]:
    """The caveats of the table, each once for all the models that it holds for."""
    scored = {name: model for name, model in figures.items() if model.get("tasks")}
    holds: dict[tuple[str, str], list[str]] = {}
    for name, model in scored.items():
        for task, own in model.get("caveats", {}).items():
            holds.setdefault((task, caveats.in_words(own)), []).append(name)
    lines = [
        f"{task}{'' if len(names) == len(scored) else ', for ' + ', '.join(names)}: {text}"
        for (task, text), names in holds.items()
    ]
    if any("caveats" not in model for model in scored.values()):
        lines.append("These scores were not checked for overlap with the training data.")
    earlier = {model.get("earlier_training") for model in scored.values()}
    lines += unlearnt(figures)
    return lines + [caveats.EARLIER_TRAINING.format(key) for key in earlier if key]


def speculation(figures: dict[str, Any]) -> str:
    """The target's figures alone and with a draft, side by side."""
    rows = [["", "target alone", "speculative"]]
    for key, title, digits in (
        ("tokens", "tokens", 0),
        ("tokens_per_second", "tokens a second", 2),
        ("speedup", "speed-up", 2),
        ("draft_tokens", "proposals a pass", 0),
        ("acceptance", "acceptance", 3),
        ("identical", "share of equal answers", 3),
        ("pass@1", "pass@1", 4),
    ):
        if f"speculative_{key}" in figures:
            cells = (_cell(figures, f"{way}_{key}", digits) for way in ("target", "speculative"))
            rows.append([title, *cells])
    return aligned(rows)


def _cell(figures: dict[str, Any], key: str, digits: int) -> str:
    numbers = (figures[name] for name in (key, f"{key}_stderr") if name in figures)
    return " +- ".join(f"{n:.{digits}f}" if abs(n) < 1e6 else f"{n:.2e}" for n in numbers) or "-"


def aligned(rows: list[list[str]]) -> str:
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        title.ljust(first)
        + "".join(c.rjust(w + 3) for c, w in zip(cells, rest, strict=True)).rstrip()
        for title, *cells in rows
    )
