"""`reprolm ui`"""

import argparse
import os
import socket
import sys
from typing import Any

from reprolm.core import paths
from reprolm.core.errors import UserError, warn
from reprolm.core.journal import without_secrets
from reprolm.tracking.comparison_view import KIND, PIPELINE, saved_view
from reprolm.tracking.mlflow_runs import KEY, connect, store_uri
from reprolm.tracking.mlflow_uploader import deliver_leftovers
from reprolm.workspace.pulled_runs import restore_pulled

_LOOPBACK, _VIEW = "127.0.0.1", "reprolm"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=5000)


def run(arguments: argparse.Namespace) -> None:
    if not deliver_leftovers():
        warn("some earlier runs have still not reached MLflow. They are kept.")
    uri = store_uri()
    if uri.startswith("http"):
        print(f"The runs are on the server in MLFLOW_TRACKING_URI: {without_secrets(uri)}")
        print(f"To compare them: {without_secrets(uri).rstrip('/')}{_page()}")
        return
    try:
        socket.create_server((_LOOPBACK, arguments.port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot use port {arguments.port} ({error}). Try --port.") from None
    page = _page()
    print(f"MLflow is starting at http://{_LOOPBACK}:{arguments.port}{page}", flush=True)
    print("The button at the top left switches to the table. Ctrl-C stops it.", flush=True)
    command = ["-m", "mlflow", "server", "--host", _LOOPBACK, "--port", str(arguments.port)]
    command += ["--workers", "1", "--artifacts-destination", str(paths.state() / "artifacts")]
    # The URI may hold a password, so it stays off the command line.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, [sys.executable, *command], {**os.environ, **settings})


def _page() -> str:
    try:
        return _prepared_page()
    except UserError:
        raise
    except Exception as error:  # Each kind of database has its own.
        raise UserError(f"cannot open MLflow's store: {without_secrets(error)}") from None


def _prepared_page() -> str:
    """Complete the store, and return the path of the page that compares its pipeline runs."""
    client, experiment = connect()
    keys = {run.data.tags.get(KEY, "") for run in _every_run(client, experiment)}
    if restored := restore_pulled(keys):
        print(f"Restored {restored} pipeline run{'s' * (restored > 1)} from what was pulled.")
    runs = [run for run in _every_run(client, experiment) if run.info.lifecycle_stage == "active"]
    runs = [run for run in runs if run.data.tags.get(KEY, "").endswith("/parent")]
    for run in (run for run in runs if KIND not in run.data.tags):  # Release 0.1 set none.
        client.set_tag(run.info.run_id, KIND, PIPELINE)
    client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{_VIEW}", saved_view(runs))
    query = f"viewStateShareKey={_VIEW}&compareRunsMode=CHART&workflowType=machine_learning"
    return f"/#/experiments/{experiment}/runs?{query}"


def _every_run(client: Any, experiment: str) -> list[Any]:
    """Deleted ones too, so that they are not restored."""
    from mlflow.entities import ViewType

    return client.search_runs([experiment], run_view_type=ViewType.ALL, max_results=50_000)
