"""A coding agent's own tools, under the policy. The host runs them; this only says whether it may."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from pointsman.adapters.function import action_words
from pointsman.rules.errors import BadInput
from pointsman.service.results import Action, Conflict

CWD = "_cwd"  # among the arguments, so that an approval holds only in the folder for which it was given
_POLL_S = 0.5  # nothing else in this process watches the store


class HookEvent(msgspec.Struct):
    hook_event_name: str
    tool_name: str
    tool_input: dict[str, Any]
    tool_use_id: str
    cwd: str
    session_id: str = ""
    permission_mode: str = ""


class Backend(NamedTuple):
    """The gateway that rules, in this process or on a server."""

    passport: Callable[..., Awaitable[Action]]
    wait: Callable[..., Awaitable[Action]]


class Ruling(NamedTuple):
    refusal: str = ""
    edited: dict[str, Any] | None = None  # the input that a reviewer approved instead


def read_use(text: bytes) -> HookEvent:
    try:
        use = msgspec.json.decode(text, type=HookEvent)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"Standard input is not a PreToolUse event: {error}.") from None
    if use.hook_event_name != "PreToolUse":
        raise BadInput("Register `pointsman hook` for PreToolUse only.")
    if CWD in use.tool_input:
        raise BadInput(f"A tool's input may not have `{CWD}`: the hook fills that in.")
    return use


@asynccontextmanager
async def open_local(config: Path | None, agent: str, person: str | None) -> AsyncIterator[Backend]:
    from pointsman.config.load import load_config
    from pointsman.gateway import Gateway
    from pointsman.service.runtime import Runtime

    async with Runtime.open(load_config(config)) as runtime:  # it starts no upstream
        gateway = Gateway(runtime)
        await runtime.catch_up()
        yield Backend(
            partial(gateway.passport, agent=agent, person=person), partial(gateway.wait, agent=agent)
        )


@asynccontextmanager
async def open_remote(url: str, token: str) -> AsyncIterator[Backend]:
    from pointsman.client import Client

    with Client(url, token) as client:
        in_thread: Callable[..., Awaitable[Action]] = asyncio.to_thread
        yield Backend(partial(in_thread, client.passport), partial(in_thread, client.wait))


async def rule(backend: Backend, use: HookEvent, seconds_left: Callable[[], float]) -> Ruling:
    args = use.tool_input | {CWD: use.cwd}
    context = {"session_id": use.session_id, "permission_mode": use.permission_mode}

    async def ask() -> Action:
        # First with no key, to find the review that an earlier try opened: a retry has a new ID.
        try:
            action = await backend.passport(use.tool_name, args, context=context, folder=use.cwd)
            if action.passport or action.state != "handed_over":
                return action
        except Conflict:
            pass  # running the tests twice is no mistake; `once_per` still refuses below
        return await backend.passport(
            use.tool_name, args, context=context, folder=use.cwd, key=use.tool_use_id
        )

    action = await ask()
    while action.state == "held" and (left := seconds_left()) > 0:
        action = await backend.wait(action.id, wait=min(left, _POLL_S))
        if action.state == "ready":
            action = await ask()
    if action.passport is None:
        ran = action.state in ("handed_over", "succeeded")
        return Ruling(f"This was let through once already, as {action.id}." if ran else action_words(action))
    if (edited := action.edited_args) is not None and edited.pop(CWD, None) != use.cwd:
        return Ruling(f"A reviewer approved {action.id} for another folder, and a hook cannot change that.")
    return Ruling(edited=edited)
