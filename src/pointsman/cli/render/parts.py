"""What the lines of every kind of subject share: values, differences, reviews and halts."""

import json
from collections.abc import Iterator
from typing import Any

from pointsman.cli.output import View, compact, field
from pointsman.core.differences import difference as difference
from pointsman.core.governance import scope_words
from pointsman.core.text import span


def pretty(value: Any) -> list[str]:
    """Whole, however long: a reviewer signs for all of it."""
    short = compact(value)
    return [short] if len(short) <= 80 else json.dumps(value, ensure_ascii=False, indent=2).split("\n")


def review_lines(view: View) -> Iterator[str]:
    if review := view["review"]:
        waits = f"; waits for {awaited(review)}; {time_left(review)} left"
        votes = [
            f"{vote['person']} ({vote['role']}): {vote['verdict'].replace('_', ' ')}"
            + ("" if vote["signed"] else ", attested only")
            + ("" if vote["counts"] else ", no longer counts")
            + (f". {vote['reason']}" if vote["reason"] else "")
            for vote in review["votes"]
        ]
        heading = review["grade"] + (waits if view["state"] == "held" else "")
        yield from field("Review", [heading, *votes, *shortage(view)])
    if halt := view.get("halted"):
        yield from field("Halted", halt_words(halt))


def awaited(review: View) -> str:
    return ", ".join("any one person" if role == "*" else role for role in review["waiting_for"])


def time_left(review: View) -> str:
    return span(review["seconds_left"] * 1000)


def shortage(view: View) -> list[str]:
    if view["state"] != "held" or view["review"]["can_pass"]:
        return []
    return ["Too few people are enrolled to pass it. Add them: pointsman people add NAME --role ROLE"]


def halt_words(halt: View) -> str:
    return f"{scope_words(halt['scope'])}, by {halt['by']}: {halt['reason']}".removesuffix(": ")
