"""Which events in a room are orders, and carrying each out once. To go on must be said exactly."""

import re
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from pointsman.chat.posts import KEY, About
from pointsman.engine import halts, proposals, voting
from pointsman.ledger.entries import Halted
from pointsman.rules.errors import Refused
from pointsman.rules.governance import TakeOver, scope_words
from pointsman.rules.limits import LIMITS
from pointsman.rules.reviews import VIEWER, Person, Review, Verdict, Vote, open_roles
from pointsman.rules.text import millis, shorten
from pointsman.service.views import resume_command
from pointsman.store.transaction import Transaction

_REACTIONS = {"✅": "approve", "❌": "reject", "🛑": "halt", "🙋": "take over"}
_QUOTE = re.compile(r"\A(>.*\n)+")  # older clients put the message that is answered first
_STOP = re.compile(r"(reject|depot|halt)(?![\w?'’-])[\s:,.!]*(?P<reason>.*)", re.I | re.S | re.A)
_GO = re.compile(
    r"(approve|take ?over)( as (?P<role>[\w.@+-]*\w))?( for (?P<agent>[\w.@+-]*\w))?([.!]*|:(?P<reason>.*))",
    re.I | re.S,
)
_NEARLY = re.compile("approv|take ?over|reject|halt", re.I)
UNCLEAR = "Nothing was done. Reply just `approve`, `reject`, `halt` or `take over`; a reason follows a colon."
EDITED = "An edited message does not count. Send a new one."
_REMEMBERED_MS = millis("30d")


class _Target(Struct):
    event_id: str = ""


class _Relation(Struct):
    rel_type: str = ""
    event_id: str = ""
    key: str = ""
    is_falling_back: bool = False
    in_reply_to: _Target = field(name="m.in_reply_to", default_factory=_Target)


class _Content(Struct):
    msgtype: str = ""
    body: str = ""
    relation: _Relation = field(name="m.relates_to", default_factory=_Relation)


class _Event(Struct):
    type: str
    event_id: str
    sender: str
    origin_server_ts: int
    content: _Content
    unsigned: dict[str, Any] = {}


class Order(NamedTuple):
    event: str
    sender: str
    sent: int  # in milliseconds, by its sender's homeserver
    target: str  # the event that it answers; empty for `!halt`
    verb: str
    reason: str = ""
    role: str = ""
    agent: str = ""
    problem: str = ""  # why it cannot count


def order_in(raw: Any) -> Order | None:
    try:
        event = msgspec.convert(raw, _Event)
    except (msgspec.ValidationError, UnicodeEncodeError):
        return None
    relation, said = event.content.relation, (event.event_id, event.sender, event.origin_server_ts)
    if event.type == "m.reaction":
        verb = _REACTIONS.get(relation.key[:1])  # whatever skin tone or variant follows
        is_one = verb and relation.rel_type == "m.annotation" and relation.event_id
        return Order(*said, relation.event_id, verb or "") if is_one else None
    if (
        event.type != "m.room.message"
        or event.content.msgtype != "m.text"
        or relation.rel_type == "m.replace"
    ):
        return None
    # In a thread, a message that quotes nothing answers the thread's first.
    in_thread = relation.rel_type == "m.thread" and (
        relation.is_falling_back or not relation.in_reply_to.event_id
    )
    target = relation.event_id if in_thread else relation.in_reply_to.event_id
    text = (_QUOTE.sub("", event.content.body) if target else event.content.body).strip()
    if text.startswith("!") and (halt := _STOP.fullmatch(text[1:])) and halt[1].lower() == "halt":
        return Order(*said, "", "halt", halt["reason"])
    if not target or (not _NEARLY.match(text) and not _STOP.match(text)):
        return None
    if not (match := _STOP.fullmatch(text) or _GO.fullmatch(text)):
        return Order(*said, target, "", problem=UNCLEAR)
    verb = match[1].lower().replace("takeover", "take over")
    parts: dict[str, Any] = {name: (value or "").strip() for name, value in match.groupdict().items()}
    if verb == "approve" and parts["agent"]:  # "approve for now" is no plain yes
        return Order(*said, target, "", problem=UNCLEAR)
    # Its sender may have taken it back while the gateway was away.
    edited = verb != "halt" and "m.replace" in (event.unsigned.get("m.relations") or ())
    return Order(*said, target, verb, **parts, problem=EDITED if edited else "")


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
