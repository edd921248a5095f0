"""`reprolm ui`"""

import argparse
import os
import socket
import sys

from reprolm.core import paths
from reprolm.core.errors import UserError, warn
from reprolm.core.journal import without_secrets
from reprolm.tracking.mlflow_runs import connect, store_uri
from reprolm.tracking.mlflow_uploader import deliver_leftovers

_LOOPBACK = "127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=5000)


def run(arguments: argparse.Namespace) -> None:
    if not deliver_leftovers():
        warn("some earlier runs have still not reached MLflow. They are kept.")
    uri = store_uri()
    if uri.startswith("http"):
        print(f"The runs are on the server in MLFLOW_TRACKING_URI: {without_secrets(uri)}")
        return
    try:
        socket.create_server((_LOOPBACK, arguments.port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot use port {arguments.port} ({error}). Try --port.") from None
    try:
        experiment = connect()[1]
    except Exception as error:  # Each kind of database has its own.
        raise UserError(f"cannot open MLflow's store: {without_secrets(error)}") from None
    page = f"http://{_LOOPBACK}:{arguments.port}/#/experiments/{experiment}/runs"
    print(f"MLflow is starting at {page} (Ctrl-C stops it)", flush=True)
    command = ["-m", "mlflow", "server", "--host", _LOOPBACK, "--port", str(arguments.port)]
    command += ["--workers", "1", "--artifacts-destination", str(paths.state() / "artifacts")]
    # The URI may hold a password, so it stays off the command line.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, [sys.executable, *command], {**os.environ, **settings})
