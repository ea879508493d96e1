"""Plain values for the rules to judge. Each is in order, but for what its arguments change."""

from msgspec.structs import replace

from pointsman.rules.actions import ActionRecord, Attempt, Call
from pointsman.rules.governance import Governance, Halt
from pointsman.rules.policy import Policy
from pointsman.rules.reviews import Person, Review, Vote
from pointsman.rules.tasks import PlanSeal, TaskRecord
from pointsman.rules.tools import ToolName

REFUND, CANCEL = ToolName("refund", "shop"), ToolName("cancel", "shop")
ROLES = {
    "olga": ("owner",),
    "piet": ("professional",),
    "pia": ("public",),
    "otto": ("owner", "professional"),
    "vera": ("viewer",),
}
PEOPLE = {name: Person(name, roles, (f"key of {name}",), 1) for name, roles in ROLES.items()}
CALL = Call(agent="support", tool=REFUND, args="digest")
REQUESTED_AT, VOTED_AT, DEADLINE = 10, 20, 1000


def vote(person, verdict="pass", **changes):
    return replace(Vote("a10/r", "digest", person, ROLES.get(person, ["owner"])[0], verdict), **changes)


def review(grade="medium", *votes, **changes):
    """A vote may be just the name of a person who passes."""
    cast = enumerate((vote(each) if isinstance(each, str) else each for each in votes), VOTED_AT)
    made = Review("a10/r", "digest", grade, tuple(Policy({}).roles(grade)), DEADLINE, votes=tuple(cast))
    return replace(made, **changes)


def action(*attempts, call=CALL, **changes):
    """An attempt may be just its outcome. It then began at 0, and ended at 100."""
    made = tuple(attempt(each) if isinstance(each, str) else each for each in attempts)
    known = {"id": "a10", "key": "k", "requested": 0, "deadline": DEADLINE, "policy": "", "last": 30}
    record = ActionRecord(
        state="in_doubt" if made else "ready", call=call, values_at=REQUESTED_AT, attempts=made, **known
    )
    return replace(record, **changes)


def attempt(outcome, started=0, ended=100):
    return Attempt(sender="x", started=started, ended=ended, outcome=outcome)


def task(**changes):
    """Its plan is approved, and runs."""
    plan = PlanSeal(
        digest="plan", drive="gateway", grade="gentle", steps={"pay": REFUND}, undo_steps={"pay": CANCEL}
    )
    known = {
        "id": "t5",
        "title": "",
        "agent": "support",
        "requested": 0,
        "moved": 0,
        "last": 8,
        "phase_at": 8,
    }
    running = {"track": "mainline", "phase": "running", "round": 1, "approved_at": 8}
    made = TaskRecord(
        grade="gentle", staged=False, plan=plan, approval=review("gentle", "olga"), **known, **running
    )
    return replace(made, **changes)


def governance(halted=None, lifted=None, policy=None, **changes):
    """`halted` is a scope with a halt in force. `lifted` holds, by scope, where one that is over began."""
    halts = {2: Halt(2, halted, "olga", "", 0)} if halted else {}
    active = Policy(policy or {})
    made = Governance(
        origin="here",
        policy=active,
        policies={active.digest: active},
        people=PEOPLE,
        halts=halts,
        last_halted=lifted or {},
    )
    return replace(made, **changes)
