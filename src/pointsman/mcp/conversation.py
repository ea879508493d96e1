"""A call during which an upstream may ask the client for something.

An older client is asked directly. A newer one is answered `input_required`, and calls again with the answer
while the first call waits here, so that nothing is sent twice.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

import mcp_types as types
from mcp.shared.exceptions import MCPError

_ANSWER_WITHIN_S = 600
_KINDS: dict[type, tuple[str, Any]] = {
    types.ListRootsRequest: ("roots", types.ListRootsResult),
    types.ElicitRequest: ("elicitation", types.ElicitResult),
    types.CreateMessageRequest: ("sampling", types.CreateMessageResult),
}


class _Question(NamedTuple):
    request: Any
    answer: asyncio.Future[Any]


class Conversation:
    def __init__(self, session: Any, work: "Work") -> None:
        self.session = session
        self._over = False
        self._questions: asyncio.Queue[_Question | None] = asyncio.Queue()  # None once the work is done
        self._task = asyncio.create_task(work(self))
        self._task.add_done_callback(lambda _: self._questions.put_nowait(None))

    async def next_turn(self) -> types.CallToolResult | _Question:
        try:
            question = await self._questions.get()
        except asyncio.CancelledError:
            self._over = True
            self._task.cancel()  # only the waiting: a dispatch belongs to the engine
            raise
        if question and not self._task.done():
            return question
        self._over = True
        return self._task.result()

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        with suppress(Exception):  # a caller that has gone must not disturb the call
            await self.session.report_progress(progress, total, message)

    async def ask(self, question: Any) -> Any:
        """None if the client cannot or does not answer."""
        capability, result_type = _KINDS[type(question)]
        if self._over or getattr(self.session.client_capabilities, capability, None) is None:
            return None
        with suppress(Exception):
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                if self.session.can_send_request:
                    return await self.session.send_request(question, result_type)
                answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
                self._questions.put_nowait(_Question(question, answer))
                return given if isinstance(given := await answer, result_type) else None
        return None


Work = Callable[[Conversation], Coroutine[Any, Any, types.CallToolResult]]


class Conversations:
    def __init__(self) -> None:
        self._parked: dict[tuple[str, str], tuple[Conversation, _Question]] = {}  # by agent and state

    async def hold(
        self, session: Any, params: types.CallToolRequestParams, agent: str, work: Work
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.request_state is None:
            conversation = Conversation(session, work)
        elif parked := self._parked.pop((agent, params.request_state), None):
            conversation, question = parked
            conversation.session = session
            if not question.answer.done():
                question.answer.set_result((params.input_responses or {}).get("answer"))
        else:
            words = "That requestState is used or has lapsed. Make the call again."
            raise MCPError(types.INVALID_PARAMS, words)
        if not isinstance(turn := await conversation.next_turn(), _Question):
            return turn
        state = secrets.token_urlsafe(24)
        self._parked[agent, state] = conversation, turn
        asyncio.get_running_loop().call_later(_ANSWER_WITHIN_S, self._parked.pop, (agent, state), None)
        return types.InputRequiredResult(input_requests={"answer": turn.request}, request_state=state)
