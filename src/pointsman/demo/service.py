"""A small payment service whose version can be changed over HTTP. Some versions are faulty."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pointsman.demo.scene import Scene

FAULTY, SILENT = "2.1", "2.2"
UPSTREAM = """\
upstreams:
  service:
    http:
      url: http://127.0.0.1:%d
      tools:
        health: {method: GET, path: /health}
        deploy: {method: POST, path: /deploy, schema: {properties: {version: {type: string}}}}
        canary:
          method: POST
          path: /canary
          schema: {properties: {version: {type: string}, percent: {type: integer, minimum: 0, maximum: 100}}}
"""
CONTRACTS = """\
tools:
  health: {effect: read}
  deploy: {undo: {tool: deploy, args: {version: result.previous}}}
  canary: {undo: {tool: canary, args: {version: args.version, percent: 0}}}
"""
_TRIALS = 100


def _fee(version: str, cents: int) -> int:
    return cents * 3 // (cents % 4 if version == FAULTY else 100)


def _errors(versions: list[str]) -> int:
    errors = 0
    for cents, version in enumerate(versions):
        try:
            _fee(version, cents)
        except ZeroDivisionError:
            errors += 1
    return errors


class _Handler(BaseHTTPRequestHandler):
    state: dict[str, Any] = {"version": "1.0", "canary": "", "percent": 0, "deploys": 0}

    def do_GET(self) -> None:
        """Health is measured: a hundred trial payments, of which the canary takes its share."""
        share = self.state["percent"]
        routed = [self.state["canary"]] * share + [self.state["version"]] * (_TRIALS - share)
        self._reply(self.state | {"errors": _errors(routed), "canary_errors": _errors(routed[:share])})

    def do_POST(self) -> None:
        asked, before = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), dict(self.state)
        if self.path == "/canary":
            self.state.update(canary=asked["version"], percent=asked["percent"])
        else:
            self.state.update(version=asked["version"], canary="", percent=0, deploys=before["deploys"] + 1)
        if asked["version"] != SILENT:  # that one hangs up, as a restart would
            self._reply({"previous": before["version"]})

    def _reply(self, value: dict[str, Any]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body := json.dumps(value).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


async def start(scene: "Scene", version: str) -> str:
    """Run it until the scenario ends. Returns the `upstreams:` that reaches it."""
    return UPSTREAM % int(await (await scene.start(__name__, version)).line())


if __name__ == "__main__":
    _Handler.state["version"] = sys.argv[1]
    server = HTTPServer(("127.0.0.1", 0), _Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
