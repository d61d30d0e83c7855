"""Starts a llama-server on loopback and talks to it."""

import base64
import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

HOST = "127.0.0.1"
TIMEOUT = 600


class ServerError(Exception):
    pass


@dataclass(frozen=True)
class Server:
    port: int

    @contextmanager
    def post(
        self, question: str, picture: bytes | None, **options: Any
    ) -> Iterator[http.client.HTTPResponse]:
        """Greedy, and never from the prompt cache."""
        content: list[dict[str, Any]] = [{"type": "text", "text": question}]
        if picture:
            kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
            url = f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
            content.insert(0, {"type": "image_url", "image_url": {"url": url}})
        body = {"messages": [{"role": "user", "content": content}], "temperature": 0, "cache_prompt": False}
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=TIMEOUT)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/v1/chat/completions", json.dumps(body | options), headers)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise ServerError(f"HTTP {response.status}: {response.read().decode(errors='replace')}")
                yield response

    def ask(self, question: str, picture: bytes | None, **options: Any) -> Any:
        with self.post(question, picture, **options) as response:
            return json.load(response)

    def is_ready(self) -> bool:
        with suppress(OSError), closing(http.client.HTTPConnection(HOST, self.port, timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


@contextmanager
def started(command: Sequence[object]) -> Iterator[Server]:
    server = Server(_free_port())
    words = [str(word) for word in (*command, "--host", HOST, "--port", server.port)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + TIMEOUT
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise ServerError("the server did not start")
                time.sleep(0.1)
            yield server
        except (ServerError, OSError) as error:
            log.seek(0)
            raise ServerError(f"{error}\n{log.read()[-2000:]}") from None
        finally:
            process.kill()
