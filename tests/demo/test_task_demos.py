"""The scenarios about tasks. Each stops, with status 1, at the first thing that is not as it tells."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pointsman import PointsmanError
from pointsman.demo.jingzhang import SUBMISSIONS, pulls_that_exist
from tests.support.outside import program


@pytest.fixture
def github(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(
                server.statuses.get(self.path.removeprefix("/repos/open-city-ai/haidian/pulls/"), 404)
            )
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.statuses = {str(each.pull): 200 for each in SUBMISSIONS}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


async def test_only_a_404_says_that_a_pull_request_does_not_exist(github):
    del github.statuses["1220"]
    assert [pull for pull, exists in (await pulls_that_exist(github.url)).items() if not exists] == [1220]
    github.statuses["605"] = 403
    with pytest.raises(PointsmanError, match="answered 403"):
        await pulls_that_exist(github.url)


@pytest.mark.integration
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("refund", "Closed: T1, T2, T4."),
        ("release", "Nobody knows whether step deploy happened"),
        ("incident", "Ask [redacted]"),
        ("drift", "No module named 'vectors'"),
        ("jingzhang", "5 of 11 passed. The high-water mark is 84."),
    ],
)
def test_a_scenario_runs_to_its_end(project, github, name, words):
    if name == "drift":
        program("bwrap")
    live = ["--live"] * (name == "jingzhang")
    assert words in project.run("demo", name, *live, env={"GITHUB_API_URL": github.url}).stdout
