"""What a report tells, what `--require` demands, and what a query answers."""

import io
import sqlite3
from unittest.mock import patch

import pytest

from pointsman.ledger import entries as e
from pointsman.ledger.note import Checkpoint
from pointsman.ledger.proof import read_proof
from pointsman.rules.errors import BadInput
from pointsman.rules.text import timestamp
from pointsman.verify import proofs
from pointsman.verify.checks import Check, checks_named
from pointsman.verify.proofs import Verifier
from pointsman.verify.query import Query, Question
from tests.verify.forger import ORIGIN, Forger, check, failed
from tests.verify.forgeries.plans import approved, pay

ARGS = {"order": "A1", "amount": 500}
OLGA = {"person": "olga", "role": "owner", "verdict": "pass", "signed": True}
BEGAN = Forger(None).now


def test_a_required_check_fails_the_proof_unless_it_is_established():
    forger = Forger.begin()
    assert check(*forger.whole(), require=["signed"]).ok
    forger.vote(forger.request(500, grade="medium"), signed=False)
    given = forger.whole()
    assert given.check().ok
    assert not given.trusting(require=[12]).check().ok
    assert check(*given, require=["Signed"]).failures() == [
        "12 signed: A vote of olga is only attested by the gateway."
    ]
    assert check(*given, require=["store"]).failures() == ["21 store: It does not apply to what was given."]


def test_checks_are_named_by_word_or_number():
    assert checks_named(["once, 17", 1]) == {Check.ONCE, Check.BUDGETS, Check.CHECKPOINT}
    assert checks_named(["all"]) == set(map(Check, range(1, 20)))
    with pytest.raises(BadInput, match="Did you mean `signed`"):
        checks_named(["singed"])


@pytest.mark.parametrize(("faults", "last"), [(5, "K16: "), (6, "And 1 more.")])
def test_a_report_gives_the_first_five_findings_and_counts_the_rest(faults, last):
    forger = Forger.begin()
    for _ in range(faults):
        forger.request()
        forger.last().policy = "another"
    report = forger.whole().check().as_json()
    assert (report["origin"], report["size"], report["entries"]) == (ORIGIN, 12 + faults, 12 + faults)
    assert (report["scope"], report["subject"], len(report["checks"])) == ("ledger", None, 19)
    assert report["checks"][12]["findings"][4:][-1].startswith(last)
    assert len(report["checks"][12]["findings"]) == 5 + (faults > 5)


def test_one_fault_in_a_subjects_entries_is_told_once():
    forger = Forger.begin()
    forger.run()
    forger.last(e.Dispatched).attempt = 2
    assert forger.whole().check().failures() == ["14 authority: K13: Attempt 2 of a12-abcd is out of turn."]


def test_an_excerpt_and_a_receipt_tell_of_their_own_action():
    forger = Forger.begin()
    action = forger.run(500, grade="medium")
    forger.run(1, agent="another", outcome="refused")
    told = {"id": action, "state": "succeeded", "agent": "support", "tool": "shop/refund", "args": ARGS}
    votes = [OLGA, OLGA | {"person": "piet", "role": "professional"}]
    excerpt, receipt = (forger.excerpt(action, receipt=each).check() for each in (False, True))
    assert (excerpt.scope, excerpt.subject) == (
        "excerpt",
        told | {"undone": False, "attempts": 1, "votes": votes},
    )
    assert (receipt.scope, receipt.subject) == ("receipt", told)


def test_an_excerpt_tells_of_a_task_its_approval_and_its_handoffs():
    forger, task = approved()
    forger.add(e.HandedOff(subject=task, agent="support", kind="done", to="auditor", task_state="running"))
    handoff = {"index": 16, "agent": "support", "kind": "done", "to": "auditor", "state": "running"}
    assert forger.excerpt(task).check().subject == {
        "id": task,
        "state": "running",
        "agent": "support",
        "title": "Mend it",
        "track": "mainline",
        "verdict": None,
        "checked": False,
        "handoffs": [handoff | {"cites": (), "hashes": ()}],
        "votes": [OLGA],
    }


def test_a_header_that_holds_no_checkpoint_is_refused():
    with pytest.raises(BadInput, match="Line 1 of the proof"):
        Forger.begin().whole().edited(lambda lines: lines[0].update(checkpoint="none")).check()


def as_a_store(given, checkpoint):
    with Verifier(given.trust) as verifier:
        verifier.findings.applies(Check.STORE)
        verifier.take(checkpoint, read_proof(io.BytesIO(given.proof))[1], unsigned_tail=True)
        return verifier.report()


def test_a_live_store_may_be_ahead_of_its_checkpoint_but_never_behind():
    forger = Forger.begin()
    early = forger.whole()
    forger.halt()
    given, older = forger.whole(), forger.checkpoint(5)
    assert (
        as_a_store(given, older).status("store") == as_a_store(given, older).status("inclusion") == "passed"
    )
    assert failed(as_a_store(early, forger.checkpoint())) == {"inclusion", "complete"}
    assert failed(as_a_store(given, older._replace(note=older.note.replace("5", "6", 1)))) == {"checkpoint"}
    assert failed(as_a_store(given.trusting(logs=["altered"]), older)) == {"checkpoint"}
    never_signed = as_a_store(given, Checkpoint(ORIGIN, 0, b"", ""))
    assert never_signed.status("checkpoint") == never_signed.status("inclusion") == "not_established"


def trade():
    """Each action is a second after the one before."""
    forger, task = approved(Forger.begin({"disclose": ["amount"]}))
    for act in (
        lambda: forger.run(1, disclosed={"amount": 1}, resource="A1"),
        lambda: forger.run(500, grade="medium", disclosed={"amount": 500}, outcome="lost"),
        lambda: pay(forger, task, disclosed={"amount": 10}),
        lambda: forger.run(name="note", args={"amount": 7}),
        lambda: forger.request(900, grade="medium", disclosed={"amount": 900}),
    ):
        act()
        forger.now += 1000
    return forger


def ask(forger, **question):
    given = forger.whole()
    with Verifier(given.trust) as verifier:
        query = Query(Question(**question), verifier.case)
        verifier.observer = query.observe
        verifier.read(io.BytesIO(given.proof))
        return query, list(query.rows())


@pytest.mark.parametrize(
    ("question", "amounts"),
    [
        ({}, [1, 500, 10, 7]),
        ({"unsent": True, "since": BEGAN + 3000}, [7, 900]),
        ({"tools": ["no*"]}, [7]),
        ({"since": BEGAN + 1000, "until": BEGAN + 3000}, [500, 10]),
        ({"where": "args.amount > 7"}, [500, 10]),
        ({"where": "result.id == 'R1' && args.amount < 7"}, [1]),
    ],
)
def test_a_query_lists_every_action_that_fits(question, amounts):
    query, rows = ask(trade(), **question)
    assert [(row["args"]["amount"], row["undecided"]) for row in rows] == [(amount, "") for amount in amounts]
    assert (len(query.tools), query.ends, query.rests_on_copies) == (2, BEGAN + 4000, False)


def test_a_row_tells_who_approved_and_what_came_of_it():
    forger = trade()
    forger.add(
        e.Undone(
            subject="a16-abcd",
            state="succeeded",
            by=forger.run(name="cancel", grade="gentle", undoes="a16-abcd"),
        )
    )
    rows = ask(forger, tools=["refund"], unsent=True)[1]
    assert list(rows[0].values())[:5] == ["a16-abcd", timestamp(BEGAN), "refund", "support", "A1"]
    assert [(row["state"], row["approvers"]) for row in rows] == [
        ("undone", "the policy"),
        ("in_doubt", "olga (owner, signed); piet (professional, signed)"),
        ("succeeded", "olga (owner, signed), for the plan of t12-abcd"),
        ("held", ""),
    ]


def test_a_query_lists_what_it_cannot_decide_and_says_when_it_rests_on_copies():
    query, rows = ask(trade().withholding(), where="args.amount > 10")
    assert [(row["args"], "withheld" in row["undecided"]) for row in rows] == [
        ({"amount": 500}, False),
        (None, True),
    ]
    assert query.rests_on_copies
    assert ["not found" in row["undecided"] for row in ask(trade(), where="args.order == ''")[1]] == [True]
    with pytest.raises(BadInput, match="true or false"):
        ask(trade(), where="1")


def test_a_query_over_what_was_spilled_to_a_file_keeps_its_order():
    forger = trade()
    for _ in range(30):  # past position 100, which as text comes before 16
        forger.run(name="note", args={"amount": 0})
    with (
        patch.object(proofs, "_SPILL_AFTER_BYTES", 3000),
        patch("sqlite3.connect", wraps=sqlite3.connect) as connect,
    ):
        spilled = ask(forger)[1]
    assert connect.called and spilled == ask(forger)[1]
