import argparse
import socket
import sys

import psutil
import pytest
import requests

from reprolm.cli import ui
from reprolm.core.errors import UserError
from tests.driver import ROOT
from tests.tracking.stores import announce, ended_run, free_port, serving


@pytest.mark.slow
def test_the_page_is_on_loopback_and_has_runs_that_were_still_waiting(tmp_path, monkeypatch):
    root, port = tmp_path / "a b%20c?d#e", free_port()
    root.mkdir()
    (root / "dvc.yaml").touch()
    (root / "pipeline").symlink_to(ROOT / "pipeline")
    monkeypatch.chdir(root)
    announce(ended_run(experiment="brave-lynx")).write("end", status="FINISHED")
    command = [sys.executable, "-m", "reprolm.cli.main", "ui", "--port", str(port)]
    site, log = f"http://127.0.0.1:{port}", tmp_path / "log"
    options = {"env": {"PYTHONPATH": str(ROOT / "pipeline")}}
    with log.open("w") as output, serving(command, port, stdout=output, **options) as family:
        sockets = [each for process in family for each in process.net_connections("inet")]
        listening = {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
        assert listening == {("127.0.0.1", port)}
        assert "<title>MLflow</title>" in requests.get(site).text
        experiment = log.read_text().split(f"{site}/#/experiments/")[1].split("/")[0]
        search = f"{site}/ajax-api/2.0/mlflow/runs/search"
        found = requests.post(search, json={"experiment_ids": [experiment]}).json()["runs"]
    assert {run["info"]["run_name"] for run in found} == {"brave-lynx", "pretrain"}
    assert {path.name for path in root.iterdir()} == {".reprolm", "dvc.yaml", "pipeline"}
    assert {path.name for path in tmp_path.iterdir()} == {root.name, "log"}


def test_a_port_in_use_is_refused_in_words(cwd):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="--port"):
        ui.run(argparse.Namespace(port=taken.getsockname()[1]))


def test_a_server_is_named_without_its_password(cwd, monkeypatch, capsys):
    with socket.socket() as closed:  # Bound and not listening, so it is ours and refuses.
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"https://me:hunter22@{address}")
        with pytest.raises(UserError, match="cannot open MLflow's store") as error:
            ui.run(argparse.Namespace(port=5000))
    assert capsys.readouterr().out.endswith(f" https://{address}\n")
    assert "hunter22" not in str(error.value)
