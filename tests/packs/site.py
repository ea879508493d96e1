"""A small web site that counts its own effects."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = b"""<title>Shop</title><h1>Shop</h1><input id=name aria-label=Name>
<select id=colour><option>red<option>blue</select>
<button id=add onclick="fetch('/add', {method: 'POST'})">Add</button>"""


@contextmanager
def web_site():
    """Its address, and the list of the posts that it has had."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(PAGE)

        def do_POST(self):
            posts.append(self.path)
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", posts
        finally:
            server.shutdown()
