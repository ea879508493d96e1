"""plan run."""

import os
import signal
from dataclasses import asdict
from pathlib import Path

from click import argument, option

from pointsman.cli import typed
from pointsman.cli.connecting import reach_tools
from pointsman.cli.options import ANYWHERE, command, group
from pointsman.cli.output import REFUSED, WAITING, View, field
from pointsman.cli.render import with_next
from pointsman.cli.session import Session
from pointsman.config.files import YamlFile
from pointsman.core.errors import BadInput
from pointsman.engine.plans.submit import PlanRequest, submit_plan

_SERVERS_WAIT_S = 45
_AGAIN = "This plan ran just now, so nothing was sent again. To run it again on purpose, give a new --key."


@command(ANYWHERE)
@argument("file", required=False, type=typed.path)
@option("--agent", metavar="NAME", help="Who submits it. Default: agent.")
@option("--task", metavar="ID", default="", help="Go on with this task.")
@option("--key", metavar="TEXT", help="The same key is the same run.")
async def run(session: Session, file: Path | None, agent: str | None, task: str, key: str | None) -> int:
    """Submit a plan, drive it as far as it can go, and print its task.

    With --server, the server drives it, and POINTSMAN_TOKEN is the token of the agent that submits it.
    """
    if file is None and not task:
        raise BadInput("Name a plan's file, or a task to go on with: --task ID.")
    token = os.environ.get("POINTSMAN_TOKEN")
    if session.server and (agent or (file and not token)):
        raise BadInput("With a server, POINTSMAN_TOKEN names the agent. Set it, and drop --agent.")
    if session.server and token:
        view = _as_agent(session.server, token, file, task, key)
        lines = [
            f"{view['id']}  {view['state']}",
            *field("Track", view["track"]),
            *field("Why", view["reason"]),
        ]
    else:
        view = await (
            _followed(session, task) if session.server else _driven(session, file, agent, task, key)
        )
        lines = with_next(session, view)
    if view["replayed"] and not task and view["verdict"] in ("resolved", "rolled_back"):
        lines.append(_AGAIN)
    session.report(view, lines)
    if view["verdict"] == "resolved":
        return 0
    return REFUSED if view["verdict"] or view["track"] == "siding" or view["state"] == "closed" else WAITING


async def _driven(session: Session, file: Path | None, agent: str | None, task: str, key: str | None) -> View:
    source, replayed = YamlFile(file) if file else None, False
    async with session.desk("acts") as desk:
        ctx, shown = desk.site.ctx, await desk.show(task) if task else {}
        its_agent = shown.get("agent")
        await reach_tools(desk, None if source else shown)
        if source:
            request = PlanRequest(source.document, agent or its_agent or "agent", task=task, key=key)
            with source.located():
                record, replayed = await submit_plan(ctx, request)
            task = record.id
        signal.signal(signal.SIGTERM, lambda *_: setattr(ctx, "draining", True))
        view = await desk.follow(task, float("inf") if await desk.can_drive(task) else ctx.wait_s)
    return view | {"replayed": replayed}


async def _followed(session: Session, task: str) -> View:
    async with session.desk() as desk:
        view = await desk.follow(task, _SERVERS_WAIT_S)
    if view["kind"] != "task":
        raise BadInput(f"{task} is not a task. `pointsman task list` lists them.")
    return view | {"replayed": False}


def _as_agent(server: str, token: str, file: Path | None, task: str, key: str | None) -> View:
    from pointsman.client import Client

    with Client(server, token) as client:
        return asdict(client.plan(file, key=key, task=task or None) if file else client.task(task))


plan = group("Run several writes under one approval.", run=run)
