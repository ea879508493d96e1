"""What is known about a call to an MCP server that ended in an error.

Where HTTP brought no MCP answer, the SDK makes up an error that looks like the server's own. So the
HTTP exchange is watched, and no message is ever read.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

import httpx2
import mcp_types as types

from pointsman.upstreams.wire import is_refusal

Verdict = Literal["refused", "errored", "unanswered"]

_NO_ANSWER = (types.CONNECTION_CLOSED, types.PARSE_ERROR, types.REQUEST_TIMEOUT)  # the SDK's, or a proxy's
_REFUSALS = (
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)
_MESSAGES = ("application/json", "text/event-stream")


@dataclass
class Exchange:
    checks_output: bool = False  # the tool has an output schema
    began: bool = False  # the tool was heard from, so no later error is a refusal of the call
    status: int | None = None  # of the latest HTTP response; None on stdio
    has_message: bool = False  # whether that response could carry an MCP message

    def verdict(self, code: int) -> Verdict:
        status = self.status
        if status is not None and is_refusal(status):
            from_the_tool = self.has_message and code in (types.INTERNAL_ERROR, types.INVALID_PARAMS)
            if not from_the_tool:
                return "unanswered" if self.began else "refused"
        elif (status is not None and not (status == 200 and self.has_message)) or code in _NO_ANSWER:
            return "unanswered"
        # Servers also give this code for a result that is off the tool's schema, by when the tool has run.
        ambiguous = code == types.INVALID_PARAMS and self.checks_output
        return "refused" if code in _REFUSALS and not self.began and not ambiguous else "errored"


current_call: ContextVar[Exchange | None] = ContextVar("current_call", default=None)


async def note_response(response: httpx2.Response) -> None:
    """An event hook. The SDK sends each request in the context of its caller."""
    if (evidence := current_call.get()) is None:
        return
    evidence.began |= evidence.status == 200  # this one resumes the stream that an earlier one opened
    evidence.status = response.status_code
    evidence.has_message = response.headers.get("content-type", "").lower().startswith(_MESSAGES)
    if evidence.has_message and is_refusal(response.status_code):
        try:
            types.JSONRPCError.model_validate_json(await response.aread())
        except ValueError:
            evidence.has_message = False
