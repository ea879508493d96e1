"""A sandbox's functions as tools."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pointsman.config.sandbox import SandboxSpec
from pointsman.core.tools import Reply, ToolName
from pointsman.upstreams.python import PythonTool
from pointsman.upstreams.sandbox.lab import Lab


class _LabTool(PythonTool):
    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        """A run that fails has changed nothing outside its own folder."""
        reply = await super().call(args, relay)
        return replace(reply, acted="no") if reply.kind == "error" else reply


def lab_tools(spec: SandboxSpec, folder: Path, named: Callable[[str], ToolName]) -> list[_LabTool]:
    lab = Lab(spec, folder)
    functions = (lab.inspect_inputs, lab.run_experiment, lab.inspect_run, lab.discard_run)
    tools = {each.__name__: _LabTool(named(each.__name__), each) for each in functions}
    commands, variables = ", ".join(spec.commands), ", ".join(spec.variables) or "none"
    run = tools["run_experiment"].definition
    run["description"] = f"{run['description']}\nCommands: {commands}. Variables: {variables}."
    return list(tools.values())
