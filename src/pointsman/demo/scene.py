"""What every scenario needs: a scratch folder, the real command line and proxy, and a voice."""

import asyncio
import json
import os
import shlex
import sys
import tempfile
import textwrap
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp_types import CallToolResult, TextContent

from pointsman.rules.errors import BadInput, PointsmanError
from pointsman.rules.text import visible

_PROGRAM = (sys.executable, "-m", "pointsman")
# One process plays both the agent's client and the people, so only a passphrase can tell them apart.
_PASSPHRASE = "demo"
_AS_PERSON = dict.fromkeys(("POINTSMAN_PASSPHRASE", "POINTSMAN_NEW_PASSPHRASE"), _PASSPHRASE)


class Heard(NamedTuple):
    """What an agent hears from the proxy."""

    text: str
    id: str = ""  # of the action or task; empty for a read
    state: str = ""
    code: str = ""
    replayed: bool = False


@contextmanager
def _home_of_this_process(home: str) -> Iterator[None]:
    """A scenario may open its store here too."""
    before = os.environ.get("POINTSMAN_HOME", "")
    os.environ["POINTSMAN_HOME"] = home
    try:
        yield
    finally:
        os.environ["POINTSMAN_HOME"] = before


class Scene:
    def __init__(self, folder: Path) -> None:
        self.folder, self.config = folder, folder / "pointsman.yaml"
        self.stack = AsyncExitStack()  # for what must end before the folder goes
        # None of the user's own keys or settings reach the scenario.
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("POINTSMAN_")}
        self.env["POINTSMAN_HOME"] = str(folder / "home")
        self.env["POINTSMAN_DESKTOP"] = "off"
        self._steps = 0

    @classmethod
    @asynccontextmanager
    async def open(cls, keep: Path | None = None) -> AsyncIterator["Scene"]:
        if keep and keep.exists() and any(keep.iterdir()):
            raise BadInput(f"{keep} is not empty. Name a new folder.")
        with tempfile.TemporaryDirectory(prefix="pointsman-demo-", ignore_cleanup_errors=True) as scratch:
            scene = cls((keep or Path(scratch)).absolute())
            scene.folder.mkdir(parents=True, exist_ok=True)
            scene.stack.enter_context(_home_of_this_process(scene.env["POINTSMAN_HOME"]))
            try:
                yield scene
            finally:
                await scene.stack.aclose()  # not `async with`: a task group would wrap the error
            if keep and (scene.folder / "home").exists():
                scene.say(
                    f"The scripted people's keys in {keep / 'home'} have the passphrase `{_PASSPHRASE}`."
                )

    def say(self, text: str = "", indent: int = 0) -> None:
        for line in text.rstrip("\n").split("\n"):
            click.echo(f"{' ' * indent}{visible(line)}".rstrip())

    def step(self, title: str) -> None:
        self._steps += 1
        click.secho(f"\n{self._steps}. {visible(title)}", bold=True)

    def expect(self, seen: Any, wanted: Any, what: str) -> None:
        """A scenario stops rather than tell of something that did not happen."""
        if seen != wanted:
            raise PointsmanError(f"The scenario went wrong: {what} is {seen!r}, not {wanted!r}.")

    def write(self, name: str, text: str) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())

    async def start(self, module: str, *words: str, **env: str) -> "Process":
        """Run a module in a process of its own, until the scenario ends."""
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", module, *words, cwd=self.folder, env=self.env | env, stdout=PIPE
        )
        self.stack.push_async_callback((started := Process(process)).stop)
        return started

    async def run(self, *words: str, status: int = 0, show: bool = True, to: str | None = None) -> str:
        """Run a command, and return what it wrote. `to` names a file for that."""
        if show:
            self.say(f"$ pointsman {shlex.join(words)}" + (f" > {to}" if to else ""), 3)
        env = self.env | _AS_PERSON
        process = await asyncio.create_subprocess_exec(
            *_PROGRAM, *words, cwd=self.folder, env=env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
        output, errors = (data.decode() for data in await process.communicate())
        if to:
            self.write(to, output)
        if (shown := errors if to else output + errors) and (show or process.returncode != status):
            self.say(shown, 3)
        self.expect(process.returncode, status, f"the exit status of `pointsman {words[0]}`")
        return output

    async def json(self, *words: str, status: int = 0) -> Any:
        return json.loads(await self.run(*words, "--json", status=status, show=False))

    async def agent(self, name: str, log: str | None = None) -> "McpAgent":
        """An MCP client on a proxy process of its own, until the scenario ends. `log` takes its chatter."""
        program, *args = (*_PROGRAM, "proxy", "--agent", name)
        proxy = StdioServerParameters(command=program, args=args, cwd=self.folder, env=self.env)
        usual = sys.__stderr__ or sys.stderr
        errors = self.stack.enter_context((self.folder / log).open("w")) if log else usual
        return McpAgent(self, name, await self.stack.enter_async_context(Client(stdio_client(proxy, errors))))


class Process:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process, self.wait = process, process.wait

    async def line(self) -> str:
        """The next that it writes, or nothing once it has ended."""
        return (await self._process.stdout.readline()).decode() if self._process.stdout else ""

    async def stop(self) -> None:
        if self._process.returncode is None:
            self._process.terminate()
        await self.wait()


class McpAgent:
    def __init__(self, scene: Scene, name: str, client: Client) -> None:
        self._scene, self.name, self.client = scene, name, client

    async def call(self, tool: str, args: dict[str, Any], *, show: bool = True) -> Heard:
        if show:
            self._scene.say(f"{self.name} > {tool} {json.dumps(args, ensure_ascii=False)}", 3)
        answer = _answer(await self.client.call_tool(tool, args))
        if show:
            lead = f"{self.name} < "
            wrapped = textwrap.fill(answer.text, 104, initial_indent=lead, subsequent_indent=" " * len(lead))
            self._scene.say(wrapped, 3)
        return answer

    async def value(self, tool: str, /, **args: Any) -> Any:
        """The result of a call that is not shown, and must work."""
        heard = await self.call(tool, args, show=False)
        worked = heard.state in ("", "succeeded") and heard.text.startswith("{")
        self._scene.expect(worked, True, f"the success of {tool} ({heard.text})")
        return json.loads(heard.text)

    async def plan(self, plan: dict[str, Any]) -> Heard:
        return await self.call("pointsman_plan", plan, show=False)


def _answer(result: CallToolResult) -> Heard:
    text = "\n".join(block.text for block in result.content if isinstance(block, TextContent))
    meta = result.meta or {}
    about = meta.get("pointsman/action") or meta.get("pointsman/task") or {}
    return Heard(text, **{name: about[name] for name in Heard._fields if about.get(name)})
