"""These tests drive the installed package. `.ci/wheel` builds it, and sets their variables."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest

import corvid

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _hears_ctrl_c() -> None:
    """A shell starts a background job with the signal ignored, which its children would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def tiny() -> str:
    return str(CHECKOUT / "tests/released/5e55a6d/tiny")


@pytest.fixture(scope="session")
def model(tiny: str) -> corvid.Model:
    return corvid.Model(tiny, threads=1)


@pytest.fixture(scope="session")
def cargo_build() -> Callable[..., str]:
    """Run the program that Cargo built, and return what it prints."""

    def run(*arguments: str, stdin: str = "") -> str:
        words = [os.environ["CORVID_PROGRAM"], *arguments]
        return subprocess.check_output(words, input=stdin, text=True)

    return run


@pytest.fixture
def serve() -> Iterator[Callable[[Callable[[Any], str]], str]]:
    """Start a server on the loopback address that replies by a script, and return its URL."""
    servers = []

    def start(script: Callable[[Any], str]) -> str:
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                text = script(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                choice = {"text": text, "message": {"content": text}, "finish_reason": "stop"}
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"choices": [choice]}).encode())

            def log_message(self, *_: object) -> None:
                pass

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
