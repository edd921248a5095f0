"""Hands a stage, a rank, a command or the uploader to the fork server, and exits with its status.

Python imports this file as it starts, when its folder is on PYTHONPATH. See `tests.warm.server`.
"""

import marshal
import os
import socket
import sys

PROGRAMS = (
    "stages/",
    "-c from reprolm.runtime.rank ",
    "-m reprolm.cli.main",
    "-m reprolm.tracking.mlflow_uploader",
)


def hand_over(address, words):
    # A rank has two more than the standard streams. The listing's own is closed by now.
    listed = os.listdir("/proc/self/fd")  # noqa: PTH208
    numbers = [int(name) for name in listed if os.access(f"/proc/self/fd/{name}", os.F_OK)]
    with socket.socket(socket.AF_UNIX) as server:
        if server.connect_ex(address):
            return  # An uploader can start after the tests, and the server, have ended.
        socket.send_fds(server, [b"."], numbers)
        server.sendall(marshal.dumps((os.getpid(), numbers, dict(os.environ), sys.path, words)))
        (status,) = server.recv(1) or [1]
    os._exit(status)


words = [word for word in sys.orig_argv[1:] if word != "-P"]
if " ".join(words).startswith(PROGRAMS):
    hand_over(os.environ["TEST_FORK_SERVER"], words)
