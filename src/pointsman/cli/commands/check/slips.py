"""What a valid file says that its writer probably did not mean."""

import difflib
from collections.abc import Iterator
from typing import Any

from pointsman.cli.commands.check.decisions import tool_named
from pointsman.config.load import PYTHON_UPSTREAM, Config
from pointsman.core.errors import Mistake
from pointsman.core.expressions import expression, sources_in
from pointsman.core.governance import Governance
from pointsman.core.policy import Policy
from pointsman.core.reviews import can_fill
from pointsman.core.text import suggestion
from pointsman.core.tools import ToolName
from pointsman.engine.catalog import Listed
from pointsman.identity.home import Home
from pointsman.identity.keys import is_locked

Place = tuple[str | int, ...]


def warnings(config: Config, governance: Governance, listed: list[Listed]) -> Iterator[str]:
    policy, people, tools = config.policy, list(governance.people.values()), [each.name for each in listed]
    mistakes = [
        *(mistake for mistake, _ in unknown_names(config, tools)),
        *_misspelt_arguments(policy, listed),
    ]
    yield from (f"Line {config.file.line(mistake.path)}: {mistake.problem}" for mistake in mistakes)
    yield from _of_contracts(config, tools)
    for grade in dict.fromkeys([policy.spec.default, *(rule.then for rule in policy.spec.rules)]):
        if grade and grade not in ("allow", "deny") and not can_fill(policy.roles(grade), people):
            roles = ", ".join(policy.roles(grade))
            yield f"No {grade} review can pass: it needs a different person enrolled for each of {roles}."
    if policy.spec.mode == "observe":
        yield "`mode: observe` is on: no rule or budget holds or denies anything."
    if changed := [name for offered in governance.offered.values() for name in offered]:
        yield f"New or changed, and so refused until `pointsman tools accept`: {', '.join(changed)}."
    if open_keys := [p.name for p in people if (path := Home().private_key(p.keys)) and not is_locked(path)]:
        risk = "an agent with a shell in this account could sign with it"
        yield f"The key of {', '.join(open_keys)} has no passphrase: {risk}."


def _of_contracts(config: Config, tools: list[ToolName]) -> Iterator[str]:
    for name, contract in config.spec.tools.items():
        for key, use in (("lookup", contract.lookup), ("watch", contract.watch)):
            if use and config.policy.contract(tool_named(use.tool, tools)).effect != "read":
                yield f"The {key} of {name} calls {use.tool} unreviewed, which is not `effect: read`."
        if contract.settles_within and not contract.lookup:
            yield f"`settles_within` of {name} does nothing without a `lookup`."


def references(config: Config) -> Iterator[tuple[Place, str]]:
    """Each place where the file names a tool."""
    for name, contract in config.spec.tools.items():
        yield ("tools", name), name
        for key in ("lookup", "watch", "undo"):
            if use := getattr(contract, key):
                yield ("tools", name, key, "tool"), use.tool
    for section in ("rules", "budgets", "tests"):
        for number, item in enumerate(getattr(config.spec, section)):
            for name in [item.tool] if isinstance(item.tool, str) else item.tool:
                yield (section, number, "tool"), name


def unknown_names(config: Config, tools: list[ToolName]) -> Iterator[tuple[Mistake, bool]]:
    """Each name that no upstream has, and whether it is surely a slip, not a Python function."""
    names = {spelling for tool in tools for spelling in tool.spellings()}
    for place, name in references(config) if names else ():
        if name not in names and not set(name) & set("*?[") and not name.startswith(f"{PYTHON_UPSTREAM}/"):
            is_slip = bool(difflib.get_close_matches(name, names, 1, 0.8))
            advice = suggestion(name, names) if is_slip else "If it is a Python function, all is well."
            yield Mistake(place, f"no upstream has a tool `{name}`. {advice}"), is_slip


def _misspelt_arguments(policy: Policy, tools: list[Listed]) -> Iterator[Mistake]:
    """A misspelt secret would go unmasked. Only near misses count: a schema need not list every argument."""
    known: dict[tuple[Place, str], set[str]] = {}
    for tool in tools:
        fields = set(_fields(tool.tool.definition))
        for use in _uses(policy, tool):
            known.setdefault(use, set()).update(fields)
    for (place, name), fields in known.items():
        if name not in fields and (nearest := difflib.get_close_matches(name, fields, 1, 0.75)):
            yield Mistake(place, f"the tool has no argument `{name}`. Did you mean `{nearest[0]}`?")


def _fields(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(schema.get("properties"), dict):
            yield from schema["properties"]
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _fields(part)


def _uses(policy: Policy, tool: Listed) -> Iterator[tuple[Place, str]]:
    contract, rules, budgets = policy.about(tool.name)
    at = ("tools", next((name for name in tool.name.spellings() if name in policy.spec.tools), ""))
    for key in ("secrets", "disclose"):
        yield from (((*at, key), name) for name in getattr(contract, key))
    if contract.key_arg:
        yield (*at, "key_arg"), contract.key_arg
    templates: dict[Place, Any] = {(*at, key): getattr(contract, key) for key in ("resource", "once_per")}
    templates |= {("rules", number - 1, "when"): rule.when for number, rule in rules}
    templates |= {("budgets", policy.spec.budgets.index(each)): [each.per, each.sum] for each in budgets}
    for place, template in templates.items():
        for source in sources_in(template):
            read = sorted(expression(source).references)
            yield from ((place, name) for part, name in read if part == "args")
