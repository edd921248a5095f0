"""Real llama.cpp, from PATH."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
import requests

from tests.driver import wait_for

needed = pytest.mark.skipif(
    shutil.which("llama-server") is None,
    reason="llama.cpp is not on PATH; conda-forge has it as llama.cpp",
)


class Server:
    def __init__(self, port):
        self._url, self._session = f"http://127.0.0.1:{port}", requests.Session()
        self._session.trust_env = False

    def ready(self):
        try:
            return self._session.get(f"{self._url}/health").ok
        except requests.ConnectionError:
            return False

    def post(self, path, **body):
        reply = self._session.post(f"{self._url}/{path}", json=body)
        assert reply.ok, reply.text
        return reply.json()

    def encode(self, text):
        return self.post("tokenize", content=text, add_special=True)["tokens"]

    def greedy(self, prompt, count, **options):
        return self.post(
            "completion",
            prompt=prompt,
            n_predict=count,
            temperature=0,
            return_tokens=True,
            **options,
        )


@contextmanager
def serve(path, *more):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = "--host 127.0.0.1 --offline --no-webui --no-warmup -t 1 -c 1024 -np 1 -ngl 0 -fit off"
    log = path.with_suffix(".log")
    with log.open("w") as output:
        command = ["llama-server", "-m", path, "--port", str(port), *options.split(), *more]
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        server = Server(port)
        wait_for(lambda: process.poll() is not None or server.ready())
        assert process.poll() is None, log.read_text(errors="replace")
        yield server
    finally:
        process.kill()
        process.wait()
