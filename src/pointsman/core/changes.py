"""Changes to how a tenant is governed. Each is proposed, reviewed and enacted in the same way."""

from typing import Any, Literal

import msgspec

from pointsman.core.actions import Frozen
from pointsman.core.canonical import canonical, digest
from pointsman.core.reviews import Review


class _Change(Frozen, frozen=True, kw_only=True, tag_field="kind"):
    pass


class Enrol(_Change, frozen=True, kw_only=True, tag="enrol"):
    name: str
    roles: tuple[str, ...]
    keys: tuple[str, ...]


class Revoke(_Change, frozen=True, kw_only=True, tag="revoke"):
    name: str


class Invite(_Change, frozen=True, kw_only=True, tag="invite"):
    """Whoever holds the private half of `key`, which the link carries, may add this person's passkey."""

    name: str
    roles: tuple[str, ...]  # a person who is enrolled already must have just these
    key: str
    expires: int


class Redeem(_Change, frozen=True, kw_only=True, tag="redeem"):
    name: str
    key: str
    signature: str = ""  # by the invitation's key

    def statement(self, origin: str) -> bytes:
        return canonical(
            {"format": "pointsman.redeem/1", "origin": origin, "name": self.name, "key": self.key}
        )


class EnrolAgent(_Change, frozen=True, kw_only=True, tag="enrol_agent"):
    name: str
    person: str = ""  # for whom it acts
    tools: tuple[str, ...]  # globs
    token: str  # SHA-256 of its bearer token


class RevokeAgent(_Change, frozen=True, kw_only=True, tag="revoke_agent"):
    name: str


class RotateKey(_Change, frozen=True, kw_only=True, tag="rotate_key"):
    log_key: str  # signs every checkpoint that covers this change


class Activate(_Change, frozen=True, kw_only=True, tag="activate"):
    policy: dict[str, Any]
    replaces: str = ""  # the digest against which reviewers saw the difference


class Accept(_Change, frozen=True, kw_only=True, tag="accept"):
    tools: dict[str, dict[str, str]]  # upstream, then tool, then the digest of its definition


class Resume(_Change, frozen=True, kw_only=True, tag="resume"):
    scope: str
    halts: tuple[int, ...]  # by ledger index, so that a later halt is not lifted with them


class Resolve(_Change, frozen=True, kw_only=True, tag="resolve"):
    action: str
    seen: int  # the action's last entry when this was proposed
    happened: bool
    result: str = ""


class TakeOver(_Change, frozen=True, kw_only=True, tag="take_over"):
    task: str
    seen: int  # the entry at which the task stopped
    person: str
    agent: str = ""  # to whom the work goes, if not back to the same one
    close: bool = False  # the task ends as it is, and does not go on


class Erase(_Change, frozen=True, kw_only=True, tag="erase"):
    subjects: tuple[str, ...] = ()  # actions and tasks
    settled_before: int = 0  # and all that was settled before then, which would be too much to list


class Retain(_Change, frozen=True, kw_only=True, tag="retain"):
    """Until the next of these, the values of settled work may be erased at this age."""

    age: int


Change = (
    Enrol
    | Revoke
    | Invite
    | Redeem
    | EnrolAgent
    | RevokeAgent
    | RotateKey
    | Activate
    | Accept
    | Resume
    | Resolve
    | TakeOver
    | Erase
    | Retain
)


def change_digest(change: Change) -> str:
    return digest(msgspec.to_builtins(change))


class Proposal(Frozen, frozen=True, kw_only=True, tag="proposal"):
    id: str
    state: Literal["held", "enacted", "rejected", "expired"]
    change: Change
    by: str
    requested: int
    review: Review
    reason: str = ""
    last: int
    due: int | None = None

    @property
    def needs_person(self) -> bool:
        return self.state == "held"
