"""Whether a change that came from outside is well formed, whatever the state of things."""

import re
from typing import Any

from pointsman.config.matrix import MATRIX_ID
from pointsman.core.changes import (
    Accept,
    Activate,
    Change,
    Enrol,
    EnrolAgent,
    Erase,
    Invite,
    Redeem,
    Resolve,
    Retain,
)
from pointsman.core.errors import BadInput
from pointsman.core.shapes import convert
from pointsman.core.spec import PolicySpec
from pointsman.core.validation import check_policy
from pointsman.engine.requests import check_label, check_name

_KEY = re.compile(rf"(ssh-ed25519 \S+|(webauthn|jws) \S+ \S+ \S+|oidc \S+ [ -~]+|matrix {MATRIX_ID})")


def check_document(policy: dict[str, Any]) -> None:
    check_policy(convert(policy, PolicySpec))


def check_change(change: Change) -> None:
    if isinstance(change, Enrol | Invite | Redeem):
        check_name(change.name, "a person")
        keys = change.keys if isinstance(change, Enrol) else (change.key,)
        if not keys or not all(_KEY.fullmatch(key) and key.isprintable() for key in keys):
            raise BadInput("A person needs a key, in one of the forms that docs/formats.md gives.")
    if isinstance(change, Enrol | Invite):
        for role in change.roles or ("",):
            check_name(role, "a role")
    if isinstance(change, EnrolAgent):
        check_name(change.name, "an agent")
        for glob in change.tools or ("",):
            check_label(glob, "A permitted tool")
        if not re.fullmatch("([0-9a-f]{64})?", change.token):
            raise BadInput("An agent's `token` is the SHA-256 of the token, in hexadecimal.")
    if isinstance(change, Activate):
        check_document(change.policy)
    if isinstance(change, Accept) and not (change.tools and all(change.tools.values())):
        raise BadInput("Name the tools to accept.")
    if isinstance(change, Erase) and not (change.subjects or change.settled_before > 0):
        raise BadInput("Name what to erase.")
    if isinstance(change, Retain) and change.age < 0:
        raise BadInput("An age cannot be negative.")
    if isinstance(change, Resolve) and change.result:
        raise BadInput("Give the result itself, beside the change.")
