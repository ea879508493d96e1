"""A call that has no result to give, in words that a model can act on."""

import json
from typing import Any

from pointsman.action import Action, Conflict
from pointsman.core.errors import PointsmanError
from pointsman.core.text import shorten

_AGAIN = "Make exactly the same call again later"
_WORDS = {
    "held": "is held for a person's review, and has not run. {reason} Ask a person to run "
    "`pointsman approve {id}`, then make exactly the same call again. Do not work around the hold.",
    "ready": f"is approved, and has not run yet. {_AGAIN}.",
    "running": f"is still running. {_AGAIN}, for its outcome.",
    "in_doubt": f"may have taken effect. {{reason}} {_AGAIN}, for its outcome. Do not do it another way.",
    "unknown_manual": "may or may not have taken effect. {reason} Do not do it another way. "
    "Ask a person to settle it with `pointsman resolve {id}`.",
    "handed_over": "was started, and how it ended is not recorded. It will not run again. "
    "Do not do it another way. Ask a person to settle it with `pointsman resolve {id}`.",
    "denied": "was denied, and did not run. {reason}",
    "rejected": "was rejected, and did not run. {reason} Do not ask for the same again unless they say so.",
    "expired": "expired, and did not run. {reason}",
    "withdrawn": "was withdrawn, and did not run.",
    "failed": "failed. {reason}",
    "succeeded": "succeeded, but its result is not available. Do not do it again.",
}


class NoResult(PointsmanError):
    """A guarded call was held or refused, or its outcome is not known. `action.state` says which."""

    def __init__(self, action: Action) -> None:
        super().__init__(action_words(action), action.code or action.state)
        self.action = action

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.action,)


def action_words(action: Action) -> str:
    words = _WORDS[action.state].format(id=action.id, reason=action.error or action.reason)
    if action.state == "failed" and action.effect == "not_ruled_out":
        words += " It may have taken effect all the same, so do not do it another way."
    return " ".join((f"Action {action.id}" if action.id else "The call", *words.split()))


def model_words(stop: NoResult | Conflict) -> str:
    if isinstance(stop, NoResult):
        return str(stop)
    first = shorten(json.dumps(stop.action.result, ensure_ascii=False), 20_000)
    return f"This call did not run. {stop}" + f" Its result was: {first}" * (stop.action.result is not None)
