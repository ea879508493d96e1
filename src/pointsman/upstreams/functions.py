"""Python functions as an upstream: those of a module, or those that another package's plugin gives."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from pointsman.config.upstreams import UpstreamSpec
from pointsman.core.canonical import sha256
from pointsman.core.errors import BadInput
from pointsman.core.text import suggestion

ENTRY_POINTS = "pointsman.upstreams"
Functions = Mapping[str, Callable[..., Any]]


async def functions_of(spec: UpstreamSpec, folder: Path, stack: AsyncExitStack) -> Functions:
    if spec.python:
        return _of_module(spec.python, folder)
    installed, plugin = entry_points(group=ENTRY_POINTS), spec.plugin or ""
    if plugin not in installed.names:
        others = suggestion(plugin, installed.names)
        raise BadInput(f"no installed package has the plugin `{plugin}`. {others} Install its package.")
    functions = await stack.enter_async_context(installed[plugin].load()(**spec.settings))
    return {function.__name__: function for function in functions}


def _of_module(location: str, folder: Path) -> Functions:
    """Those named in `__all__`, or else the public ones that the module itself defines."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that a file called token.py hides nothing
    with redirect_stdout(sys.stderr):  # standard output may be carrying JSON
        module = (
            _run_file(folder / location) if location.endswith(".py") else importlib.import_module(location)
        )
    members = {name: each for name, each in vars(module).items() if inspect.isroutine(each)}
    own = [n for n, each in members.items() if each.__module__ == module.__name__ and not n.startswith("_")]
    functions = {name: members[name] for name in getattr(module, "__all__", own) if name in members}
    if not functions:
        raise BadInput(f"`{location}` has no public function. Define one, or name some in `__all__`.")
    return functions


def _run_file(path: Path) -> ModuleType:
    name = f"{path.stem}_{sha256(bytes(path))[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise BadInput(f"there is no file {path}. Check `python`.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
