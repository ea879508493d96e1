import logging
import re
import socket
import time
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples.stand_ins.server import Answer
from pointsman.config.load import load_config
from pointsman.config.upstreams import HttpToolSpec
from pointsman.rules.errors import BadInput
from pointsman.rules.tools import ToolName
from pointsman.upstreams.rest import url_of
from pointsman.upstreams.wire import Failure, Pace, retry_after
from tests.support.outside import ROOT
from tests.support.rest_shop import CONTRACT, TOKEN, RestShop
from tests.support.world import until

REFUND = {"order": "A1", "amount": 5}


@pytest.fixture
def shop():
    with RestShop() as server:
        yield server


async def test_a_call_becomes_one_request(opened, shop):
    gateway = await opened(shop.upstream("idempotency_header: Idempotency-Key"))
    action = await gateway.call("refund", {"order": "A 1?é#", "amount": 5, "idempotency_key": "mine"})
    [request] = shop.requests
    assert (action.state, action.result) == ("succeeded", {"id": "R1", "amount": 5})
    assert (request.target, request.body) == ("/v1/orders/A%201%3F%C3%A9%23/refunds", b'{"amount":5}')
    assert request.headers["authorization"] == f"Bearer {TOKEN}"
    assert request.headers["idempotency-key"] not in ("", "mine")


async def test_a_form_body(opened, shop):
    await (await opened(shop.upstream("body: form"))).call("refund", REFUND)
    [request] = shop.requests
    assert (request.body, request.headers["content-type"]) == (
        b"amount=5",
        "application/x-www-form-urlencoded",
    )


@pytest.mark.parametrize("change", [{"order": ".."}, {"order": ""}, {"order": "A1/x"}, {"_method": "DELETE"}])
async def test_arguments_that_would_change_the_request_are_not_sent(opened, shop, change):
    action = await (await opened(shop.upstream())).call("refund", REFUND | change)
    assert action.state in ("failed", "denied")
    assert next(iter(change)) in (action.error or action.reason)
    assert shop.requests == []


@given(st.text() | st.text("./\\%2eEfF?#@:;& \r\n"), st.text(), st.text())
def test_no_argument_changes_the_host_or_the_shape(one, two, extra):
    tool = HttpToolSpec(method="GET", path="/a/{one}/b?two={two}")
    try:
        built = url_of(httpx2.URL("http://127.0.0.1:1/v1"), tool, {"one": one, "two": two}, {"x": extra})
    except Failure as failure:
        assert failure.reply.kind == "unsent"
        return
    url = httpx2.URL(built)
    assert (url.host, url.port, url.fragment) == ("127.0.0.1", 1, "")
    assert unquote(url.raw_path.decode().partition("?")[0]).split("/") == ["", "v1", "a", one, "b"]
    assert parse_qsl(url.query.decode(), keep_blank_values=True) == [("two", two), ("x", extra)]


async def test_a_read_passes_through_and_shows_no_credential(opened, shop, caplog):
    caplog.set_level(logging.INFO)
    gateway = await opened(shop.upstream())
    for _ in range(2):
        action = await gateway.call("echo", {"q": "a&b", "tag": ["x", True]})
    assert shop.requests[0].target == "/v1/echo?fixed=1&q=a%26b&tag=x&tag=true"
    assert (action.id, action.result["authorization"]) == (None, "Bearer [secret]")
    assert "cookie" not in action.result
    assert "echo" not in caplog.text
    assert "set by the configuration" in (await gateway.call("echo", {"q": "a", "fixed": "2"})).error


async def test_a_connection_that_was_never_made_is_a_definite_failure(opened, shop):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        shop.url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        action = await (await opened(shop.upstream())).call("refund", REFUND)
    assert (action.state, "No connection" in action.error) == ("failed", True)


@pytest.mark.parametrize(
    ("fault", "state"),
    [
        *[(status, "failed") for status in (400, 401, 404, 422, 429, 307)],
        *[(status, "unknown_manual") for status in (303, 408, 409, 500, 503, "lose_reply", "bad_gateway")],
    ],
)
async def test_with_no_contract_nothing_is_sent_twice_or_redirected(opened, shop, fault, state):
    shop.faults.append(
        Answer(fault, {}, {"Location": f"{shop.url}/v1/echo"}) if type(fault) is int else fault
    )
    action = await (await opened(shop.upstream(""))).call("refund", REFUND)
    assert (action.state, len(shop.requests)) == (state, 1)


async def test_a_timeout_is_in_doubt(opened, shop):
    gateway = await opened(shop.upstream("") + "tools: {refund: {timeout: 50ms}}")
    with shop.lock:
        assert (await gateway.call("refund", REFUND)).state == "unknown_manual"


async def test_failed_when_can_call_a_conflict_definite(opened, shop):
    shop.faults.append(Answer(409, {"code": "closed"}))
    gateway = await opened(shop.upstream() + """tools: {refund: {failed_when: 'result.code == "closed"'}}""")
    assert ((await gateway.call("refund", REFUND)).state, len(shop.requests)) == ("failed", 1)


@pytest.mark.parametrize(("deduplicates", "refunds"), [(True, 1), (False, 2)])
async def test_a_second_send_rests_on_the_header(opened, shop, deduplicates, refunds):
    shop.deduplicates = deduplicates
    shop.faults.append("lose_reply")
    action = await (await opened(shop.upstream())).call("refund", REFUND)
    assert (action.state, len(shop.writes), len(shop.refunds)) == ("succeeded", 2, refunds)


async def test_a_marker_is_looked_for_and_never_sent_again(opened, shop):
    shop.faults.append("land_late")
    gateway = await opened(shop.upstream("key_field: reference") + CONTRACT)
    action = await gateway.call("refund", REFUND, wait=0)
    await until(lambda: len(shop.requests) >= 3)
    shop.land()
    assert ((await gateway.wait(action.id)).state, len(shop.writes)) == ("succeeded", 1)


async def test_retry_after_holds_back_the_second_send(opened, shop):
    shop.faults.append(Answer(503, {}, {"Retry-After": "1"}))
    action = await (await opened(shop.upstream())).call("refund", REFUND)
    assert action.state == "succeeded"
    assert shop.times[1] - shop.times[0] >= 1


async def test_a_long_retry_after_turns_other_calls_away(opened, shop):
    shop.faults.append(Answer(429, {}, {"Retry-After": "3600"}))
    gateway = await opened(shop.upstream())
    first, second = [await gateway.call("refund", REFUND) for _ in range(2)]
    assert (first.state, second.state, len(shop.requests)) == ("failed", "failed", 1)
    assert "Wait 3600 s" in first.error
    assert "rate-limited" in second.error


def test_retry_after_in_each_spelling():
    assert 500 < retry_after(formatdate(time.time() + 600, usegmt=True)) <= 600
    assert [retry_after(each) for each in ("2", "", "soon", "-1", "nan", "inf")] == [2, 0, 0, 0, 0, 86400]


async def test_a_pace_lets_so_many_go_in_each_window():
    pace = Pace(2, 3600)
    assert [await pace.take_turn() for _ in range(3)] == [True, True, False]


async def test_404_can_be_declared_a_success(opened, shop):
    action = await (await opened(shop.upstream())).call("cancel", {"id": "R9"})
    assert (action.state, action.result) == ("succeeded", None)


async def test_a_tool_that_is_pointed_elsewhere_must_be_accepted(opened, shop):
    await opened(shop.upstream())
    gateway = await opened(shop.upstream().replace("/refunds/{id}", "/orders/{id}"))
    assert ((await gateway.call("cancel", {"id": "A1"})).code, shop.requests) == ("tool_changed", [])


def test_ready_contracts_are_in_the_policy_and_the_file_wins(project, shop):
    project.write(
        shop.upstream()
        + "    prefix: s_\ntools: {s_refund: {timeout: 3s}, echo: {}, shop/refunds: {effect: write}}"
    )
    policy = load_config(project.config).policy
    refund, echo, refunds = (
        policy.contract(ToolName.of("shop", n, "s_")) for n in ("refund", "echo", "refunds")
    )
    assert (refund.key_arg, refund.timeout, echo.effect, refunds.effect) == (
        "reference",
        "3s",
        "read",
        "write",
    )
    assert policy.document["tools"]["shop/echo"] == {"effect": "read"}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("/refunds/{id}", "refunds/{id}", r"line \d+.*must begin with /"),
        ("/refunds/{id}", "/refunds/{id", "stray brace"),
        ("DELETE", "delete", "DELETE"),
        ("{properties: {amount: {type: integer}}}", "{amount: integer}", "under `properties`"),
        ("type: integer", "type: whole", "`schema` of refund"),
        ("http://", "", "must begin with https://"),
        (f"Bearer {TOKEN}", '"a\\nb"', "line break"),
        (TOKEN, "x, X-Key: '${NO_SUCH_TOKEN}'", "NO_SUCH_TOKEN is not set"),
        ("    http:", "    python: tools.py\n    http:", "exactly one"),
    ],
)
async def test_mistakes_are_named(opened, shop, old, new, words):
    with pytest.raises(BadInput, match=words):
        await opened(shop.upstream().replace(old, new))


async def test_the_manuals_api_works(opened, shop, monkeypatch):
    blocks = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/reference/upstreams.md").read_text("utf-8"), re.DOTALL
    )
    monkeypatch.setenv("SHOP_URL", f"{shop.url}/v1")
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    shop.faults.append("lose_reply")
    action = await (await opened(blocks[0])).call("refund", REFUND)
    assert (action.result["id"], len(shop.writes)) == ("R1", 1)
