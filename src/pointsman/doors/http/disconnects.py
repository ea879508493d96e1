"""Noticing that an agent has hung up, so that the result which it never heard is still owed to it."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_WATCHED_AFTER_S = 0.01  # most requests are answered sooner, and need no task of their own


async def until_disconnect(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Cancel the request's handler if its client goes first. What it has dispatched goes on."""
    loop, watchers = asyncio.get_running_loop(), list[asyncio.Task[None]]()
    has_body = answered = False

    async def watch() -> None:
        while not has_body and scope["method"] != "GET":
            await asyncio.sleep(_WATCHED_AFTER_S)
        while (await receive())["type"] != "http.disconnect":
            pass
        if not answered:
            patience.reschedule(0)

    async def noting_receive() -> Message:
        nonlocal has_body
        message = await receive()
        has_body = not message.get("more_body")
        return message

    async def noting_send(message: Message) -> None:
        nonlocal answered
        answered = message["type"] == "http.response.body" and not message.get("more_body")
        await send(message)

    timer = loop.call_later(_WATCHED_AFTER_S, lambda: watchers.append(loop.create_task(watch())))
    try:
        async with asyncio.timeout(None) as patience:
            await app(scope, noting_receive, noting_send)
    except TimeoutError:
        if not patience.expired():
            raise
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()
