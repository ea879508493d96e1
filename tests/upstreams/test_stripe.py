import pytest

from examples.stand_ins.stripe import KEY, KEY_IN_USE, RATE_LIMITED, error
from pointsman.rules.errors import BadInput
from tests.support.vendors import localstripe, stripe_upstream
from tests.support.world import until


def refund(server, amount=300):
    return {"charge": server.charge(1000), "amount": amount}


def looks(server):
    return len(server.requests) - len(server.writes)


async def test_our_key_is_the_idempotency_key_and_the_marker(opened, stripe):
    gateway = await opened(stripe_upstream(stripe))
    args = refund(stripe, 300.0) | {"reason": "duplicate", "metadata": {"ticket": "7", "pointsman_key": "x"}}
    action = await gateway.call("create_refund", args)
    [request] = stripe.requests
    assert (action.state, action.result["amount"], action.result["reason"]) == ("succeeded", 300, "duplicate")
    assert stripe.refunds[0]["metadata"] == {
        "ticket": "7",
        "pointsman_key": request.headers["idempotency-key"],
    }
    assert "telemetry" not in str(request.headers)


@pytest.mark.parametrize(
    ("fault", "sends"),
    [
        ("lose_reply", 1),
        ("bad_gateway", 1),
        ("lose_request", 2),
        ("land_late", 2),
        (KEY_IN_USE, 2),
        (error(400, "Other parameters.", "idempotency_error"), 2),
    ],
)
async def test_one_refund_whatever_is_lost(opened, stripe, fault, sends):
    stripe.faults.append(fault)
    action = await (await opened(stripe_upstream(stripe))).call("create_refund", refund(stripe))
    stripe.land()
    assert (action.state, action.result["id"]) == ("succeeded", "re_1")
    assert (len(stripe.writes), len(stripe.refunds)) == (sends, 1)


async def test_the_lookup_reads_every_page(opened, stripe):
    gateway, args = await opened(stripe_upstream(stripe)), refund(stripe)
    answer = stripe.answer

    def bury(request):
        made = answer(request)
        for _ in range(230 if request.method == "POST" else 0):
            stripe.refund({"charge": args["charge"], "amount": "1"})
        return made

    stripe.answer = bury
    stripe.faults.append("lose_reply")
    action = await gateway.call("create_refund", args)
    assert (action.result["id"], len(stripe.writes), looks(stripe)) == ("re_1", 1, 3)


@pytest.mark.parametrize(("status", "state"), [("succeeded",) * 2, ("failed",) * 2, ("canceled", "failed")])
async def test_a_pending_refund_is_followed_and_not_sent_again(opened, stripe, status, state):
    stripe.new_status = "pending"
    gateway = await opened(stripe_upstream(stripe))
    action = await gateway.call("create_refund", refund(stripe), wait=0)
    await until(lambda: looks(stripe) >= 2)
    assert (await gateway.wait(action.id, wait=0)).state == "in_doubt"
    stripe.refunds[0]["status"] = status
    assert ((await gateway.wait(action.id)).state, len(stripe.writes)) == (state, 1)


async def test_definite_failures(opened, stripe):
    gateway = await opened(stripe_upstream(stripe))
    too_much = await gateway.call("create_refund", refund(stripe, 5000))
    stripe.new_status = "failed"
    failed = await gateway.call("create_refund", refund(stripe))
    stripe.faults.append(RATE_LIMITED)
    limited = await gateway.call("create_refund", refund(stripe))
    assert ({too_much.state, failed.state, limited.state}, len(stripe.requests)) == ({"failed"}, 3)
    assert "greater than" in too_much.error


async def test_a_stored_500_is_never_taken_for_a_failure(opened, stripe):
    stripe.breaks = True
    gateway = await opened(stripe_upstream(stripe))
    action = await gateway.call("create_refund", refund(stripe), wait=0)
    await until(lambda: looks(stripe) >= 5)
    assert (await gateway.wait(action.id, wait=0)).state == "in_doubt"
    stripe.complete()
    assert ((await gateway.wait(action.id)).state, len(stripe.refunds)) == ("succeeded", 1)
    assert len({request.headers["idempotency-key"] for request in stripe.writes}) == 1


@pytest.mark.parametrize(("lifetime", "refunds"), [("1s", 1), ("23h", 2)])
async def test_an_expired_key_is_not_sent_again(opened, stripe, lifetime, refunds):
    """The control believes in a key that Stripe has forgotten."""
    stripe.faults.append("land_late")
    contract = f"tools: {{create_refund: {{key_lifetime: {lifetime}, give_up_after: {refunds**7}s}}}}"
    await (await opened(stripe_upstream(stripe) + contract)).call("create_refund", refund(stripe))
    stripe.keys.clear()
    stripe.land()
    assert len(stripe.refunds) == refunds


async def test_reads_leave_out_private_fields(opened, stripe):
    gateway, charge = await opened(stripe_upstream(stripe)), stripe.charge(1000)
    intent = await gateway.call("get_payment_intent", {"payment_intent": "pi_1"})
    read = await gateway.call("get_charge", {"charge": charge})
    assert (intent.result["latest_charge"], read.result["amount"]) == (charge, 1000)
    assert "secret" not in str(intent.result)
    assert "@" not in str(read.result)


async def test_a_wrong_key_is_not_echoed(opened, stripe):
    action = await (await opened(stripe_upstream(stripe, "sk_test_wrong"))).call(
        "create_refund", refund(stripe)
    )
    assert (action.state, "provided: [secret]" in action.error) == ("failed", True)


async def test_a_live_key_needs_a_setting(opened, stripe):
    for key, words in [("sk_live_x", "live: true"), ("rk_live_x", "live: true"), ("pk_test_x", "secret key")]:
        with pytest.raises(BadInput, match=words) as raised:
            await opened(stripe_upstream(stripe, key))
        assert key not in str(raised.value)
    await opened(stripe_upstream(stripe, "sk_live_x", "live: true"))
    assert stripe.requests == []


@pytest.mark.integration
@pytest.mark.parametrize(
    ("fault", "contract", "refunded"),
    [
        ("lose_reply", "{}", 300),
        ("bad_gateway", "{}", 300),
        ("lose_request", "{}", 300),
        ("lose_reply", "{lookup: {tool: get_charge, args: {charge: args.charge}, found: false}}", 900),
    ],
)
async def test_localstripe_would_show_a_second_send(opened, fault, contract, refunded):
    """The last case is the control: its lookup is blind."""
    with localstripe() as server:
        args = refund(server)
        server.faults.extend([fault] * (2 if refunded > 300 else 1))
        gateway = await opened(stripe_upstream(server, KEY) + f"tools: {{create_refund: {contract}}}")
        assert (await gateway.call("create_refund", args)).state == "succeeded"
        assert server.refunded(args["charge"]) == refunded
