"""What a program gets back."""

from dataclasses import dataclass
from typing import Any

from pointsman.rules.errors import PointsmanError


@dataclass(frozen=True, kw_only=True)
class Action:
    """A call, as far as it has come. A hold or a denial is a state, not an exception."""

    id: str | None  # None for a read that passed straight through
    state: str
    effect: str | None = None  # `happened`, `none` or `not_ruled_out`; None for a read or another's action
    result: Any = None
    error: str | None = None  # the tool's own words, when it failed
    code: str | None = None  # of a refusal
    reason: str = ""
    replayed: bool = False  # this request sent nothing: it was recognised as an earlier one
    edited_args: dict[str, Any] | None = None  # what really ran, if a reviewer changed it
    approved: bool = False  # it was sent or handed over on people's approval or their grant, not by a rule
    passport: str | None = None  # the authority to run it elsewhere


@dataclass(frozen=True, kw_only=True)
class Task:
    id: str
    state: str  # `held`, `turned_back`, a phase of the work, or the verdict
    track: str
    verdict: str | None = None
    checked: bool = False  # whether the verdict rests on fresh reads
    reason: str = ""
    replayed: bool = False


class Conflict(PointsmanError):
    """The call did not run, because of `action`. `code` is `duplicate` or `key_conflict`."""

    def __init__(self, message: str, code: str, action: Action) -> None:
        super().__init__(message, code)
        self.action = action

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.code, self.action)
