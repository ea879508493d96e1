"""An HTTP server on loopback whose next writes can be made to go wrong."""

import json
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl


class Request(NamedTuple):
    method: str
    target: str  # exactly as it was sent
    headers: dict[str, str]  # names in lower case
    body: bytes

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))


class Answer(NamedTuple):
    status: int
    body: Any = None  # JSON, unless it is bytes
    headers: dict[str, str] = {}


class StandIn:
    """Each item of `faults` spoils one write, in order. It is an Answer, given with no effect, or:

    lose_request  hang up, with no effect
    lose_reply    act, then hang up
    land_late     hang up; `land()` acts
    bad_gateway   act, then answer 502
    """

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.faults: deque[Answer | str] = deque()
        self.late: list[Request] = []
        self.lock = threading.RLock()

    def answer(self, request: Request) -> Answer:
        raise NotImplementedError

    @property
    def writes(self) -> list[Request]:
        return [request for request in self.requests if request.method != "GET"]

    def land(self) -> None:
        with self.lock:
            while self.late:
                self.answer(self.late.pop(0))

    def receive(self, request: Request) -> Answer | None:
        """None hangs up."""
        with self.lock:
            self.requests.append(request)
            fault = self.faults.popleft() if self.faults and request.method != "GET" else None
            if isinstance(fault, Answer):
                return fault
            if fault == "land_late":
                self.late.append(request)
            if fault in ("lose_request", "land_late"):
                return None
            answer = self.answer(request)
            return {None: answer, "lose_reply": None, "bad_gateway": Answer(502, "Bad Gateway")}[fault]

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    stand_in: StandIn


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def serve(self) -> None:
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(body) < length:  # its sender died
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        if answer := self.server.stand_in.receive(Request(self.command, self.path, headers, body)):
            content = b"" if answer.body is None else answer.body
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            with suppress(ConnectionError):
                self.send_response(answer.status)
                for name, value in (answer.headers | {"Content-Length": str(len(content))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *_: Any) -> None:
        pass
