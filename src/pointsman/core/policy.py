"""What a policy decides about a call."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec

from pointsman.core.canonical import digest
from pointsman.core.expressions import ExpressionError, Variables, expression
from pointsman.core.spec import STRICTNESS, Budget, Contract, PolicySpec, Rule, Ruling
from pointsman.core.text import millis
from pointsman.core.tools import ToolName

ANYONE = "*"
_ROLES: dict[Ruling, list[str]] = {
    "allow": [ANYONE],  # where a person must sign although no grade asks for one
    "gentle": ["owner"],
    "medium": ["owner", "professional"],
    "steep": ["owner", "professional", "public"],
}
_UNDECLARED = Contract()
_TOOLS_KEPT = 4096  # an agent that runs a tool elsewhere may give it any name
Unknown = Collection[tuple[str, str]]


class Decision(NamedTuple):
    ruling: Ruling
    reason: str
    deadline_ms: int
    observed: Ruling | None = None  # what an observing policy would have ruled


class ToolPolicy(NamedTuple):
    """The part of a policy that concerns one tool."""

    contract: Contract
    rules: list[tuple[int, Rule]]  # numbered from 1
    budgets: list[Budget]


def strictest(rulings: Iterable[Ruling]) -> Ruling:
    return max(rulings, key=STRICTNESS.__getitem__)


def matches(patterns: str | list[str], tool: ToolName) -> bool:
    listed = [patterns] if isinstance(patterns, str) else patterns
    return any(fnmatchcase(name, pattern) for pattern in listed for name in tool.spellings())


class Policy:
    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self.about = lru_cache(_TOOLS_KEPT)(self._about)
        self.contract = lru_cache(_TOOLS_KEPT)(self._contract)

    @cached_property
    def digest(self) -> str:
        return digest(self.document)

    @cached_property
    def spec(self) -> PolicySpec:
        return msgspec.convert(self.document, PolicySpec)

    def roles(self, grade: Ruling) -> list[str]:
        return list((_ROLES | self.spec.grades)[grade])

    def _about(self, tool: ToolName) -> ToolPolicy:
        spec = self.spec
        return ToolPolicy(
            self.contract(tool),
            [(number, rule) for number, rule in enumerate(spec.rules, 1) if matches(rule.tool, tool)],
            [budget for budget in spec.budgets if matches(budget.tool, tool)],
        )

    def _contract(self, tool: ToolName) -> Contract:
        tools = self.spec.tools
        return next((tools[name] for name in tool.spellings() if name in tools), _UNDECLARED)

    def decide(self, tool: ToolName, variables: Variables, unknown: Unknown = ()) -> Decision:
        """A rule that reads something `unknown`, such as an argument that a plan binds later, gives steep."""
        decision = self._enforce(tool, variables, unknown)
        if self.spec.mode == "observe" and decision.ruling != "allow":
            return decision._replace(ruling="allow", observed=decision.ruling)
        return decision

    def _enforce(self, tool: ToolName, variables: Variables, unknown: Unknown) -> Decision:
        contract, rules, _ = self.about(tool)
        deadline_ms = millis(self.spec.review_deadline)
        matched: list[tuple[Ruling, int, Rule]] = []
        for number, rule in rules:
            try:
                if rule.then and unknown and expression(rule.when).reads_any(unknown):
                    matched.append(
                        ("steep", number, Rule(reason=f"Rule {number} reads what is not yet known."))
                    )
                elif rule.then and (rule.when is True or variables.holds(rule.when)):
                    matched.append((rule.then, number, rule))
            except ExpressionError as error:
                return Decision("deny", f"Rule {number}: {error}.", deadline_ms)
        if not matched:
            if contract.effect == "read":
                return Decision("allow", "It is a read, and no rule matches.", deadline_ms)
            return Decision(self.spec.default, "No rule matches, so the default applies.", deadline_ms)
        ruling, number, rule = max(matched, key=lambda match: STRICTNESS[match[0]])
        deadlines = [millis(other.deadline) for _, _, other in matched if other.deadline]
        condition = "" if rule.when is True else f": {rule.when}"
        reason = rule.reason or f"Rule {number} matches{condition}."
        return Decision(ruling, reason, min(deadlines, default=deadline_ms))
