"""Carrying out an order. It and the note that its event was heard share a transaction, so it counts once."""

from pointsman.core.changes import TakeOver
from pointsman.core.errors import Refused
from pointsman.core.governance import scope_words
from pointsman.core.limits import LIMITS
from pointsman.core.reviews import VIEWER, Person, Review, Verdict, Vote, open_roles
from pointsman.core.text import millis, shorten
from pointsman.doors.matrix.orders import Order
from pointsman.doors.matrix.posts import KEY, About
from pointsman.engine import halts
from pointsman.engine.reviews import proposals, voting
from pointsman.engine.views import resume_command
from pointsman.ledger.entries import Halted
from pointsman.store.transaction import Transaction

_REMEMBERED_MS = millis("30d")
_VERDICTS: dict[str, Verdict] = {"approve": "pass", "reject": "turn_back", "depot": "depot"}


def first_hearing(tx: Transaction, order: Order) -> bool:
    """An order that is too old to be remembered is too old to count."""
    oldest = tx.now - _REMEMBERED_MS
    name = f"{order.sent:016}{tx.keyed('matrix', order.event)}"  # so that names sort by age
    if order.sent < oldest or tx.query("SELECT 1 FROM heard WHERE tenant = ? AND event = ?", name):
        return False
    tx.query("DELETE FROM heard WHERE tenant = ? AND event < ?", f"{oldest:016}")
    tx.query("INSERT INTO heard VALUES (?, ?)", name)
    return True


def obey(tx: Transaction, order: Order, about: About) -> str:
    """The answer for the room. Raises Refused or BadInput where nothing was recorded."""
    person = next((each for each in tx.governance.people.values() if KEY + order.sender in each.keys), None)
    if person is None:
        raise Refused(f"{order.sender} is not an enrolled person. See `pointsman people add --matrix`.")
    if set(person.roles) <= {VIEWER}:
        raise Refused(f"{person.name} is a viewer, who only reads.")
    if order.problem:
        raise Refused(order.problem)
    order = order._replace(reason=shorten(order.reason, LIMITS.reason_characters))
    if order.verb == "halt":
        halts.halt(tx, Halted(scope=about.scope, by=person.name, reason=order.reason or "said in Matrix"))
        return f"{person.name} halted {scope_words(about.scope)}. To lift it: {resume_command(about.scope)}"
    if order.verb == "take over":
        return _take_over(tx, order, about, person)
    return _vote(tx, order, about, person)


def _role(tx: Transaction, person: Person, review: Review | None) -> str:
    wanted = [*open_roles(review, tx.governance.people), *review.roles] if review else []
    return next(role for role in (*wanted, *person.roles) if role in person.roles and role != VIEWER)


def _vote(tx: Transaction, order: Order, about: About, person: Person) -> str:
    verdict = _VERDICTS[order.verb]
    if not about.review:
        raise Refused("That message asks for no vote. Answer the one that shows the review.")
    if verdict == "pass" and not about.whole:
        raise Refused(f"That message does not show all of it. Use: pointsman approve {about.id}")
    role = order.role or _role(tx, person, tx.subject(about.id).review)
    vote = Vote(about.review, about.digest, person.name, role, verdict, order.reason)
    subject, refusal = voting.cast(tx, vote, attested=True)
    if refusal:
        return f"The vote of {person.name} did not count. {refusal}"
    said = f"{person.name} {'passed' if verdict == 'pass' else 'turned back'} {subject.id} as {role}."
    if subject.state == "held" and subject.review:
        return f"{said} It waits for {', '.join(open_roles(subject.review, tx.governance.people))}."
    return said


def _take_over(tx: Transaction, order: Order, about: About, person: Person) -> str:
    if about.blocked_at is None:
        raise Refused("Only a blocked task can be taken over. Answer the message that says it is blocked.")
    change = TakeOver(task=about.id, seen=about.blocked_at, person=person.name, agent=order.agent)
    review = proposals.propose(tx, change, person.name, order.reason).review
    vote = Vote(review.id, review.digest, person.name, _role(tx, person, review), "pass", order.reason)
    if refusal := voting.cast(tx, vote, attested=True).refusal:
        raise Refused(refusal)
    return f"{person.name} took over {about.id}, and it goes on."
