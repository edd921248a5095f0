"""What keeps a score from being the task's own figure on unseen examples."""

from typing import Any, TypedDict

Scores = dict[str, dict[str, float]]
"""By task, then by metric."""
EARLIER_TRAINING = "The training before {} is unknown, so the overlap may be larger."


class Result(TypedDict):
    """One model on one entry of `eval.tasks`."""

    scores: Scores
    inner: Scores
    """Those of the tasks inside groups."""
    clean: Scores
    """`scores` on the examples that do not overlap the training data."""
    members: dict[str, list[str]]
    """The tasks whose examples make up each of `scores`."""
    cut: dict[str, int]
    """How many examples of each of those did not fit the model's context."""
    examples: dict[str, list[dict[str, Any]]]
    """If asked for: each example of those tasks, with the model's `output` and its `scores`."""


def of_task(members: list[dict[str, Any]], cut: int) -> dict[str, Any]:
    """Sum the details of a task, or of a group's tasks. The result is empty if all is well."""
    scored = sum(member["scored"] for member in members)
    found = {
        "overlapping": sum(member.get("overlapping", 0) for member in members),
        "cut": cut,
        "left_out": sum(member["examples"] for member in members) - scored,
        "stand_in": any(member.get("stand_in") for member in members),
    }
    found = {key: value for key, value in found.items() if value}
    return {"scored": scored, **found} if found else {}


def in_words(caveats: dict[str, Any]) -> str:
    sentences = {
        "overlapping": "{overlapping:,} of {scored:,} examples overlap the training data.",
        "cut": "{cut:,} of {scored:,} examples were cut to the model's context.",
        "left_out": "Only the first examples were scored, and {left_out:,} were not: see "
        "eval.limit and trial.",
        "stand_in": "Local files stood in for its data or its definition.",
    }
    return " ".join(text.format(**caveats) for key, text in sentences.items() if key in caveats)
