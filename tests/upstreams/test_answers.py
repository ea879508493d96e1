"""REST answers that look like a success, or like absence, and prove neither."""

import httpx2
import pytest

from examples.stand_ins.server import Answer
from pointsman.upstreams.api import next_link
from tests.support.rest_shop import CONTRACT, TOKEN, RestShop
from tests.support.vendors import hubspot_upstream, stripe_upstream

REFUND = {"order": "A1", "amount": 5}
HTML = {"Content-Type": "text/html; charset=utf-8"}
SIGN_IN = Answer(200, b"<!DOCTYPE html><title>Sign in</title>", HTML)
NOT_DONE = [
    *[Answer(status, {"id": "R1"}) for status in (202, 206, 207, 299)],
    Answer(202),
    SIGN_IN,
    Answer(200, b"\n<html><form>"),
    Answer(200, b"Please sign in", HTML),
    Answer(200, None, {"Refresh": "0; url=/login"}),
    Answer(302, None, {"Location": "/login"}),
]
DONE = [
    Answer(200, {"id": "R1"}, HTML),
    Answer(200, b"ok", HTML),
    Answer(201, b"It is done."),
    Answer(204, None, HTML),
]
LOOKS = CONTRACT + "    settles_within: 0s\n    give_up_after: 300ms\n"


@pytest.fixture
def shop():
    with RestShop() as server:
        yield server


def reads_give(server, answer):
    own = server.answer
    server.answer = lambda request: (request.method == "GET" and answer(request)) or own(request)


async def test_only_the_apis_own_final_answer_is_a_success(opened, shop):
    gateway = await opened(shop.upstream("") + "tools: {refund: {once_per: args.amount}}")
    for amount, answer in enumerate(NOT_DONE + DONE):
        shop.faults.append(answer)
        state = (await gateway.call("refund", REFUND | {"amount": amount})).state
        assert state == ("succeeded" if amount >= len(NOT_DONE) else "unknown_manual"), answer
    assert len(shop.writes) == len(NOT_DONE + DONE)


async def test_what_was_accepted_is_neither_sent_again_nor_taken_for_absent(opened, shop):
    shop.faults.append(Answer(202))
    action = await (await opened(shop.upstream() + LOOKS + "    failed_when: 'true'")).call("refund", REFUND)
    assert (action.state, len(shop.writes)) == ("unknown_manual", 1)


@pytest.mark.parametrize(("status", "state"), [("done", "succeeded"), ("queued", "unknown_manual")])
async def test_pending_when_judges_the_body(opened, shop, status, state):
    shop.faults.append(Answer(202, {"status": status}))
    gateway = await opened(shop.upstream() + LOOKS + "    pending_when: result.status != 'done'")
    assert (await gateway.call("refund", REFUND)).state == state


async def test_the_file_can_say_that_202_or_a_web_page_is_the_answer(opened, shop):
    shop.faults += [Answer(202), SIGN_IN]
    gateway = await opened(
        shop.upstream("done_on: [202]").replace("headers: {", "headers: {Accept: text/html, ")
    )
    for amount in (1, 2):
        assert (await gateway.call("refund", REFUND | {"amount": amount})).state == "succeeded"


@pytest.mark.parametrize(
    "answer",
    [SIGN_IN, Answer(202, []), Answer(206, []), Answer(200, b'[{"id', {"Content-Type": "application/json"})],
)
async def test_a_lookup_that_gets_no_final_answer_proves_nothing(opened, shop, answer):
    reads_give(shop, lambda _: answer)
    shop.faults.append("lose_reply")
    lookup = "lookup: {tool: refunds, args: {order: args.order}, found: size(result) > 0}"
    gateway = await opened(
        shop.upstream("") + f"tools: {{refund: {{{lookup}, settles_within: 0s, give_up_after: 300ms}}}}"
    )
    assert ((await gateway.call("refund", REFUND)).state, len(shop.refunds)) == ("unknown_manual", 1)


def in_pages(shop, link, wrap=lambda items, _: items):
    """The refunds are on the third page."""

    def page(request):
        number = int(request.query.get("page", 1))
        if number == 3:
            return Answer(200, wrap(shop.refunds, number))
        more = {"Link": link.format(url=shop.url + request.path, next=number + 1)}
        return Answer(200, wrap([{"reference": "other"}], number), more) if number else Answer(404)

    reads_give(shop, page)
    shop.faults += ["lose_reply"] * 3


@pytest.mark.parametrize(
    ("link", "state", "refunds"),
    [
        ('<{url}?page={next}>; rel="next", <{url}?page=3>; rel="last"', "succeeded", 1),
        ("<?page={next}>; rel=next", "succeeded", 1),
        ('<?page=2>; rel="next"', "unknown_manual", 1),  # a circle
        ('<?page=0>; rel="next"', "unknown_manual", 1),  # a page that is missing
        ('<?page={next}0>; rel="next"', "unknown_manual", 1),  # no end
        ('<?page={next}>; rel="help"', "unknown_manual", 3),  # the control: one page is taken for all
    ],
)
async def test_a_lookup_reads_every_page_or_fails(opened, shop, monkeypatch, link, state, refunds):
    monkeypatch.setattr("pointsman.upstreams.api.MOST_PAGES", 4)
    in_pages(shop, link)
    text = shop.upstream("key_field: reference").replace('refunds"}', 'refunds", missing_ok: true}')
    gateway = await opened(
        text.replace("/v1/", "/v1/?api_key=k") + LOOKS.replace("300ms", "300ms" if refunds == 1 else "1m")
    )
    action = await gateway.call("refund", REFUND)
    assert (len(shop.refunds), refunds == 3 or action.state == state) == (refunds, True)
    assert {(each.query["api_key"], each.headers["authorization"]) for each in shop.requests} == {
        ("k", f"Bearer {TOKEN}")
    }


async def test_pages_that_are_objects_are_joined_and_an_agents_own_read_gets_one(opened, shop):
    in_pages(shop, "<?page={next}>; rel=next", lambda items, page: {"data": items, "page": page})
    gateway = await opened(
        shop.upstream("key_field: reference") + LOOKS.replace(": result.", ": result.data.")
    )
    assert ((await gateway.call("refund", REFUND)).result["amount"], len(shop.refunds)) == (5, 1)
    assert (await gateway.call("refunds", {"order": "A1"})).result["page"] == 1


async def test_credentials_do_not_follow_a_link_to_another_origin(opened, shop):
    with RestShop() as other:
        in_pages(shop, f"<{other.url}/v1/orders/A1/refunds>; rel=next")
        action = await (await opened(shop.upstream("key_field: reference") + LOOKS)).call("refund", REFUND)
    assert (action.state, len(shop.refunds), other.requests) == ("unknown_manual", 1, [])


@pytest.mark.parametrize(
    ("values", "target"),
    [
        (['</a?x=1,2;3>; REL="last Next"'], "/a?x=1,2;3"),
        (["</p>; rel=prev", '</n>;title="a, <b>; rel=x";rel = next'], "/n"),
        (['</p>; title="x; rel=next"; rel=prev'], None),
    ],
)
def test_a_link_in_each_spelling(values, target):
    assert next_link(httpx2.Headers([("Link", value) for value in values])) == target


FOREIGN = [
    SIGN_IN,
    Answer(200),
    Answer(200, {}),
    Answer(202, {"id": "1", "status": "succeeded", "properties": {}}),
]


@pytest.mark.parametrize("answer", FOREIGN)
async def test_stripe_is_not_believed_in_anothers_answer(opened, stripe, answer):
    stripe.faults += [answer] * 5
    reads_give(stripe, lambda _: answer)
    gateway = await opened(stripe_upstream(stripe) + "tools: {create_refund: {give_up_after: 200ms}}")
    action = await gateway.call("create_refund", {"charge": "ch_1", "amount": 5})
    assert (action.state, len(stripe.writes)) == ("unknown_manual", 1)


@pytest.mark.parametrize("answer", FOREIGN)
async def test_hubspot_is_not_believed_in_anothers_answer(opened, hubspot, answer):
    gateway = await opened(hubspot_upstream(hubspot))
    ticket = await gateway.call("create_ticket", {"properties": {"subject": "A", "hs_pipeline_stage": "1"}})
    hubspot.faults.append(answer)
    archived = await gateway.call("archive_ticket", {"ticket_id": ticket.result["id"]})
    assert archived.state == "unknown_manual" or len(hubspot.writes) == 3  # or it was sent again
    reads_give(hubspot, lambda _: answer)
    assert (await gateway.call("find_ticket", {"key": "k"})).state != "succeeded"
