"""A guarded call that a server rules on and records, and this process runs."""

import asyncio
import logging
import time
from dataclasses import replace

from pointsman.adapters.embedded import CallingThread
from pointsman.client import Client
from pointsman.rules.errors import PointsmanError
from pointsman.rules.tools import Reply
from pointsman.service.results import Action

_POLL_S = 0.5
_PAUSES_S = (0.5, 2, 5)  # between tries to report


async def call(client: Client, caller: CallingThread, key: str | None, review_s: float) -> Action:
    function, args, until = caller.function, caller.arguments.recorded, time.monotonic() + review_s
    action = await asyncio.to_thread(client.passport, function.name, args, key=key)
    while action.state == "held" and time.monotonic() < until and not caller.gone:
        await asyncio.sleep(_POLL_S)
        action = await asyncio.to_thread(client.wait, action.id or "", wait=0)
        if action.state == "ready" and not caller.gone:
            action = await asyncio.to_thread(client.passport, function.name, args, key=key)
    if action.passport is None:
        return action
    reply = await caller.run(function, args if action.edited_args is None else action.edited_args)
    # What broke off may still be under way, so it stays handed over.
    if reply.kind != "lost":
        state = "succeeded" if reply.kind == "ok" else "failed"
        reported = await _report(client, action.id or "", reply)
        action = reported or replace(action, state=state, error=reply.error)
    return replace(action, passport=None)


async def _report(client: Client, action_id: str, reply: Reply) -> Action | None:
    """The function has run, so its caller gets the outcome even if the server never hears of it."""
    for pause_s in (*_PAUSES_S, 0):
        try:
            return await asyncio.to_thread(
                client.report,
                action_id,
                succeeded=reply.kind == "ok",
                result=reply.value,
                error=reply.error,
                no_effect=reply.kind == "unsent" or reply.acted == "no",
            )
        except PointsmanError as error:
            if not pause_s or error.code not in ("unreachable", "store_unavailable", "too_many"):
                logging.getLogger("pointsman").warning("%s ran, but was not reported. %s", action_id, error)
                break
        await asyncio.sleep(pause_s)
    return None
