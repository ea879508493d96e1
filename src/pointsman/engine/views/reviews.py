"""Reviews and halts as people see them, which the views of every kind of subject share."""

import shlex
from typing import Any

from pointsman.core.actions import Place
from pointsman.core.errors import LedgerFault
from pointsman.core.governance import Halt
from pointsman.core.reviews import Review, can_fill, counted_votes, open_roles
from pointsman.core.text import timestamp
from pointsman.store.transaction import Transaction, Values

View = dict[str, Any]


def review_view(tx: Transaction, review: Review, digest: str) -> View:
    """`digest` is worked out afresh from what is shown, so that nobody signs for something else."""
    if digest != review.digest:
        raise LedgerFault(f"The review {review.id} is not of what is stored. Run `pointsman verify`.")
    people = tx.governance.people
    counted = counted_votes(review, people)
    return {
        "id": review.id,
        "digest": review.digest,
        "grade": review.grade,
        "roles": list(review.roles),
        "can_pass": can_fill(review.roles, [each for each in people.values() if not review.bars(each.name)]),
        "waiting_for": open_roles(review, people),
        "deadline": timestamp(review.deadline),
        "seconds_left": max(review.deadline - tx.now, 0) // 1000,
        "votes": [
            {
                "person": vote.person,
                "role": vote.role,
                "verdict": vote.verdict,
                "reason": vote.reason,
                "signed": bool(vote.signature),
                "counts": vote in counted or vote.verdict != "pass",
            }
            for _, vote in review.votes
        ],
    }


def shown(values: Values, reveal: bool = False) -> View:
    return {name: sealed.shown(reveal) for name, sealed in values.items()}


def place_view(place: Place | None) -> View | None:
    return None if place is None else {"folder": place.folder, "roots": list(place.roots)}


def resume_command(scope: str) -> str:
    kind, _, name = scope.partition(":")
    return f"pointsman resume --{kind} {shlex.quote(name)}" if name else "pointsman resume"


def halt_view(halt: Halt) -> View:
    return {
        "id": f"K{halt.index}",
        "kind": "halt",
        "state": "halted",
        "scope": halt.scope,
        "by": halt.by,
        "reason": halt.reason,
        "requested": timestamp(halt.time),
        "next": [resume_command(halt.scope)],
    }
