"""Which changes need which review, and which cannot be made at all."""

import json

import pytest
from msgspec.structs import replace

from pointsman.keys.keys import Key
from pointsman.ledger.note import b64
from pointsman.rules.governance import (
    Accept,
    Activate,
    Enrol,
    EnrolAgent,
    Invite,
    Redeem,
    Resume,
    Revoke,
    RevokeAgent,
    RotateKey,
    TakeOver,
    objection_to,
)
from pointsman.rules.policy import Policy
from tests.rules.makers import PEOPLE, governance

LINK = Key()
NINA = Enrol(name="nina", roles=("owner",), keys=("a new key",))
INVITE = Invite(name="nina", roles=("owner",), key=LINK.line, expires=100)
AGENT = EnrolAgent(name="support", tools=("*",), token="token")
INVITED, ALONE = {"invitations": {"nina": INVITE}}, {"people": {"olga": PEOPLE["olga"]}}
ISSUER = {"policy": {"issuers": {"https://id": ["owner", "public"]}}}
BY_ISSUER = replace(NINA, keys=("oidc https://id nina",))
ACTIVE, MEDIUM = Policy({}).digest, {"admin_grade": "medium"}


def redeem(key="a passkey", link=LINK):
    change = Redeem(name="nina", key=key)
    return replace(change, signature=b64(link.sign(change.statement("here"))))


@pytest.mark.parametrize(
    ("change", "governing", "free"),
    [
        (Activate(policy={}), {"policies": {}}, True),
        (Activate(policy={}), {}, False),
        (Activate(policy={}), {"policy": {"admin_grade": "allow"}}, True),
        (Accept(tools={"shop": {}}), {"pins": {"bank": {}}}, True),
        (Accept(tools={"shop": {}, "bank": {}}), {"pins": {"bank": {}}}, False),
        (NINA, {"people": {}}, True),
        (INVITE, {"people": {}}, True),
        (AGENT, {"people": {}}, False),
        (NINA, {}, False),
        (INVITE, {}, False),
        (redeem(), INVITED, True),
        (redeem(), {}, False),
        (redeem(link=Key()), INVITED, False),
        (replace(redeem(), key="another passkey"), INVITED, False),
        (BY_ISSUER, ISSUER, True),
        (BY_ISSUER, {}, False),
        (BY_ISSUER, ISSUER | {"revoked": frozenset({"nina"})}, False),
        (BY_ISSUER, ISSUER | {"people": {"nina": replace(PEOPLE["pia"], keys=BY_ISSUER.keys)}}, True),
        (replace(BY_ISSUER, name="olga"), ISSUER, False),
        (replace(BY_ISSUER, roles=("owner", "public")), ISSUER, True),
        (replace(BY_ISSUER, roles=("owner", "professional")), ISSUER, False),
        (replace(BY_ISSUER, roles=()), ISSUER, False),
        (replace(BY_ISSUER, keys=(*BY_ISSUER.keys, "a key")), ISSUER, False),
        (replace(BY_ISSUER, keys=("jws https://id nina key",)), ISSUER, False),
    ],
)
def test_only_the_first_of_its_kind_or_what_is_vouched_for_needs_no_review(change, governing, free):
    assert governance(**governing).needs_no_review(change) is free


@pytest.mark.parametrize(
    ("change", "task_grade", "governing", "grade"),
    [
        (NINA, None, {}, "medium"),
        (NINA, None, ALONE, "allow"),
        (INVITE, None, ALONE, "allow"),
        (AGENT, None, ALONE, "medium"),
        (AGENT, "gentle", {}, "medium"),
        (TakeOver(task="t5", seen=1, person="pia"), None, {}, "allow"),
        (Resume(scope="all", halts=()), None, {}, "medium"),
        (Resume(scope="task:t5", halts=()), "steep", {}, "steep"),
        (Resume(scope="task:t5", halts=()), "allow", {}, "gentle"),
    ],
)
def test_a_change_is_reviewed_at_the_admin_grade_with_three_exceptions(change, task_grade, governing, grade):
    assert governance(policy=MEDIUM, **governing).review_of(change, task_grade) == (
        grade,
        Policy({}).roles(grade),
    )


PINNED = {"pins": {"shop": {}}, "offered": {"shop": {"refund": "v2"}}}


@pytest.mark.parametrize(
    ("change", "governing", "problem"),
    [
        (NINA, {}, None),
        (NINA, ALONE | {"policy": MEDIUM}, None),
        (replace(NINA, keys=("key of piet",)), {}, "has enrolled that key"),
        (replace(NINA, name="piet", keys=("key of piet",)), {}, None),
        (replace(NINA, name="olga", roles=("public",)), ALONE, "too few people"),
        (redeem(), INVITED, None),
        (redeem(), {}, "used or has lapsed"),
        (redeem(), {"invitations": {"nina": replace(INVITE, expires=99)}}, "used or has lapsed"),
        (redeem("key of piet"), INVITED, "enrolled already"),
        (AGENT, {"agents": {"support": AGENT, "other": replace(AGENT, name="other", token="its own")}}, None),
        (replace(AGENT, name="other"), {"agents": {"support": AGENT}}, "has that token"),
        (replace(AGENT, person="olga"), {}, None),
        (replace(AGENT, person="nina"), {}, "not enrolled"),
        (RevokeAgent(name="support"), {"agents": {"support": AGENT}}, None),
        (RevokeAgent(name="support"), {}, "not an enrolled agent"),
        (Revoke(name="olga"), {}, None),
        (Revoke(name="olga"), ALONE, "too few people"),
        (Revoke(name="nina"), INVITED, None),
        (Revoke(name="nina"), {}, "not enrolled"),
        (Activate(policy=MEDIUM), {"policies": {}}, None),
        (Activate(policy=MEDIUM, replaces=ACTIVE), {}, None),
        (Activate(policy=MEDIUM, replaces=ACTIVE), {"people": {}}, None),
        (Activate(policy=MEDIUM, replaces=ACTIVE), ALONE, "too few people"),
        (Activate(policy=MEDIUM, replaces="an older one"), {}, "has changed"),
        (Accept(tools={"shop": {"refund": "v2"}}), PINNED, None),
        (Accept(tools={"shop": {"refund": "v3"}}), PINNED, "changed again"),
        (Accept(tools={"bank": {"pay": "v1"}}), PINNED, None),
        (Resume(scope="all", halts=(2,)), {"halted": "all"}, None),
        (Resume(scope="all", halts=(1,)), {"halted": "all"}, "No halt"),
        (Resume(scope="tool:refund", halts=(2,)), {"halted": "all"}, "No halt"),
        (RotateKey(log_key="new"), {"log_keys": {0: "old"}}, None),
        (RotateKey(log_key="old"), {"log_keys": {0: "old", 5: "new"}}, "used that key"),
    ],
)
def test_no_change_shares_a_key_locks_people_out_or_rests_on_a_stale_view(change, governing, problem):
    found = objection_to(change, governance(**governing), 99)
    assert problem in found if problem else found is None


def test_a_log_key_signs_each_checkpoint_that_covers_its_entry():
    rotated = governance(log_keys={0: "old", 5: "new"}, at=5)
    assert [rotated.log_key_at(size) for size in (0, 1, 5, 6)] == ["", "old", "old", "new"]
    assert rotated.log_key == "new"


def test_a_redemption_signs_the_ledger_the_name_and_the_key():
    told = {"format": "pointsman.redeem/1", "origin": "here", "name": "nina", "key": "a passkey"}
    assert json.loads(redeem().statement("here")) == told
