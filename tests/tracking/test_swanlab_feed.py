import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.driver import wait_for
from tests.runtime.trials import enter, namespace
from tests.tracking.stores import ScriptedStage, curve, helpers, runs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("store")]

# SwanLab's own reader, in a process of its own so that its import leaves this one as it was.
READ = """
import json, sys
from google.protobuf.json_format import MessageToDict
from swanlab.proto.swanlab.record.v1.record_pb2 import Record
from swanlab.sdk.internal.core_python.store import DataStoreReader
reader = DataStoreReader()
reader.open(sys.argv[1])
print(json.dumps([MessageToDict(Record.FromString(record)) for record in reader]))
"""


@pytest.fixture
def isolated():
    with namespace("alone") as holder:
        yield enter(holder)


def test_a_killed_and_resumed_stage_is_one_offline_run(cwd, isolated):
    if not find_spec("swanlab"):
        pytest.skip("SwanLab is not installed")
    for words in ([1, 2, 3], [3, 4, "FINISHED"]):
        with ScriptedStage("key", *isolated, REPROLM_SWANLAB="offline") as stage:
            stage.do(*words)
        wait_for(lambda: not helpers())
    records = []
    for path in sorted(cwd.glob(".reprolm/swanlab/*/*.swanlab")):
        records += json.loads(
            subprocess.check_output([*isolated, sys.executable, "-c", READ, path])
        )
    starts, points, ends = (
        [r[k] for r in records if k in r] for k in ("start", "scalar", "finish")
    )
    assert [(start["id"], start["name"]) for start in starts] == [("key", "sft")] * 2
    expected = [(step, 1 / step) for step in (1, 2, 3, 4)]
    assert [(int(point["step"]), point["value"]["number"]) for point in points] == expected
    assert [end["state"] for end in ends] == ["RUN_STATE_ABORTED", "RUN_STATE_FINISHED"]
    assert "0.001" in next(cwd.glob(".reprolm/swanlab/*/files/config.yaml")).read_text()
    assert curve(runs("sft")[0]) == expected


def test_a_swanlab_that_fails_or_is_missing_costs_mlflow_nothing(cwd, isolated):
    with ScriptedStage("key", *isolated, REPROLM_SWANLAB="online", HOME=str(cwd)) as stage:
        stage.do(1, 2, "FINISHED")
    wait_for(lambda: not helpers())
    [run] = runs("sft")
    assert (run.info.status, curve(run)) == ("FINISHED", [(1, 1), (2, 1 / 2)])
    assert "SwanLab: " in next(cwd.glob(".reprolm/journals/*/uploader.log")).read_text()
