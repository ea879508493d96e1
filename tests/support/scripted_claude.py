"""Runs Claude Code once against a model that only makes the given calls, and prints each call's result.

Start it in a network namespace that has only loopback: `scripted_claude.py CALLS_JSON CLAUDE [OPTION...]`.
"""

import json
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from os import environ

CALLS, RESULTS = json.loads(sys.argv[1]), {}


def events(request):
    for message in request["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_result":
                RESULTS[block["tool_use_id"]] = {
                    "error": block.get("is_error", False),
                    "text": str(block["content"]),
                }
    if goes_on := request.get("tools") and len(RESULTS) < len(CALLS):
        name, given = CALLS[len(RESULTS)]
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(given)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    start = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "content": []}
    yield "message_start", {"message": start | {"model": request["model"], "usage": usage}}
    yield "content_block_start", {"index": 0, "content_block": block}
    yield "content_block_delta", {"index": 0, "delta": delta}
    yield "content_block_stop", {"index": 0}
    yield "message_delta", {"delta": {"stop_reason": "tool_use" if goes_on else "end_turn"}, "usage": usage}
    yield "message_stop", {}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not request.get("stream"):
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for name, data in events(request):
            self.wfile.write(f"event: {name}\ndata: {json.dumps({'type': name} | data)}\n\n".encode())
        return None

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
env = {name: environ[name] for name in ("PATH", "HOME", "POINTSMAN_HOME")} | {
    "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}",
    "ANTHROPIC_API_KEY": "none",
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
command = [sys.argv[2], "-p", "Go.", *sys.argv[3:]]
subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True, timeout=200)
print(json.dumps(list(RESULTS.values())))
