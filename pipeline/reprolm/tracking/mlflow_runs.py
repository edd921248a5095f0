"""Journal events as MLflow runs: a parent for each pipeline run, and its stages beneath it."""

import json
import logging
import os
import re
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from reprolm.core import files, locks, paths
from reprolm.core.errors import UserError
from reprolm.core.journal import Event
from reprolm.tracking import comparison_view
from reprolm.tracking.comparison_view import KIND, PIPELINE
from reprolm.tracking.shared_params import shared

PARENT, KEY = "mlflow.parentRunId", "reprolm.key"
# On a run, the journal that last wrote to it. On a parent, the stage that it last started.
_WRITER, _AT = "reprolm.journal", "reprolm.at"
_LONGEST_NAME, _LONGEST_VALUE = 250, 6000
_REFUSALS = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST")


def store_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite(paths.state() / "mlflow.db")


def _sqlite(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def connect() -> tuple[Any, str]:
    """Return a client and the experiment's id. Creates the store and experiment if needed."""
    # The client's own retries last for minutes. The uploader tries again instead.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    # When a run ends, the client would print its URL, password included.
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    from mlflow import MlflowClient

    # Its log may quote the URI's password. Its exceptions say the same, and those are cleaned.
    logging.getLogger("mlflow").setLevel(logging.CRITICAL)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "reprolm"
    embedded, served = paths.state() / "mlflow.db", store_uri().startswith("http")
    # Two experiments that start together must not both create the tables.
    with locks.lock_at(embedded.with_suffix(".lock")):
        if store_uri() == _sqlite(embedded) and not embedded.exists():
            # That takes seconds, and MLflow can never open tables that a kill left half made.
            with files.atomic(embedded) as partial:
                MlflowClient(_sqlite(partial))
        client = MlflowClient(store_uri())
        if not (found := client.get_experiment_by_name(name)):
            artifacts = None if served else (paths.state() / "artifacts").as_uri()
            return client, client.create_experiment(name, artifacts)
    if found.lifecycle_stage != "active":
        raise UserError(
            f"MLflow's experiment {name} is deleted. Restore it, or set MLFLOW_EXPERIMENT_NAME."
        )
    return client, found.experiment_id


def is_refusal(error: Exception) -> bool:
    """Whether the fault lies with the event, such as a point for a run that a user has deleted."""
    code = getattr(error, "error_code", None)
    return code in _REFUSALS or isinstance(error, LookupError | TypeError | ValueError)


class Recorder:
    """Writes journal events to MLflow. Recording an event twice does no harm.

    All its state is in `runs`, which the caller can save as JSON to resume from.
    """

    def __init__(self, runs: dict[str, dict[str, Any]]) -> None:
        self.runs = runs

    @cached_property
    def _store(self) -> tuple[Any, str]:
        return connect()

    @property
    def _client(self) -> Any:
        return self._store[0]

    def check(self) -> None:
        """Connect afresh, and raise unless the store takes a write."""
        self.__dict__.pop("_store", None)
        self._client.set_experiment_tag(self._store[1], "reprolm.checked", time.ctime())

    def record(self, events: list[Event]) -> None:
        """Record one event, or several `metrics` events of one run."""
        event = events[0]
        match event["kind"]:
            case "pipeline":
                first = {"experiment": event["experiment"], "key": event["run"]}
                self.runs.setdefault("parent", first)
            case "start":
                self._start(event)
            case "metrics":
                self._curves(events)
            case "results":
                self._results(event)
            case "tags":
                self._log(self.runs[event["run"]], tags=event["values"])
            case "end":
                self._end(self.runs[event["run"]], event["status"], event)
            case "over":
                for run in self.runs.values():
                    if run.get("open"):
                        self._end(run, "KILLED", event)

    def _start(self, event: Event) -> None:
        parent = self.runs["parent"]
        tags = {
            "mlflow.source.git.commit": event["commit"],
            "git.code_changed": event["code_changed"],
            "dvc.experiment": parent["experiment"] or "",
            **_machine(event),
        }
        tags[_WRITER], key = parent["key"], event["key"] or event["run"]
        at = f"{event['stage']} {files.digest([event['key'] or event['inputs'], _deciding(event)])}"
        if "id" in parent and self._client.get_run(parent["id"]).info.lifecycle_stage == "active":
            self._client.update_run(parent["id"], "RUNNING")
        else:
            self._open_parent(parent, at, event)
        self._log(parent, tags=tags | {_AT: at})
        run, known = self._open(self._find(KEY, key), key, event["stage"], event)
        self.runs[event["run"]] = run = {**run, "stage": event["stage"], "open": True}
        hashes = {f"input.{path}": checksum for path, checksum in event["inputs"].items()}
        tags |= {PARENT: parent["id"], "dvc.stage": event["stage"], **hashes}
        self._log(run, tags=tags)
        self._log_params(run, event["params"], known)

    def _open_parent(self, parent: dict[str, Any], at: str, event: Event) -> None:
        """Go on with the pipeline run that stopped in this very stage, or else begin one."""
        key, stopped = parent["key"] + "/parent", self._find(_AT, at)
        # One that is running is another experiment's, unless it is this very training's.
        ended = ("KILLED", "FAILED", *["RUNNING"] * bool(event["key"]))
        resumed = stopped if stopped and stopped.info.status in ended else None
        found, settings = self._find(KEY, key) or resumed, _params(event["all_params"])
        earlier = [] if found else self._search(KIND, PIPELINE)
        name = comparison_view.run_name(
            settings, [run.data.params for run in earlier], parent["experiment"]
        )
        opened, known = self._open(found, key, name, event)
        self._log(
            opened, tags={KIND: PIPELINE} | ({} if found else comparison_view.colour(len(earlier)))
        )
        self._log_params(opened, event["all_params"], known)
        parent["id"] = opened["id"]

    def _search(self, tag: str, value: str) -> list[Any]:
        """The runs with this tag, newest first."""
        return self._client.search_runs([self._store[1]], f"tags.`{tag}` = '{value}'")

    def _find(self, tag: str, value: str) -> Any:
        return next(iter(self._search(tag, value)), None)

    def _open(
        self, run: Any, key: str, name: str, event: Event
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Reopen `run`, or create one with this key. Return its state, and the params it has."""
        if run:
            self._client.update_run(run.info.run_id, "RUNNING")
        else:
            run = self._client.create_run(self._store[1], _ms(event), {KEY: key}, name)
        steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        return {"id": run.info.run_id, "steps": steps}, run.data.params

    def _curves(self, events: list[Event]) -> None:
        """Log metrics, except for steps that a resumed run repeats and MLflow already has."""
        run = self.runs[events[0]["run"]]
        points = [
            (_name(key), value, _ms(event), event["step"])
            for event in events
            for key, value in event["values"].items()
            if event["step"] > run["steps"].get(_name(key), -1)
        ]
        # On the parent too, where the curves of pipeline runs are overlaid.
        named = ((f"{run['stage']}.{key}", value, ms, step) for key, value, ms, step in points)
        self._log(self.runs["parent"], [p for p in named if comparison_view.is_curve(p[0])])
        self._log(run, points)
        run["steps"] |= {key: step for key, _, _, step in points}

    def _results(self, event: Event) -> None:
        run = self.runs[event["run"]]
        values = {_name(key): float(value) for key, value in event["values"].items()}
        now, stage = _ms(event), run["stage"]
        self._log(run, [(k, v, now, 0) for k, v in values.items() if k not in run["steps"]])
        named = {f"{stage}.{k}": v for k, v in values.items()}
        drawn = {f"{stage}.{k}" for k in run["steps"] if comparison_view.is_curve(f"{stage}.{k}")}
        shown = (key for key in named if comparison_view.is_headline(key) and key not in drawn)
        self._log(self.runs["parent"], [(key, named[key], now, 0) for key in shown])

    def _end(self, run: dict[str, Any], status: str, event: Event) -> None:
        parent = self.runs["parent"]
        # With `dvc repro --keep-going`, a later success does not undo a failure.
        if parent.get("status", "FINISHED") == "FINISHED":
            parent["status"] = status
        for each, outcome in ((run, status), (parent, parent["status"])):
            found = self._client.get_run(each["id"])
            # A later pipeline run may have resumed the stage already, and then the status is its.
            ours = found.data.tags.get(_WRITER, parent["key"]) == parent["key"]
            if ours and found.info.lifecycle_stage == "active":
                self._client.set_terminated(each["id"], outcome, _ms(event))
        run["open"] = False

    def _log_params(
        self, run: dict[str, Any], params: dict[str, Any], known: dict[str, str]
    ) -> None:
        from mlflow.entities import Param

        values = _params(params)
        new = [Param(key, value) for key, value in values.items() if key not in known]
        self._client.log_batch(run["id"], params=new)
        # MLflow never changes a param, but a run may resume under another layout.
        changed = (key for key in known if values.get(key, known[key]) != known[key])
        self._log(run, tags={f"resumed_with.{key}": values[key] for key in changed})

    def _log(
        self,
        run: dict[str, Any],
        points: Iterable[tuple[str, float, int, int]] = (),
        tags: dict[str, Any] | None = None,
    ) -> None:
        from mlflow.entities import Metric, RunTag

        self._client.log_batch(
            run["id"],
            metrics=[Metric(_name(key), float(value), *rest) for key, value, *rest in points],
            tags=[RunTag(_name(key), _text(value)) for key, value in (tags or {}).items()],
        )


def _deciding(event: Event) -> dict[str, Any]:
    """The settings but those of the machine, which may change under a stopped run."""
    machine = ("parallel.", "hardware.", "executor.")
    return {
        k: v
        for k, v in event["all_params"].items()
        if not k.startswith(machine) and not k.endswith(".micro_batch")
    }


def _params(params: dict[str, Any]) -> dict[str, str]:
    return {_name(key): _text(value) for key, value in shared(params).items()}


def _ms(event: Event) -> int:
    return int(event["time"] * 1000)


def _name(key: str) -> str:
    """Make a key valid for MLflow, which takes only short, normalised relative paths."""
    parts = re.sub(r"[^\w./ :-]", "_", key).split("/")
    return _within(_LONGEST_NAME, "/".join(re.sub(r"^\.\.?|^$", "_", part) for part in parts))


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _within(_LONGEST_VALUE, text.encode(errors="replace").decode())


def _within(limit: int, text: str) -> str:
    """Truncate to `limit`, ending in a checksum so that different texts stay different."""
    return text if len(text) <= limit else f"{text[: limit - 15]}...{files.digest(text)[:12]}"


def _machine(event: Event) -> dict[str, Any]:
    """Return the hardware and version tags of the stage's machine, which may not be this one."""
    return {
        f"{prefix}.{key}": value
        for prefix, group in (("hardware", "hardware"), ("version", "versions"))
        for key, value in event["machine"][group].items()
    }
