"""What a reply means, and when something may be sent again."""

import pytest

from pointsman.rules import doubt
from pointsman.rules.actions import Look
from pointsman.rules.expressions import ExpressionError, Variables
from pointsman.rules.spec import Contract, Lookup
from pointsman.rules.tools import Reply
from tests.rules.makers import action, attempt

NOTHING = Variables({})
LOOKUP = {"lookup": Lookup(tool="find", found="result.found")}
BOUND = LOOKUP | {"settles_within": "1s"}  # so absence is proof from 1,100 on
KEYED = {"key_arg": "key", "key_lifetime": "1m", "own_timeout": "10s"}
PENDING, FAILS = {"pending_when": "result.pending"}, {"failed_when": "result.failed"}


def error(text="broken", **more):
    return Reply("error", error=text, **more)


@pytest.mark.parametrize(
    ("reply", "contract", "outcome"),
    [
        (Reply("ok"), {}, "ok"),
        (Reply("lost"), {}, "lost"),
        (Reply("unsent"), {}, "unsent"),
        (Reply("ok", {"pending": False}), PENDING, "ok"),
        (Reply("ok", {"pending": True}), PENDING, "accepted"),
        (Reply("ok", {}), PENDING, "accepted"),
        (Reply("ok", {"failed": True}), FAILS, "refused"),
        (Reply("ok", {"failed": False}), FAILS, "ok"),
        (Reply("ok", {}), FAILS, "ok"),
        (Reply("ok"), {"failed_when": True}, "ok"),
        (error(), {}, "failed"),
        (error(), {"effect": "read"}, "refused"),
        (error(acted="no"), {}, "refused"),
        (error("declined"), {"failed_when": "error == 'declined'"}, "refused"),
        (error(acted="maybe"), {}, "errored"),
        (error(), {"once_per": "args.id"}, "errored"),
        (error(), KEYED, "errored"),
        (error(), LOOKUP, "errored"),
        (error(acted="no"), KEYED, "refused"),
        (error("declined"), KEYED | {"failed_when": "error == 'declined'"}, "refused"),
        (error(), KEYED | {"failed_when": "error == 'declined'"}, "errored"),
        (error(value={"failed": True}), KEYED | FAILS, "refused"),
        (error(), KEYED | FAILS, "errored"),
    ],
)
def test_a_reply_rules_out_an_effect_only_where_the_contract_says_so(reply, contract, outcome):
    assert doubt.outcome_of(reply, Contract(**contract), NOTHING) == outcome


def finding(result, value=None, **contract):
    return doubt.finding_of(
        result, Lookup(tool="find", found="result.found", value=value), Contract(**contract), NOTHING
    )


def test_a_lookup_finds_the_effect_and_what_stands_in_for_its_result():
    assert finding({"found": False}) == ("absent", None)
    assert finding({"found": True}) == ("found", {"found": True})
    assert finding({"found": True, "it": 7}, "result.it") == ("found", 7)
    assert finding({"found": True}, "result.it") == ("found", None)
    assert finding({"found": True, "failed": True}, **FAILS)[0] == "failed"
    assert finding({"found": True, "pending": True}, **PENDING)[0] == "pending"
    assert finding({"found": True, "it": {"pending": False}}, "result.it", **PENDING)[0] == "found"
    assert finding({"found": True}, **PENDING)[0] == "found"


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({}, None),
        ({"found": 0}, None),
        ({"found": True}, "result.it"),
        ({"found": True, "it": {}}, "result.it"),
    ],
)
def test_a_lookup_that_cannot_be_judged_is_neither_absence_nor_success(result, value):
    with pytest.raises(ExpressionError):
        finding(result, value, **PENDING)


@pytest.mark.parametrize(
    ("state", "attempts", "number", "outcome", "after"),
    [
        ("running", ["open"], 1, "ok", "succeeded"),
        ("running", ["open"], 1, "refused", "failed"),
        ("running", ["open"], 1, "unsent", "failed"),
        *(("running", ["open"], 1, each, "in_doubt") for each in ("lost", "errored", "accepted")),
        ("running", ["lost", "open"], 2, "refused", "in_doubt"),
        ("running", ["absent", "open"], 2, "refused", "failed"),
        ("running", ["lost", "open"], 1, "refused", "running"),
        ("unknown_manual", ["lost"], 1, "errored", "unknown_manual"),
        ("unknown_manual", ["lost"], 1, "refused", "failed"),
        ("handed_over", ["open"], 1, "refused", "failed"),
        ("succeeded", ["lost"], 1, "refused", "succeeded"),
        ("failed", ["absent"], 1, "ok", "succeeded"),
    ],
)
def test_an_answer_settles_only_its_own_attempt(state, attempts, number, outcome, after):
    assert doubt.state_after(action(*attempts, state=state), number, outcome) == after


@pytest.mark.parametrize(
    ("attempts", "contract", "final"),
    [
        (["lost"], {}, True),
        (["absent", "refused", "lost"], {}, True),
        (["lost", "lost"], {}, False),
        (["lost", "lost"], KEYED, True),
        (["lost", "lost"], KEYED | {"key_lifetime": "0s"}, False),
    ],
)
def test_a_failure_that_a_lookup_shows_speaks_for_one_attempt_or_one_key(attempts, contract, final):
    assert doubt.failure_is_final(action(*attempts), Contract(**contract)) is final


def look(finding="absent", began=1100, attempts=1):
    return Look(finding=finding, began=began, attempts=attempts)


@pytest.mark.parametrize(
    ("attempts", "contract", "seen", "proof"),
    [
        (["lost"], BOUND, look(), True),
        (["lost"], BOUND, look(began=1099), False),
        (["lost"], LOOKUP, look(began=10**9), False),
        (["lost"], BOUND, look("error"), False),
        (["accepted"], BOUND, look(), False),
        (["accepted", "lost"], BOUND, look(attempts=2), False),
        ([attempt("lost", ended=None)], BOUND, look(), False),
        (["lost", "lost"], BOUND, look(), False),
        (["lost", attempt("lost", ended=101)], BOUND, look(attempts=2), False),
        (["lost", attempt("unsent", ended=101)], BOUND, look(attempts=2), True),
    ],
)
def test_not_found_is_proof_only_once_no_attempt_can_land(attempts, contract, seen, proof):
    assert doubt.proves_absence(seen, action(*attempts), Contract(**contract)) is proof


@pytest.mark.parametrize(
    ("attempts", "contract", "seen", "now", "step"),
    [
        (["lost"], {}, None, 200, "give_up"),
        (["lost"], {"idempotent": True}, None, 200, "resend"),
        (["lost"], {"effect": "read"}, None, 200, "resend"),
        (["lost"] * 2, KEYED, None, 200, "resend"),
        (["lost"] * 3, KEYED, None, 200, "give_up"),
        (["accepted"], KEYED, None, 200, "give_up"),
        # The key must outlive the new attempt, counted from the first.
        (["lost"], KEYED, None, 49_999, "resend"),
        (["lost"], KEYED, None, 50_000, "give_up"),
        (["lost"], KEYED | {"settles_within": "1s"}, None, 49_000, "give_up"),
        (["lost", attempt("lost", 40_000)], KEYED, None, 50_000, "give_up"),
        ([attempt("lost", 40_000)], KEYED, None, 50_000, "resend"),
        # With a lookup, it looks after each attempt.
        (["lost"], KEYED | LOOKUP, None, 200, "look"),
        (["lost"], LOOKUP, None, 10**9, "look"),
        (["lost"] * 2, KEYED | LOOKUP, look(), 200, "look"),
        (["lost"], KEYED | LOOKUP, look(), 200, "resend"),
        (["lost"], KEYED | LOOKUP, look("error"), 200, "look"),
        (["lost"], KEYED | LOOKUP, look("pending"), 200, "look"),
        (["lost"], LOOKUP, look(), 600_099, "look"),
        (["lost"], LOOKUP, look(), 600_100, "give_up"),
        (["lost"], BOUND, look(began=1099), 2000, "look"),
        (["lost"], BOUND, look(), 2000, "resend"),
        (["lost"] * 3, BOUND, look(attempts=3), 2000, "fail"),
        (["errored"], BOUND, look(), 2000, "fail"),
        (["lost", "refused"], BOUND, look(attempts=2), 2000, "fail"),
    ],
)
def test_nothing_is_sent_again_on_a_guess(attempts, contract, seen, now, step):
    assert doubt.next_step(action(*attempts, doubted=100), Contract(**contract), seen, now) == step
