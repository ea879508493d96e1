"""Checks 8 to 12."""

from msgspec.structs import replace

from pointsman.keys.keys import Key
from pointsman.ledger import entries as e
from pointsman.ledger.note import b64
from pointsman.rules.governance import Activate, Enrol, Invite, Redeem, Resolve, Resume, Revoke, TakeOver
from tests.verify.forger import HOUR, KEYS, Forger
from tests.verify.forgeries import finds
from tests.verify.signers import Issuer, Passkey

MALLORY = Enrol(name="mallory", roles=("owner",), keys=(KEYS["mallory"].line,))


def held(contract=None, **options):
    forger = Forger.begin(contract)
    return forger, forger.request(500, grade="medium", **options)


@finds("")
@finds("signed?", signed=False)
@finds("votes", review="a2-abcd/r")
@finds("votes", digest="0" * 64)
@finds("votes", role="professional")
@finds("votes", person="mallory")
@finds("", later=HOUR - 1)
@finds("votes", later=HOUR)
def a_vote(later=0, **changes):
    forger, action = held()
    forger.now += later
    forger.vote(action, **changes)
    return forger


@finds("", lambda: None)
@finds("votes", Key)
def a_vote_by_another_key(make):
    forger, action = held()
    forger.keys["olga"] = make() or KEYS["olga"]
    forger.vote(action)
    return forger


@finds("", "piet")
@finds("votes", "otto")
def one_person_in_two_roles(second):
    forger, action = held()
    forger.vote(action, "otto")
    forger.vote(action, second, role="professional")
    return forger


@finds("votes")
def a_vote_of_a_revoked_person():
    forger, action = held()
    forger.change(Revoke(name="otto"))
    forger.vote(action, "otto")
    return forger


@finds("votes!")
def a_vote_on_what_is_not_held():
    forger, action = held()
    forger.vote(forger.approve(action), "otto")
    return forger


@finds("", {})
@finds("votes", {"digest": "0" * 64})
@finds("votes", {"requester": ""})
@finds("votes", {"roles": ()})
@finds("votes", {"id": "a2-abcd/r"})
def an_actions_review(changes):
    return held(person="pia", review=changes)[0]


@finds("", {})
@finds("votes", {"digest": "0" * 64})
@finds("votes", {"id": "a2-abcd/r"})
def a_proposals_review(changes):
    forger = Forger.begin()
    forger.propose(MALLORY, **changes)
    return forger


@finds("", {})
@finds("votes", {"digest": "0" * 64})
@finds("votes", {"requester": ""})
def a_submissions_review(changes):
    forger = Forger.begin()
    forger.submit(forger.open_task(), person="pia", review=changes)
    return forger


@finds("", "turn_back", "rejected")
@finds("votes", "turn_back", "ready")
@finds("votes", "turn_back", "expired")
@finds("votes", "pass", "rejected")
@finds("", "pass", "expired")
def what_follows_a_vote(verdict, state):
    forger, action = held({"keep_values": False})
    forger.vote(action, "olga")
    forger.vote(action, "piet", verdict)
    forger.add(e.VoteRefused(subject=action, vote=forger.last().vote, reason="again"))
    forger.move(action, state)
    if state == "rejected":
        forger.add(e.Erased(subject=action, state=state))
    return forger


@finds("", "action", "agent:support")
@finds("", "action", "task:label")
@finds("halts", "action", "agent:another")
@finds("halts", "action", None)
@finds("", "task", "task:t12-abcd")
@finds("halts", "task", "agent:support")
@finds("", "proposal", None)
def the_halt_after_a_depot_vote(kind, scope):
    forger = Forger.begin()
    subject, ending = {
        "action": lambda: (forger.request(500, grade="medium", task="label"), e.Moved(state="rejected")),
        "task": lambda: (forger.submit(forger.open_task()), e.TurnedBack()),
        "proposal": lambda: (forger.propose(MALLORY), e.Dropped(state="rejected", reason="")),
    }[kind]()
    forger.vote(subject, verdict="depot")
    forger.add(replace(ending, subject=subject))
    if scope:
        forger.halt(scope)
    forger.run(agent="third")
    return forger


@finds("halts")
def one_halt_for_two_depot_votes():
    forger = Forger.begin()
    for agent in ("one", "other"):
        forger.vote(action := forger.request(500, grade="medium", agent=agent), verdict="depot")
        forger.move(action, "rejected")
    forger.halt("agent:other")
    return forger


@finds("", "olga", "olga")
@finds("signed?", "olga", "piet")
@finds("signed?", "mallory", "mallory")
def a_signed_halt(by, signer):
    forger, halt = Forger.begin(), e.Halted(scope="all", by=by, reason="why", nonce="1")
    forger.add(replace(halt, signature=b64(KEYS[signer].sign(halt.statement(forger.origin)))))
    return forger


@finds("", 0)
@finds("people", 1)
def a_vote_by_a_key_that_the_auditor_knows_as_retired(entries_ago):
    forger, action = held()
    forger.vote(action, "otto")
    return forger.whole().trusting(retired={KEYS["otto"].line: forger.index() - entries_ago})


@finds("people?", {})
@finds("people", {"olga": [KEYS["mallory"].line]})
@finds("people", {"piet": [KEYS["olga"].line]})
def the_people_whom_the_auditor_knows(people):
    return Forger.begin().whole().trusting(people=people)


@finds("people?", signed=True)
@finds("people signed?", signed=False)
def a_newcomer_is_vouched_for_only_by_signed_votes(signed):
    forger = Forger.begin()
    forger.vote(proposal := forger.propose(MALLORY), signed=signed)
    forger.enact(proposal)
    forger.change(Enrol(name="ada", roles=("owner",), keys=(KEYS["ada"].line,)), people=["mallory"])
    forger.vote(forger.request(500, grade="medium"), "ada")
    return forger


@finds("people?", ["olga", "piet"])
@finds("people signed?", ["olga"])
def a_newcomer_is_vouched_for_only_by_every_vote(signing):
    forger = Forger.begin(team={"olga": ["owner"]}, admin_grade="medium")
    forger.change(Enrol(name="piet", roles=("professional",), keys=(KEYS["piet"].line,)), "allow")
    proposal = forger.propose(MALLORY, "medium")
    for person in ("olga", "piet"):
        forger.vote(proposal, person, signed=person in signing)
    forger.enact(proposal)
    forger.vote(forger.request(500, grade="medium"), "mallory")
    return forger


@finds("people?", Passkey())
@finds("votes", Passkey(flags=0))
@finds("people?", Issuer())
@finds("votes", Issuer(sub="mallory"))
@finds("governance people", Passkey(), link="mallory")
@finds("governance people", Passkey(), later=HOUR)
@finds("people signed?", Passkey(), signed=False)
def a_second_key_by_invitation(key, link="ada", later=0, signed=True):
    forger, redeem = Forger.begin(), Redeem(name="piet", key=key.line)
    invite = Invite(name="piet", roles=(), key=KEYS["ada"].line, expires=forger.now + HOUR)
    forger.vote(proposal := forger.propose(invite), signed=signed)
    forger.enact(proposal)
    forger.now += later
    forger.add(
        e.Enacted(change=replace(redeem, signature=b64(KEYS[link].sign(redeem.statement(forger.origin)))))
    )
    forger.keys["piet"] = key
    forger.vote(forger.request(500, grade="medium"), "piet")
    return forger


@finds("policies?", "gentle")
@finds("policies", "allow")
def a_policy_that_the_auditor_never_saw(admin_grade):
    forger = Forger.begin(admin_grade=admin_grade)
    change = Activate(policy={"default": "allow"}, replaces=forger.policy.digest)
    forger.add(e.Enacted(change=change)) if admin_grade == "allow" else forger.change(change)
    forger.run()
    return forger


@finds("policies?")
def no_policy_in_the_trust_file():
    forger = Forger.begin()
    forger.run()
    return forger.whole().trusting(policies=[])


@finds("governance", lambda _: MALLORY)
@finds("governance", lambda forger: Resume(scope="all", halts=(forger.halt(),)))
@finds("governance", lambda forger: Activate(policy={}, replaces=forger.policy.digest))
def a_change_without_a_review(change):
    forger = Forger.begin()
    forger.add(e.Enacted(change=change(forger)))
    return forger


@finds("")
@finds("governance", people=[])
@finds("governance", grade="allow")
@finds("governance", grade="allow", roles=("owner",))
@finds("governance", roles=("public",), people=["pia"])
@finds("votes governance", digest="0" * 64)
@finds("governance", change=replace(MALLORY, keys=(KEYS["piet"].line,)))
@finds("governance", change=Activate(policy={}, replaces="0" * 64))
def a_reviewed_change(change=MALLORY, **review):
    forger = Forger.begin()
    forger.change(change, **review)
    return forger


@finds("", HOUR - 1)
@finds("governance", HOUR)
def a_change_that_is_enacted_late(later):
    forger = Forger.begin()
    forger.votes(proposal := forger.propose(MALLORY))
    forger.now += later
    forger.enact(proposal)
    return forger


@finds("", "olga")
@finds("governance", "piet")
def a_takeover_in_somebodys_name(person):
    forger = Forger.begin()
    forger.change(TakeOver(task=forger.open_task(), seen=0, person=person), "allow")
    return forger


@finds("", "task:t12-abcd", "medium")
@finds("governance", "task:t12-abcd", "gentle")
@finds("", "task:label", "gentle")
@finds("", "agent:t12-abcd", "gentle")
def the_grade_of_a_resume(scope, grade):
    forger = Forger.begin()
    forger.open_task("medium")
    forger.change(Resume(scope=scope, halts=(forger.halt(scope),)), grade)
    return forger


@finds("")
@finds("governance", action="a2-abcd")
@finds("governance", happened=False)
@finds("governance", result="0" * 64)
@finds("governance", enacted=False)
@finds("governance", times=2)
def an_outcome_that_people_resolved(enacted=True, times=1, **changes):
    forger = Forger.begin()
    action = forger.run(outcome="lost")
    change = replace(Resolve(action=action, seen=forger.index(), happened=True), **changes)
    proposal = forger.change(change) if enacted else forger.propose(change)
    for _ in range(times):
        forger.add(e.Resolved(subject=action, state="succeeded", proposal=proposal))
    return forger
