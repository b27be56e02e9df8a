"""Servers on loopback, for tests."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import uvicorn

FIXTURES = Path(__file__).parents[1] / "fixtures"
ONNX, WIDE = FIXTURES / "v1-methods/dsgg/model.onnx", FIXTURES / "v1-methods/images/wide.png"


@contextmanager
def in_thread(app):
    """Yields the app's address."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def in_process(*options, model=ONNX, port=0):
    """Runs `mmsgg serve`, yields its address, and ends it as `kill -9` does."""
    command = sys.executable, "-m", "mmsgg", "serve", "--model", model, "--port", port, *options
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().removeprefix("Serving at ").strip()
        finally:
            process.kill()
