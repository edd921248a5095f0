"""A stage with a real journal and uploader: `python -m tests.tracking.scripted_stage KEY`

Each line of standard input is a step to log, `wait`, or the status to end with.
"""

import sys
import uuid

from reprolm.core.journal import Journal

MACHINE = {"hardware": {"cores": 1}, "versions": {"python": "3.11"}}

if __name__ == "__main__":
    stage, params = Journal.open(uuid.uuid4().hex), {"lr": 0.001}
    facts = {"inputs": {}, "commit": "", "code_changed": False, "machine": MACHINE}
    stage.write("start", key=sys.argv[1], stage="sft", params=params, all_params=params, **facts)
    for word in map(str.strip, sys.stdin):
        if word.isdigit():
            stage.log(int(word), {"loss": 1 / int(word)})
        elif word == "wait":
            stage.await_delivery()
        else:
            stage.write("end", status=word)
        print(word, flush=True)
