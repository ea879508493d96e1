import sys

import httpx2
import pytest

from pointsman.rules.errors import BadInput, NotFound
from pointsman.rules.tools import ToolName
from pointsman.upstreams.python import PythonTool

TOOLS = '''
from os.path import basename

def add(a: int, b: int = 1) -> int:
    """Add."""
    print("adding")
    return a + b

def _hidden(): ...
'''
PLUGIN = """
from contextlib import asynccontextmanager

@asynccontextmanager
async def connect(greeting):
    async def greet(name: str) -> str:
        return f"{greeting}, {name}"
    yield [greet]
"""


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("location", ["sums_of_mine.py", "sums_of_mine"])
async def test_a_modules_own_public_functions_are_its_tools(opened, project, location):
    (project.folder / "sums_of_mine.py").write_text(TOOLS)
    gateway = await opened(f"upstreams: {{own: {{python: {location}, prefix: my_}}}}")
    assert (await gateway.call("my_add", {"a": 2})).result == 3
    assert (await gateway.call("my_add", {"a": "x"})).code == "invalid_arguments"
    for name in ("my_basename", "my__hidden"):
        with pytest.raises(NotFound):
            await gateway.call(name)


async def test_all_chooses_and_names_the_tools(opened, project):
    (project.folder / "tools.py").write_text(TOOLS + "plus = add\n__all__ = ['plus']")
    gateway = await opened("upstreams: {own: {python: tools.py}}")
    assert (await gateway.call("plus", {"a": 2})).result == 3
    with pytest.raises(NotFound):
        await gateway.call("add")


async def test_a_function_that_prints_does_not_break_the_proxy(project):
    (project.folder / "tools.py").write_text("print('loading')\n" + TOOLS)
    project.write("default: allow\nupstreams: {own: {python: tools.py}}")
    assert project.json("check")["tools"][0]["tool"] == "add"
    async with project.proxy() as client:
        assert (await client.call_tool("add", {"a": 2})).content[0].text == "3"


async def test_a_plugin_is_found_by_its_entry_point(opened, tmp_path):
    (tmp_path / "greeter_plugin.py").write_text(PLUGIN)
    (info := tmp_path / "greeter-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: greeter\nVersion: 1")
    (info / "entry_points.txt").write_text("[pointsman.upstreams]\ngreeter = greeter_plugin:connect")
    sys.path.append(str(tmp_path))
    gateway = await opened("upstreams: {hello: {plugin: greeter, settings: {greeting: Hi}}}")
    assert (await gateway.call("greet", {"name": "Ann"})).result == "Hi, Ann"
    with pytest.raises(BadInput, match="Did you mean `greeter`"):
        await opened("upstreams: {hello: {plugin: greter}}")


@pytest.mark.parametrize(
    ("source", "words"), [(None, "no file"), ("", "no public function"), ("def (", "SyntaxError.*line 1")]
)
async def test_a_module_that_cannot_serve_says_why(opened, project, source, words):
    if source is not None:
        (project.folder / "tools.py").write_text(source)
    with pytest.raises(BadInput, match=words):
        await opened("upstreams: {own: {python: tools.py}}")


class ConnectAccountTimeout(Exception):
    """Named like a broken connection."""


class Oops(TimeoutError):
    pass


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ConnectAccountTimeout("timed out"), "error"),
        (ValueError("connection refused"), "error"),
        (Oops(), "lost"),
        (httpx2.RemoteProtocolError("x"), "lost"),
        (ExceptionGroup("x", [BrokenPipeError()]), "lost"),
    ],
)
async def test_an_exceptions_type_can_add_doubt_and_its_name_decides_nothing(error, kind):
    def pay():
        raise error

    reply = await PythonTool(ToolName("pay", "own"), pay).call({})
    assert (reply.kind, reply.acted) == (kind, None)


async def test_only_arguments_that_do_not_bind_rule_out_an_effect():
    tool = PythonTool(ToolName("pay", "own"), lambda amount: amount + 1)
    replies = [await tool.call(args) for args in ({}, {"amount": 1, "more": 2}, {"amount": "1"})]
    assert [(reply.kind, reply.acted) for reply in replies] == [("unsent", None)] * 2 + [("error", None)]
