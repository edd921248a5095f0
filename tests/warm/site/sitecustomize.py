"""Hands a stage, a command or the uploader to the fork server, and exits with its status.

Python imports this file as it starts, when its folder is on PYTHONPATH. See `tests.warm.server`.
"""

import marshal
import os
import socket
import sys

MODULES = ("reprolm.cli.main", "reprolm.tracking.mlflow_uploader")


def hand_over(address, words):
    with socket.socket(socket.AF_UNIX) as server:
        if server.connect_ex(address):
            return  # An uploader can start after the tests, and the server, have ended.
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(marshal.dumps((os.getpid(), dict(os.environ), sys.path, words)))
        (status,) = server.recv(1) or [1]
    os._exit(status)


words = [word for word in sys.orig_argv[1:] if word != "-P"]
if words and (words[0].startswith("stages/") or (words[0] == "-m" and words[1] in MODULES)):
    hand_over(os.environ["TEST_FORK_SERVER"], words)
