"""Check 19. Each trust file here names an auditor."""

from msgspec.structs import replace

from pointsman.ledger import entries as e
from pointsman.ledger.note import b64
from pointsman.ledger.proof import Attestation, Line
from tests.verify.forger import KEYS, UNDOABLE, Forger
from tests.verify.forgeries import finds
from tests.verify.forgeries.plans import approved
from tests.verify.forgeries.tasks import reviewed_step, roll_back, take_over
from tests.verify.signers import Issuer


def attest(forger, signer="ada", earlier=0, **changes):
    """The last entry."""
    told = replace(Attestation(auditor="ada", time=1, agrees=True, seen={"id": 2**64, "é": 0.1}), **changes)
    statement = told.statement(forger.origin, index := forger.index() - earlier, forger.leaves()[index])
    signature = (
        signer.signature(statement) if isinstance(signer, Issuer) else b64(KEYS[signer].sign(statement))
    )
    forger.values[forger.index()]["attestation"] = Line(attestation=replace(told, signature=signature))


def audited(forger, key=KEYS["ada"]):
    return forger.whole().trusting(auditors={"ada": [key.line, KEYS["log"].line]})


@finds("")
@finds("", signer=Issuer())
@finds("outcomes", agrees=False)
@finds("outcomes", signer="mallory")
@finds("outcomes", signer="log")
@finds("outcomes", earlier=1)
@finds("outcomes?", auditor="unknown")
def an_attestation(signer="ada", **changes):
    forger = Forger.begin()
    forger.run()
    attest(forger, signer, **changes)
    return audited(forger, signer) if isinstance(signer, Issuer) else audited(forger)


@finds("outcomes?", "ok")
@finds("outcomes?", "refused")
@finds("", "lost")
@finds("", "ok", name="get_order", read=True)
def an_outcome_that_no_auditor_saw(outcome, **call):
    forger = Forger.begin()
    forger.run(outcome=outcome, **call)
    return audited(forger)


@finds("", "erased")
@finds("outcomes?", "contradicted")
def what_follows_an_attested_failure(event):
    forger = Forger.begin({"lookup": {"tool": "get_order", "found": "true"}, "keep_values": False})
    action = forger.run(outcome="refused")
    attest(forger)
    if event == "erased":
        forger.add(e.Erased(subject=action, state="failed"))
    else:
        forger.look(action, "found", state="succeeded")
    return audited(forger)


@finds("")
def an_undone_action_answers_to_its_undo():
    forger = Forger.begin(UNDOABLE)
    original = forger.run()
    undo = forger.undo(original)
    attest(forger)
    forger.add(e.Undone(subject=original, state="succeeded", by=undo))
    return audited(forger)


@finds("", "resolved", attested=True)
@finds("outcomes?", "resolved")
@finds("", "blocked")
def a_step_answers_to_its_tasks_verdict(verdict, attested=False):
    forger, task, _ = reviewed_step(expect=[])
    forger.audit(forger.progress(task, "auditing"), verdict)
    if attested:
        attest(forger)
    return audited(forger)


@finds("outcomes?")
def a_rollback_that_no_auditor_saw():
    forger, task = approved()
    roll_back(forger, forger.progress(task, "undoing"))
    return audited(forger)


@finds("")
def a_task_that_a_person_closed_claims_nothing_about_the_world():
    forger, task, _ = reviewed_step()
    take_over(forger, task, "closed", close=True)
    return audited(forger)


@finds("")
def a_task_with_no_plan_claims_nothing_about_the_world():
    forger = Forger.begin()
    forger.audit(forger.progress(forger.pass_stop(forger.submit(forger.open_task())), "auditing"), "resolved")
    return audited(forger)
