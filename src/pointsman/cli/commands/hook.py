"""hook: Claude Code's PreToolUse hook.

The host lets a call through when its hook is late or crashes. So the clock starts first, the rest is imported
inside the guarded block, and every way out but a pass is exit status 2, which blocks.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

from click import option

from pointsman.cli.options import ANYWHERE, command
from pointsman.cli.session import Session
from pointsman.rules.errors import BadInput, PointsmanError
from pointsman.rules.text import visible

_BLOCK = 2
_LONGEST_WAIT_S = 86_400
_TO_FINISH_S = 10  # after the wait, for a slow store or server


def _block(reason: str) -> NoReturn:
    try:
        os.write(sys.stderr.fileno(), f"Pointsman: {visible(reason)}\n".encode(errors="replace"))
    finally:
        os._exit(_BLOCK)


@command(ANYWHERE, reports=False)
@option("--agent", metavar="NAME", help="Its name in rules and records. Default: claude-code.")
@option("--for", "person", metavar="PERSON", help="The person for whom it acts.")
@option(
    "--wait",
    type=float,
    metavar="SECONDS",
    default=0,
    help=f"How long to wait for a review, up to a day. The hook ends at most {_TO_FINISH_S} seconds later.",
)
def hook(session: Session, agent: str | None, person: str | None, wait: float) -> None:
    """Guard Claude Code's own tools, as its PreToolUse hook.

    It reads one call from standard input. Exit status 2 blocks that call.
    """
    try:
        if not 0 <= wait <= _LONGEST_WAIT_S:
            raise BadInput(f"--wait is 0 to {_LONGEST_WAIT_S} seconds.")
        until = time.monotonic() + wait
        late = threading.Timer(wait + _TO_FINISH_S, _block, ["No ruling came in time. Try the call again."])
        late.daemon = True
        late.start()
        signal.signal(signal.SIGTERM, lambda *_: _block("The hook was stopped. Try the call again."))
        import asyncio

        asyncio.run(_rule(session, agent, person, until))
    except PointsmanError as error:
        _block(f"This call was blocked. {error}")
    except BaseException as error:
        _block(f"This call was blocked, because the hook failed ({type(error).__name__}). Tell a person.")


async def _register_client(config: Path | None) -> None:
    from pointsman.config.load import load_config
    from pointsman.service.runtime import Runtime

    async with Runtime.open(load_config(config), "inspects") as runtime:
        runtime.register_client()


async def _rule(session: Session, agent: str | None, person: str | None, until: float) -> None:
    from pointsman.hook.claude_code import open_local, open_remote, read_use, rule
    from pointsman.keys.clients import Clients

    use = read_use(sys.stdin.buffer.read())
    if session.server:
        if agent or person or not os.environ.get("POINTSMAN_TOKEN"):
            raise BadInput("With a server, POINTSMAN_TOKEN names the agent. Set it; drop --agent and --for.")
        Clients().register()
        opening = open_remote(session.server, os.environ["POINTSMAN_TOKEN"])
    else:
        config = session.config
        # The agent can change folder, but must not choose its policy that way.
        if not config and not os.environ.get("POINTSMAN_CONFIG"):
            config = Path(os.environ.get("CLAUDE_PROJECT_DIR", ""), "pointsman.yaml")
        await _register_client(config)
        opening = open_local(config, agent or "claude-code", person)
    async with opening as backend:
        ruling = await rule(backend, use, lambda: until - time.monotonic())
    if ruling.refusal:
        _block(ruling.refusal)
    if ruling.edited is not None:  # else it says nothing, and the host's own permissions apply as before
        told = {
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow",
            "updatedInput": ruling.edited,
            "additionalContext": f"A reviewer edited this call. It ran with: {json.dumps(ruling.edited)}",
        }
        print(json.dumps({"hookSpecificOutput": told}), flush=True)
