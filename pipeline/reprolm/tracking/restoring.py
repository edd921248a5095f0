"""MLflow runs for work that was done elsewhere, made from its stages' records and curves."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from reprolm.core.journal import Event
from reprolm.core.params import flatten
from reprolm.tracking.mlflow_runs import Recorder

Record = dict[str, Any]


def restore(
    records: Mapping[str, Record],
    curves: Mapping[str, Iterable[str]],
    params: Mapping[str, Any],
    experiment: str | None = None,
) -> None:
    """Record one pipeline run. `curves` has, for a stage, the text of each of its CSV files."""
    recorder = Recorder({})
    for stage, record in sorted(records.items(), key=lambda each: _times(each[1])):
        for events in _events(stage, record, curves.get(stage, ()), params, experiment):
            recorder.record(
                [{"run": record["run"], "time": _times(record)[1], **e} for e in events]
            )


def _times(record: Record) -> tuple[float, float]:
    first, last = record["attempts"][0], record["attempts"][-1]
    began, resumed = (datetime.fromisoformat(a["started"]).timestamp() for a in (first, last))
    return began, resumed + last["seconds"]


def _events(
    stage: str, record: Record, curves: Iterable[str], params: Mapping[str, Any], name: str | None
) -> Iterator[list[Event]]:
    """As its journal had them."""
    last, settings = record["attempts"][-1], dict(flatten(record["settings"]))
    start = {
        "time": _times(record)[0],
        "key": record["run"],
        "stage": stage,
        "params": settings,
        "all_params": dict(flatten(params)),
        "inputs": record["inputs"],
        "commit": last["commit"] or "",
        "code_changed": last["code_changed"],
        "machine": last,
    }
    yield [{"kind": "pipeline", "experiment": name}]
    yield [{"kind": "start", **start}]
    yield [{"kind": "tags", "values": {"reprolm.restored": True}}]
    for text in curves:
        rows = csv.DictReader(text.splitlines())
        points = [
            (int(row.pop("step")), {k: float(v) for k, v in row.items() if v}) for row in rows
        ]
        if points:
            yield [{"kind": "metrics", "step": step, "values": values} for step, values in points]
    numbers = {k: v for k, v in flatten(record["figures"]) if isinstance(v, int | float)}
    yield [{"kind": "results", "values": numbers}]
    yield [{"kind": "end", "status": "FINISHED"}]
