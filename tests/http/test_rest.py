"""The REST API and the Client, as an agent meets them."""

import json
import threading
from types import SimpleNamespace

import pytest

from pointsman import Client, PointsmanError, verify_passport
from pointsman.http import perimeter
from tests.http.running import Server, eventually


def refund(order, amount=10, **more):
    return {"tool": "refund", "args": {"order_id": order, "amount": amount, **more}}


def test_a_finished_action_is_200_and_a_retry_hears_the_same(server, order):
    first, again = (
        server.ask(server.support, "POST", "/v1/actions", {"Idempotency-Key": order}, json=refund(order))
        for _ in "12"
    )
    assert (first.status_code, first.json()["state"], first.json()["result"]) == (
        200,
        "succeeded",
        {"id": f"R-{order}"},
    )
    assert again.json() == first.json() | {"replayed": True}
    assert len(server.paid(order)) == 1


def test_a_hold_is_202_and_runs_once_a_remote_person_approves(server, agent, order):
    held = server.ask(server.support, "POST", "/v1/actions", json=refund(order, 200))
    action = held.json()["id"]
    assert (held.status_code, server.ask(server.support, "GET", f"/v1/actions/{action}").status_code) == (
        202,
        202,
    )
    assert f"approve {action} --server {server.url}" in server.remotely("pending").stdout
    assert '"amount": 200' in server.remotely("approve", action, "--yes").stdout
    assert agent.wait(action).result == {"id": f"R-{order}"}
    assert json.loads(server.remotely("show", action, "--json").stdout)["review"]["votes"][0]["signed"]
    assert len(server.paid(order)) == 1


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (json.dumps(refund("X", 5000)), 403, "denied"),
        (json.dumps(refund("X", "ten")), 422, "invalid_arguments"),
        ('{"tool": "refund", "args": {"order_id": "X", "amount": 1, "amount": 2}}', 422, "invalid_arguments"),
        ('{"tool": "refund", "args": {"order_id": "X", "amount": NaN}}', 422, "invalid_arguments"),
        ('{"tool": "refund", "args": {"order_id": "\\ud800", "amount": 1}}', 422, "invalid_arguments"),
        ('{"tool": "refund", "agent": "someone else"}', 422, "invalid_arguments"),
        ('{"tool": "refund", "args": {"a": ' + "[" * 100 + "]" * 100 + "}}", 413, "too_large"),
        ("[" * 200_000, 413, "too_large"),
        (json.dumps(refund("X", card="x" * 5 * 2**20)), 413, "too_large"),
        (" " * 11 * 2**20, 413, "too_large"),
        ('{"tool": "refnud"}', 404, "unknown_tool"),
        ("{", 400, "malformed"),
        (b"\xff\xfe\xff", 400, "malformed"),
        ("[]", 422, "invalid_arguments"),
    ],
    ids=range(14),
)
def test_a_refusal_is_a_problem_with_a_code_and_nothing_runs(server, body, status, code):
    refusal = server.ask(server.support, "POST", "/v1/actions", content=body)
    assert (refusal.status_code, refusal.json()["code"]) == (status, code)
    assert refusal.headers["content-type"] == "application/problem+json"
    assert server.paid("X") == []


@pytest.mark.parametrize("path", ["/v1/actions", "/mcp", "/console/link"])
def test_a_body_of_no_stated_length_is_bounded_too(server, path):
    chunks = (b" " * 2**20 for _ in range(11))
    refusal = server.ask(server.support, "POST", path, {"Content-Type": "application/json"}, content=chunks)
    assert refusal.is_client_error and "over the limit of 10 MiB" in refusal.text


def test_an_agent_has_only_its_own_tools_and_results(server, agent, order):
    paid = agent.call("refund", {"order_id": order, "amount": 10})
    assert [tool["name"] for tool in server.ask(server.reader, "GET", "/v1/tools").json()["items"]] == [
        "get_order"
    ]
    with server.client(server.reader) as reader:
        assert (reader.wait(paid.id).state, reader.wait(paid.id).result) == ("succeeded", None)
        plan = {"title": "t", "steps": [{"id": "s", **refund("X")}]}
        for attempt in (
            lambda: reader.call("refund"),
            lambda: reader.passport("refund"),
            lambda: reader.plan(plan),
        ):
            with pytest.raises(PointsmanError, match=r"no tool `refund`\. Choose from: get_order\."):
                attempt()


def test_no_agent_reviews_halts_or_reads_the_ledger(server):
    described = server.http.get("/openapi.json").json()["paths"]
    routes = [
        (method, path)
        for path, methods in described.items()
        for method, o in methods.items()
        if o["tags"] == ["people"]
    ]
    assert len(routes) > 10
    for method, path in routes:
        assert (
            server.ask(server.support, method, path.replace("{id}", "a1-aaaa"), json={}).json()["code"]
            == "forbidden"
        )
        assert server.http.request(method, path.replace("{id}", "a1-aaaa")).status_code == 401


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1/", 404),
        ("GET", "/v1/actions/a1/receipt/more", 404),
        ("GET", "/v1/actions/%7Bid%7D", 404),
        ("GET", "/nowhere", 404),
        ("GET", "/v1/actions", 405),
        ("POST", "/healthz", 405),
        ("GET", "/v1/actions/a1?wait=soon", 422),
        ("GET", "/v1/memory", 422),
    ],
)
def test_a_wrong_address_is_a_problem_too(server, method, path, status):
    refusal = server.ask(server.support, method, path)
    assert (refusal.status_code, refusal.json()["status"]) == (status, status)


def test_a_plan_runs_over_rest(server, agent, order):
    task = agent.plan({"title": order, "steps": [{"id": "pay", **refund(order, 200)}]})
    assert (task.state, task.track) == ("held", "depot")
    server.remotely("approve", task.id, "--yes")
    assert (agent.task(task.id).verdict, len(server.paid(order))) == ("resolved", 1)


def test_a_tool_gets_a_passport_for_exactly_its_arguments(server, agent, order):
    listed = next(
        tool
        for tool in server.ask(server.support, "GET", "/v1/tools").json()["items"]
        if tool["name"] == "wire"
    )
    assert "passport" not in json.dumps(listed["definition"]["inputSchema"])
    action = agent.call("wire", {"order_id": order, "passport": "made up"})
    passport, jwks = server.paid(order)[0]["passport"], server.http.get("/.well-known/jwks.json").json()
    claims = verify_passport(passport, jwks, tool="wire", args={"order_id": order})
    assert (claims["action"], claims["sub"], jwks) == (action.id, "support", server.json("jwks"))
    for wrong, words in (
        ({"args": {"order_id": "B"}}, "other arguments"),
        ({"tool": "refund"}, "another tool"),
        ({"tenant": "b"}, "another tenant"),
    ):
        with pytest.raises(PointsmanError, match=words):
            verify_passport(passport, jwks, **{"tool": "wire", "args": {"order_id": order}} | wrong)
    with pytest.raises(PointsmanError, match="not signed"):
        verify_passport(passport[:-6] + "AAAAAA", jwks, tool="wire", args={"order_id": order})


def test_a_passport_for_something_that_runs_elsewhere_is_given_once(server, agent, order, monkeypatch):
    args = {"version": order, "amount": 200}
    held = agent.passport("deploy", args, key=order)
    assert (held.state, held.passport) == ("held", None)
    server.run("approve", held.id, "--yes", "--json")
    given, again = agent.passport("deploy", args, key=order), agent.passport("deploy", args, key=order)
    assert (given.id, given.state, again.state, again.passport) == (
        held.id,
        "handed_over",
        "handed_over",
        None,
    )
    jwks = server.http.get("/.well-known/jwks.json").json()
    expires = verify_passport(given.passport, jwks, tool="deploy", args=args)["exp"]
    assert agent.report(held.id, succeeded=True, result="v2").result == "v2"
    with pytest.raises(PointsmanError, match="cannot be reported"):
        agent.report(held.id, succeeded=False)
    monkeypatch.setattr("time.time", lambda: expires)
    with pytest.raises(PointsmanError, match="expired"):
        verify_passport(given.passport, jwks, tool="deploy", args=args)


def test_the_server_answers_only_to_its_own_name_and_origin(server):
    def status(headers):
        return server.ask(server.support, "GET", "/v1/tools", headers).status_code

    assert [status({}), status({"Origin": server.url})] == [200, 200]
    assert [
        status({"Host": "rebound.example"}),
        status({"Origin": "https://other.example"}),
        status({"Origin": "null"}),
    ] == [421, 403, 403]
    assert server.http.get("/healthz", headers={"Host": "10.0.0.7"}).status_code == 200
    assert server.http.get("/readyz").headers["content-security-policy"].startswith("default-src 'self'")


def test_metrics_count_calls_and_name_nobody(server, agent, order):
    agent.call("refund", {"order_id": order, "amount": 200})
    page = server.http.get("/metrics").text
    assert 'pointsman_call_seconds_count{state="held"}' in page
    assert 'pointsman_waiting{state="held"} 0.0' not in page
    assert "support" not in page


def test_a_server_that_is_not_there_is_one_clear_error(server):
    with pytest.raises(PointsmanError, match="begins with https"):
        Client("localhost:8700", "token")
    with Client(server.url, "pma_wrong") as stranger, pytest.raises(PointsmanError, match="not known"):
        stranger.call("get_order")
    port = server.url.rpartition(":")[2]
    assert "Try --port" in server.run("serve", "--port", port, status=2).stderr
    assert "public_url" in server.run("serve", "--host", "0.0.0.0", status=2).stderr


def test_a_rate_limit_allows_a_burst_and_forgets_callers_who_have_left(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(perimeter, "time", SimpleNamespace(monotonic=lambda: now[0]))
    limit = perimeter.RateLimit(2)
    for caller in [*range(1000), *["eager"] * 20]:
        limit.spend(caller)
    with pytest.raises(PointsmanError, match="2 requests a second"):
        limit.spend("eager")
    now[0] += 11
    limit.spend("eager")
    assert list(limit._paid_until) == ["eager"]


def test_sigterm_drains_and_a_caller_over_its_rate_is_slowed(tmp_path):
    server = Server(tmp_path, "requests_per_second: 1")
    eager, calm = server.token("eager"), server.token("calm")
    answers = []
    with server.serving(), server.client(calm) as client:
        statuses = [server.ask(eager, "GET", "/v1/tools") for _ in range(40)]
        assert (
            statuses[0].status_code,
            "too_many" in [each.json()["code"] for each in statuses if each.is_error],
        ) == (200, True)
        caller = threading.Thread(
            target=lambda: answers.append(client.call(*refund("A", gate="gate").values()))
        )
        caller.start()
        eventually((tmp_path / "gate.waiting").exists)
        server.process.terminate()
        eventually(lambda: server.http.get("/readyz").status_code == 503)
        (tmp_path / "gate").touch()
        caller.join()
        assert (server.process.wait(60), answers[0].state, len(server.paid("A"))) == (0, "succeeded", 1)
