"""What a task keeps in the ledger beside its evidence: risks, rights and shared state."""

from typing import Any

from pointsman.engine.plans.steps import roles_of
from pointsman.engine.requests import check_label, snapshot
from pointsman.engine.tasks import resubmit
from pointsman.extensions.cases.evidence import Author, check_text, contributing
from pointsman.ledger import entries as e
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.reviews import VIEWER
from pointsman.rules.sealed import seal
from pointsman.store.casework import shared_state
from pointsman.store.transaction import Transaction


def note_risk(
    tx: Transaction, task_id: str, author: Author, title: str, score: int, mitigation: str, responsible: str
) -> int:
    before = contributing(tx, task_id, author)
    check_label(title, "A risk's title")
    check_text(mitigation, "A mitigation")
    if type(score) is not int or not 1 <= score <= 5:
        raise BadInput("A risk's score is a whole number from 1 to 5.", "invalid_arguments")
    person = tx.governance.people.get(responsible)
    if person is None or not set(person.roles) - {VIEWER}:
        raise BadInput(
            "Whoever answers for a risk must be enrolled, with a role that votes.", "invalid_arguments"
        )
    entry = e.RiskNoted(
        subject=task_id,
        title=title,
        score=score,
        mitigation=mitigation,
        responsible=responsible,
        **author._asdict(),
    )
    index, task = tx.size, tx.append(entry)
    if task.submission and task.summoned != before.summoned:
        resubmit(tx, task, task.submission, f"{responsible} answers for a high risk, and must approve too.")
    return index


def note_right(
    tx: Transaction, task_id: str, author: Author, asset: str, licence: str, origin: str, owner: str
) -> int:
    contributing(tx, task_id, author)
    facts: dict[str, Any] = {"asset": asset, "licence": licence, "origin": origin, "owner": owner}
    for name, text in facts.items():
        check_label(text.strip() if isinstance(text, str) else text, f"The {name}")
    tx.append(e.RightNoted(subject=task_id, **facts, **author._asdict()))
    return tx.size - 1


def set_state(tx: Transaction, task_id: str, author: Author, value: Any, if_version: int) -> dict[str, Any]:
    """Compare and swap: `if_version` is the version that the writer read."""
    task, spec = contributing(tx, task_id, author), tx.governance.policy.spec
    writers = ["owner"] if spec.state_writers is None else spec.state_writers
    roles = roles_of(tx, author.agent) if author.agent else set(tx.governance.people[author.person].roles)
    if not roles & set(writers):
        who = author.agent or author.person
        raise Refused(f"{who} has no role that `state_writers` names ({', '.join(writers)}).", "denied")
    if type(if_version) is not int or if_version != task.version:
        raise Refused(
            f"The state is at version {task.version}. Read it again, then write.", "version_conflict"
        )
    sealed = seal(snapshot({"value": value}, "state")["value"], tx.random)
    entry = e.StateSet(subject=task_id, version=task.version + 1, value=sealed.digest(), **author._asdict())
    return shared_state(tx, tx.append(entry, {"value": sealed}))
