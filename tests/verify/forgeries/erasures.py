"""Check 8, as it bears on erased values, invitations and unsigned votes from version 2 on."""

from pointsman.ledger import entries as e
from pointsman.rules.governance import Enrol, Erase, Invite, Retain
from tests.verify.forger import HOUR, KEYS, Forger
from tests.verify.forgeries import finds
from tests.verify.signers import Passkey


@finds("governance", None)
@finds("", None, version=1)
@finds("", None, keep_values=False)
@finds("", "it")
@finds("governance", "another")
@finds("governance", "it", later=1)
@finds("governance", "it", people=[])
@finds("", "all before now")
@finds("governance", "all before it")
@finds("", "an hour")
@finds("governance", "a day")
@finds("governance", "an hour, then a day")
def an_erasure_after_a_review_of(what, version=2, keep_values=True, later=0, people=None):
    forger = Forger.begin({"keep_values": keep_values}, version=version)
    action, settled = forger.request(), forger.now
    forger.move(action, "withdrawn")
    forger.now += 2 * HOUR
    changes = {
        None: [],
        "it": [Erase(subjects=(action,))],
        "another": [Erase(subjects=("a1-abcd",))],
        "all before now": [Erase(settled_before=forger.now)],
        "all before it": [Erase(settled_before=settled)],
        "an hour": [Retain(age=HOUR)],
        "a day": [Retain(age=24 * HOUR)],
        "an hour, then a day": [Retain(age=HOUR), Retain(age=24 * HOUR)],
    }
    for change in changes[what]:
        forger.change(change, people=people)
    forger.now += later
    forger.add(e.Erased(subject=action, state="withdrawn"))
    return forger


@finds("", "professional")
@finds("governance", "viewer")
@finds("", "viewer", version=1)
def an_invitation_of_an_enrolled_person_as(role, version=2):
    forger = Forger.begin(version=version)
    forger.change(Invite(name="piet", roles=(role,), key=KEYS["ada"].line, expires=forger.now + HOUR))
    return forger


@finds("votes", Passkey().line)
@finds("signed?", Passkey().line, version=1)
@finds("signed?", KEYS["ada"].line)
def an_unsigned_vote_by_the_holder_of(key, version=2):
    forger = Forger.begin(version=version)
    forger.change(Enrol(name="ada", roles=("owner",), keys=(key,)))
    forger.vote(forger.request(500, grade="medium"), "ada", signed=False)
    return forger
