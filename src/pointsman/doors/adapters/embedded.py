"""A guarded call with the whole engine in this process."""

import asyncio
import atexit
import copy
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pointsman.action import Action, Conflict
from pointsman.config.load import PYTHON_UPSTREAM, load_config
from pointsman.core.errors import BadInput
from pointsman.core.tools import Reply
from pointsman.doors.adapters.caller import Caller
from pointsman.doors.adapters.function import Function
from pointsman.engine import calls
from pointsman.engine.dispatch import dispatch_ready
from pointsman.engine.reconcile import can_reconcile, reconcile
from pointsman.engine.requests import Request
from pointsman.gateway import action_of
from pointsman.site import Site

_STEP_S = 0.2
_LEAST_PATIENCE_S = 5  # with less, a call could end before it had run what was approved
_CLOSING_S = 10
_sites: dict[tuple[int, Path], asyncio.Future[Site]] = {}  # by process and file
# SQLite in the child would count on its parent's locks, and could lose what it records.
_FORKED = "This process was forked after a guarded call. Fork before the first one, or use `spawn`."


class _ByCaller:
    """A function as a tool of one call. The process has no such tool, so nothing runs it unasked."""

    pinned = interruptible = False

    def __init__(self, function: Function, caller: Caller) -> None:
        self._function, self._caller = function, caller
        self.name, self.definition = function.tool.name, function.tool.definition

    async def reachable(self) -> bool:
        return True

    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        if self._function.is_async != self._caller.function.is_async:
            return await self._function.tool.call(args)
        return await self._caller.run(self._function, args)


async def _site(path: Path) -> Site:
    place, loop = (os.getpid(), path), asyncio.get_running_loop()

    async def keep_open(opened: asyncio.Future[Site], leaving: asyncio.Event) -> None:
        try:
            if PYTHON_UPSTREAM in (config := load_config(path)).spec.upstreams:
                raise BadInput(
                    f"Functions belong to the upstream `{PYTHON_UPSTREAM}`. Rename the file's one."
                )
            async with Site.open(config) as site:
                await site.connect()
                await site.work()
                site.ctx.left_running = True  # any thread may be in a function until the process ends
                opened.set_result(site)
                await leaving.wait()
        except Exception as error:
            del _sites[place]
            if not opened.done():
                opened.set_exception(error)

    def close(holder: asyncio.Task[None], leaving: asyncio.Event) -> None:
        if os.getpid() == place[0]:
            loop.call_soon_threadsafe(leaving.set)
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(asyncio.wait([holder]), loop).result(_CLOSING_S)

    if any(process != os.getpid() for process, _ in _sites):
        raise BadInput(_FORKED)
    if place not in _sites:
        _sites[place], leaving = loop.create_future(), asyncio.Event()
        atexit.register(close, loop.create_task(keep_open(_sites[place], leaving)), leaving)
    return await _sites[place]


def _for_caller(site: Site, caller: Caller, functions: Mapping[str, Function]) -> Site:
    policy = site.store.governance.policy
    # An undo is ordered by a person, so no caller waits for it.
    undoing = {each.undo.tool.rpartition("/")[2] for each in policy.spec.tools.values() if each.undo}
    site.ctx.catalog.replace(PYTHON_UPSTREAM, [functions[name].tool for name in undoing if name in functions])
    contract, catalog = policy.contract(caller.function.tool.name), site.ctx.catalog
    reads = [use.tool.rpartition("/")[2] for use in (contract.lookup, contract.watch) if use]
    for function in (*(functions[name] for name in reads if name in functions), caller.function):
        catalog = catalog.plus(_ByCaller(function, caller))
    view = copy.copy(site)
    view.ctx = replace(site.ctx, catalog=catalog)
    return view


async def call(
    path: Path, functions: Mapping[str, Function], caller: Caller, request: Request, review_s: float
) -> Action:
    site = _for_caller(await _site(path), caller, functions)
    ctx, review_ends = site.ctx, site.ctx.clock() + review_s
    answer, sending = await site.call(request, _STEP_S), True
    if answer.conflict:
        raise Conflict(answer.reason, answer.conflict, action_of(answer))
    patience_s = max(ctx.wait_s, _LEAST_PATIENCE_S)
    until = ctx.clock() + patience_s
    while (action := answer.action) and action.unfinished and not caller.gone:
        # However long its own function takes, a caller stays until that reply is recorded.
        own_attempt = sending and caller.asked
        if own_attempt or action.state == "held":
            until = ctx.clock() + patience_s
        over = ctx.clock() >= (review_ends if action.state == "held" else until)
        if over or (action.state == "unknown_manual" and not own_attempt):
            break
        if action.state == "ready":
            await dispatch_ready(ctx, action)
        elif action.state == "in_doubt" and not own_attempt and can_reconcile(ctx, action):
            await reconcile(ctx, action.id)
        elif action.state == "unknown_manual":
            await asyncio.sleep(_STEP_S)  # `wait` returns at once for this state
        sending = any(action.id == each for each, _ in ctx.sending)
        answer = await calls.wait(ctx, action.id, request.agent, _STEP_S)
    return action_of(answer)
