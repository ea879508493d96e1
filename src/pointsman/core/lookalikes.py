"""Arguments that a rule would miss and a tool might not, such as `Amount` beside `amount`."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from pointsman.core.expressions import expression, sources_in
from pointsman.core.policy import Policy
from pointsman.core.text import without_invisible
from pointsman.core.tools import ToolName

_FIELD = re.compile(r"""\.\??(\w+)\b(?!\s*\()|\[\??\s*["']([^"']+)["']\s*\]|["']([^"']+)["']\s+in\b""")


@lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    """Decoders variously ignore letter case, width, spaces, `_` and `-`."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", without_invisible(name)).casefold())


def _fields(templates: list[Any]) -> set[str]:
    read = (expression(source) for source in sources_in(templates))
    return {
        "".join(found) for each in read if "args" in each.variables for found in _FIELD.findall(each.text)
    }


@lru_cache(maxsize=4096)
def judged_fields(policy: Policy, tool: ToolName) -> frozenset[str]:
    """The fields of the arguments, at any depth, that the tool's rules and budgets read."""
    _, rules, budgets = policy.about(tool)
    return frozenset(_fields([[rule.when for _, rule in rules], [[each.sum, each.per] for each in budgets]]))


@lru_cache(maxsize=4096)
def _guarded_fields(policy: Policy, tool: ToolName) -> dict[str, set[str]]:
    contract, by_folded = policy.contract(tool), dict[str, set[str]]()
    for name in {
        *judged_fields(policy, tool),
        *_fields([contract.resource, contract.once_per]),
        *contract.filled,
    }:
        by_folded.setdefault(_folded(name), set()).add(name)
    return by_folded


def lookalike(policy: Policy, tool: ToolName, args: Any, declared: Collection[str]) -> tuple[str, str] | None:
    """A field that the tool's schema does not declare, and the one that the policy reads in its place."""
    guarded = _guarded_fields(policy, tool)
    waiting = [args] if guarded else []
    while waiting:
        if isinstance(each := waiting.pop(), dict):
            for name in each:
                meant = guarded.get(_folded(name)) if name not in declared and len(name) < 256 else None
                if meant and name not in meant:
                    return name, min(meant)
            waiting += each.values()
        elif isinstance(each, list):
            waiting += each
    return None
