"""Starting the observers that a configuration asks for."""

import asyncio
import sys
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING

from pointsman.config.load import Config
from pointsman.engine.context import Context
from pointsman.rules.errors import PointsmanError

if TYPE_CHECKING:
    from pointsman.service.telemetry import Telemetry


async def start_notifiers(config: Config, ctx: Context, stack: AsyncExitStack) -> None:
    if not config.spec.notify:
        return
    from pointsman.service.notifications import start, targets_of

    for number, target in enumerate(targets_of(config)):
        await start(ctx, config, f"notify[{number}]", target, config.public_url or None, stack)


def start_telemetry(config: Config, ctx: Context, stack: AsyncExitStack) -> "Telemetry | None":
    """Also for a program that uses OpenTelemetry itself. Any other pays nothing for it."""
    if config.spec.telemetry is None and "opentelemetry.sdk.trace" not in sys.modules:
        return None
    from pointsman.service.telemetry import exporting

    telemetry, logged = stack.enter_context(exporting(config)), ctx.store.size
    ctx.trace = telemetry.attempt

    async def log_events() -> None:
        nonlocal logged
        with suppress(PointsmanError):
            logged = await telemetry.log_events(ctx, logged)

    async def keep_logging() -> None:
        while True:
            await ctx.store.grows(logged, 60)
            await asyncio.sleep(0.5)
            await log_events()

    if config.spec.telemetry is not None:
        ctx.spawn(keep_logging())
        stack.push_async_callback(log_events)
    return telemetry
