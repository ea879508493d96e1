"""The names that a store knows, with no upstream started, and whether a halt names one of them."""

import ast
import difflib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pointsman.config.load import Config
from pointsman.core.actions import ActionRecord
from pointsman.core.errors import Path as Keys
from pointsman.core.governance import Governance
from pointsman.core.spec import PolicySpec
from pointsman.core.tasks import TaskRecord
from pointsman.core.text import visible_json
from pointsman.core.tools import ToolName
from pointsman.engine.catalog import Catalog
from pointsman.ledger.fold import position_of
from pointsman.store.transaction import Transaction

Schemas = dict[ToolName, Any]  # each tool's input schema; None where that is not known

_RECENT = 2000  # actions in which to look for a near name


def is_glob(name: str) -> bool:
    return bool(set(name) & set("*?["))


def nearest(name: str, names: Collection[str], cutoff: float = 0.8) -> str | None:
    """Letter case, and two letters changing places, count for nothing."""
    folded = {each.casefold(): each for each in sorted(names)}
    jumbled = [each for each in folded if sorted(each) == sorted(name.casefold().strip())]
    close = difflib.get_close_matches(name.casefold(), folded, 1, cutoff) or jumbled
    return folded[close[0]] if close else None


def references(spec: PolicySpec) -> Iterator[tuple[Keys, str]]:
    """Each place where a policy, or a whole file, names a tool."""
    for name, contract in spec.tools.items():
        yield ("tools", name), name
        for key in ("lookup", "watch", "undo"):
            if use := getattr(contract, key):
                yield ("tools", name, key, "tool"), use.tool
    for section in ("rules", "budgets", "tests"):
        for number, item in enumerate(getattr(spec, section, ())):
            for name in [item.tool] if isinstance(item.tool, str) else item.tool:
                yield (section, number, "tool"), name


def recent_actions(tx: Transaction) -> list[ActionRecord]:
    latest = tx.select("kind = 'a' ORDER BY position DESC LIMIT ?", _RECENT)
    return [each for each in latest if isinstance(each, ActionRecord)]


def prefixes_of(governance: Governance) -> dict[str, str]:
    """Of each upstream, under its latest name."""
    return dict.fromkeys(governance.pins, "") | dict(each[0] for each in governance.names.histories.values())


def named_tools(governance: Governance) -> Iterator[ToolName]:
    for upstream, prefix in prefixes_of(governance).items():
        for name in (*governance.pins.get(upstream, ()), *governance.names.unpinned.get(upstream, ())):
            yield ToolName.of(upstream, name, prefix)


def pinned_tools(tx: Transaction, prefixes: dict[str, str]) -> Schemas:
    """Of the upstreams in `prefixes`."""
    pins, offered = tx.governance.pins, tx.governance.offered
    return {
        ToolName.of(upstream, name, prefix): tx.definition(digest).get("inputSchema")
        for upstream, prefix in prefixes.items()
        for name, digest in (pins.get(upstream, {}) | offered.get(upstream, {})).items()
    }


def _upstreams_tools(tx: Transaction, config: Config) -> Iterator[ToolName]:
    """The file is read as it stands, since a halt must work while it has a mistake."""
    declared, governance = config.file.document.get("upstreams"), tx.governance
    specs = {n: s for n, s in declared.items() if isinstance(s, dict)} if isinstance(declared, dict) else {}
    for upstream in specs or governance.pins:
        spec = specs.get(upstream, {})
        names = [*governance.pins.get(upstream, ()), *governance.offered.get(upstream, ())]
        if module := str(spec.get("python") or ""):
            names += _functions(
                config.folder / (module if module.endswith(".py") else f"{module.replace('.', '/')}.py")
            )
        yield from (ToolName.of(upstream, name, str(spec.get("prefix") or "")) for name in names)


def _functions(module: Path) -> list[str]:
    """Read from its text, so that none of it runs."""
    with suppress(OSError, SyntaxError, ValueError):
        body = ast.parse(module.read_bytes()).body
        for each in body:
            if isinstance(each, ast.Assign) and ast.unparse(each.targets[0]) == "__all__":
                return [str(name) for name in ast.literal_eval(each.value)]
        functions = [each.name for each in body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)]
        return [name for name in functions if not name.startswith("_")]
    return []


def _names_in(action: ActionRecord, kind: str) -> tuple[str, ...]:
    call = action.call
    return {"tool": call.tool.spellings(), "agent": (call.agent,), "task": (call.task,)}[kind]


def _ever_called(tx: Transaction, kind: str, name: str) -> bool:
    if kind == "agent":
        return bool(tx.select("agent = ? LIMIT 1", name))
    text = visible_json(name.rpartition("/")[2] if kind == "tool" else name)
    escaped = text.replace("!", "!!").replace("%", "!%").replace("_", "!_")
    pattern = f'%"{"name" if kind == "tool" else "task"}":{escaped}%'
    found = tx.select("kind = 'a' AND body LIKE ? ESCAPE '!' LIMIT ?", pattern, _RECENT)
    return any(isinstance(each, ActionRecord) and name in _names_in(each, kind) for each in found)


def _listed(tx: Transaction, kind: str, config: Config, catalog: Catalog) -> set[str]:
    if kind == "tool":
        tools = [*(each.name for each in catalog), *_upstreams_tools(tx, config), *named_tools(tx.governance)]
        return {name for tool in tools for name in tx.governance.names.spellings(tool)}
    if kind == "task":
        return {
            each.id
            for each in tx.select("kind = 't' ORDER BY position DESC LIMIT ?", _RECENT)
            if isinstance(each, TaskRecord)
        }
    roles = tx.governance.policy.spec.agent_roles
    return {*tx.governance.agents, *(name for names in roles.values() for name in names)}


def halt_doubts(tx: Transaction, scope: str, config: Config, catalog: Catalog) -> dict[str, Any]:
    """Nothing for a known name. Otherwise a `warning`, the `nearest` name, and whether it is `mistaken`.

    A program may register any function, and the first agent or task may have any name. So where no list
    could hold the name, and nothing is near it, it is not called a mistake.
    """
    kind, _, name = scope.partition(":")
    if not name or (kind == "task" and tx.task_named(name)):
        return {}
    listed = _listed(tx, kind, config, catalog)
    if name in listed:
        return {}
    seen = {each for action in recent_actions(tx) for each in _names_in(action, kind) if each}
    if name in seen or _ever_called(tx, kind, name):
        return {}
    ruled = {
        each for _, each in references(tx.governance.policy.spec) if kind == "tool" and not is_glob(each)
    }
    near = nearest(name, listed | seen, 0.75)
    if name in ruled and not near:
        return {}
    names = (listed | seen | ruled) - {name}
    begun = sorted(
        each for each in names if each.startswith(name.rstrip("*")) or each.endswith(name.lstrip("*"))
    )
    near = near or nearest(name, names, 0.75) or next(iter(begun), None)
    is_complete = bool(listed if kind == "tool" else names) or (
        kind == "task" and position_of(name) is not None
    )
    mistaken = bool(is_glob(name) or near or is_complete)
    exact = " A halt takes one exact name, and no glob." if is_glob(name) else ""
    return {
        "warning": f"No {kind} named `{name}` is known here.{exact}",
        "nearest": near or nearest(name, names, 0),
        "mistaken": mistaken,
    }
