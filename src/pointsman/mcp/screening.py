"""A look at a message before the SDK has it, which would keep the last of repeated keys without a word."""

import json
import re
from contextlib import suppress
from typing import Any

from pointsman.rules.canonical import canonical, parse_json
from pointsman.rules.errors import BadInput
from pointsman.rules.limits import LIMITS

_LEVELS = LIMITS.argument_levels + 4  # the message's own nesting is allowed for
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]|[^][{}"]+')


def _envelope(message: bytes) -> Any:
    """Enough of a message to refuse it by its ID, however deep or ill-formed its arguments are."""
    kept, depth = [], 0
    for token in _TOKEN.findall(message.decode(errors="replace")):
        depth -= token in ("]", "}")
        if depth <= LIMITS.argument_levels:
            kept.append(token)
        depth += token in ("[", "{")
    return json.loads("".join(kept), parse_int=lambda digits: int(digits[:100]))


def screened(message: bytes) -> tuple[bytes, Any, BadInput | None]:
    """The message to pass on, and the ID of a call whose arguments are faulty, with the fault."""
    try:
        canonical(parse_json(message), _LEVELS)
    except BadInput as error:
        with suppress(ValueError, KeyError, TypeError):
            call = _envelope(message)
            if call["method"] == "tools/call":
                code = "too_large" if error.code == "too_large" else "invalid_arguments"
                cause = str(error).replace(str(_LEVELS), str(LIMITS.argument_levels))
                call["params"]["arguments"] = {}
                return json.dumps(call).encode(), call["id"], BadInput(f"In the arguments, {cause}.", code)
    return message, None, None
