"""An MCP server on HTTP, of either generation, that pays and then answers as it is told to."""

import json
import queue
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JSON = {"Content-Type": "application/json"}


def error(code, message="It went wrong.", status=200):
    return status, JSON, {"error": {"code": code, "message": message}}


def result(**fields):
    return 200, JSON, {"result": fields}


class ScriptedMcp(ThreadingHTTPServer):
    def __init__(self, modern):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.modern, self.url = modern, f"http://127.0.0.1:{self.server_port}/mcp"
        self.tool = {"name": "pay", "inputSchema": {"type": "object"}}
        self.calls, self.answers, self.streams = [], deque(), []
        self.listings, self.lists, self.offers_streams = 0, True, True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        self.shutdown()
        self.server_close()

    def cut(self):
        while self.streams:
            self.streams.pop().put(None)

    def announce(self):
        for stream in self.streams:
            stream.put("notifications/tools/list_changed")

    def answer(self, method, params):
        about = {"capabilities": {"tools": {"listChanged": True}}}
        cache = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if self.modern else {}
        if method == "server/discover" and self.modern:
            return result(supportedVersions=["2026-07-28"], **about, **cache)
        if method == "initialize":
            _, _, body = result(
                protocolVersion="2025-11-25", serverInfo={"name": "s", "version": "1"}, **about
            )
            return 200, JSON | {"Mcp-Session-Id": "1"}, body
        if method == "tools/list":
            self.listings += 1
            return result(tools=[self.tool], **cache) if self.lists else (503, {}, b"")
        if method == "tools/call":
            self.calls.append(params)
            return self.answers.popleft() if self.answers else result(content=[], resultType="complete")
        return error(-32601)


class _Handler(BaseHTTPRequestHandler):
    def send(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, listen_id=None):
        if not self.server.offers_streams:
            return self.send(503, {})
        self.server.streams.append(events := queue.SimpleQueue())
        self.send(200, {"Content-Type": "text/event-stream"})
        params = {"_meta": {"io.modelcontextprotocol/subscriptionId": listen_id}} if listen_id else {}
        if listen_id:
            self.event(
                "notifications/subscriptions/acknowledged",
                params | {"notifications": {"toolsListChanged": True}},
            )
        with suppress(ConnectionError):
            while method := events.get():
                self.event(method, params)
        return None

    def event(self, method, params):
        message = json.dumps({"jsonrpc": "2.0", "method": method, "params": params})
        self.wfile.write(f"data: {message}\n\n".encode())

    def do_GET(self):
        self.stream()

    def do_DELETE(self):
        self.send(200, {})

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in message:
            return self.send(202, {})
        if message["method"] == "subscriptions/listen":
            return self.stream(message["id"])
        status, headers, body = self.server.answer(message["method"], message.get("params"))
        if isinstance(body, dict):
            body = json.dumps({"jsonrpc": "2.0", "id": message["id"]} | body).encode()
        return self.send(status, headers, body)

    def log_message(self, *_):
        pass
