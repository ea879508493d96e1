"""What a policy decides about a call, and the arguments that its rules would miss."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec

from pointsman.rules.canonical import digest
from pointsman.rules.expressions import ExpressionError, Variables, expression, sources_in
from pointsman.rules.spec import STRICTNESS, Budget, Contract, PolicySpec, Rule, Ruling
from pointsman.rules.text import millis, without_invisible
from pointsman.rules.tools import Names, ToolName
from pointsman.rules.versions import VERSION

ANYONE = "*"
_UNDECLARED = Contract()
_NO_NAMES = Names()
_TOOLS_KEPT = 4096  # an agent that runs a tool elsewhere may give it any name
_FIELD = re.compile(r"""\.\??(\w+)\b(?!\s*\()|\[\??\s*["']([^"']+)["']\s*\]|["']([^"']+)["']\s+in\b""")
_ROLES: dict[Ruling, list[str]] = {
    "allow": [ANYONE],  # where a person must sign although no grade asks for one
    "gentle": ["owner"],
    "medium": ["owner", "professional"],
    "steep": ["owner", "professional", "public"],
}
Unknown = Collection[tuple[str, str]]


class Decision(NamedTuple):
    ruling: Ruling
    reason: str
    deadline_ms: int
    observed: Ruling | None = None  # what an observing policy would have ruled
    also: tuple[Ruling, ...] = ()  # the lesser grades of other rules that match

    @property
    def grades(self) -> tuple[Ruling, ...]:
        return (self.ruling, *self.also)


class ToolPolicy(NamedTuple):
    """The part of a policy that concerns one tool."""

    contract: Contract
    rules: list[tuple[int, Rule]]  # numbered from 1
    budgets: list[Budget]


def strictest(rulings: Iterable[Ruling]) -> Ruling:
    return max(rulings, key=STRICTNESS.__getitem__)


def matches(patterns: str | list[str], tool: ToolName, names: Names = _NO_NAMES) -> bool:
    listed = [patterns] if isinstance(patterns, str) else patterns
    return any(fnmatchcase(name, pattern) for name in names.spellings(tool) for pattern in listed)


class Policy:
    def __init__(self, document: dict[str, Any], names: Names = _NO_NAMES, version: int = VERSION) -> None:
        self.document, self.names, self.version = document, names, version
        self.about = lru_cache(_TOOLS_KEPT)(self._about)
        self.contract = lru_cache(_TOOLS_KEPT)(self._contract)

    @cached_property
    def digest(self) -> str:
        return digest(self.document)

    @cached_property
    def spec(self) -> PolicySpec:
        return msgspec.convert(self.document, PolicySpec)

    def roles(self, *grades: Ruling) -> list[str]:
        """For each role, the largest number of people that any of the grades needs."""
        by_grade, roles = _ROLES | self.spec.grades, list[str]()
        for grade in [grade for grade in grades if grade != "allow"] or grades[:1]:
            roles += (Counter(by_grade[grade]) - Counter(roles)).elements() if roles else by_grade[grade]
        return roles

    def _about(self, tool: ToolName) -> ToolPolicy:
        spec, names = self.spec, self.names
        return ToolPolicy(
            self.contract(tool),
            [(number, rule) for number, rule in enumerate(spec.rules, 1) if matches(rule.tool, tool, names)],
            [budget for budget in spec.budgets if matches(budget.tool, tool, names)],
        )

    def _contract(self, tool: ToolName) -> Contract:
        tools = self.spec.tools
        return next((tools[name] for name in self.names.spellings(tool) if name in tools), _UNDECLARED)

    def decide(self, tool: ToolName, variables: Variables, unknown: Unknown = ()) -> Decision:
        """A rule that reads something `unknown`, such as an argument that a plan binds later, gives steep."""
        decision = self._enforce(tool, variables, unknown)
        if self.spec.mode == "observe" and decision.ruling != "allow":
            return decision._replace(ruling="allow", observed=decision.ruling, also=())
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
                elif rule.then and (rule.when is True or self._holds(rule, tool, variables)):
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
        also = {then for then, _, _ in matched} - {"allow", ruling} if self.version > 1 else set()
        lesser = sorted(also, key=STRICTNESS.__getitem__, reverse=True)
        return Decision(ruling, reason, min(deadlines, default=deadline_ms), also=tuple(lesser))

    def _holds(self, rule: Rule, tool: ToolName, variables: Variables) -> bool:
        """A rule that restricts a tool by reading its name goes on doing so under another name."""
        views = [variables]
        if rule.then != "allow" and "tool" in expression(rule.when).variables:
            views = [
                variables.plus(tool={"name": n.name, "upstream": n.upstream}) for n in self.names.of(tool)
            ]
        return any(each.holds(rule.when, strict=self.version > 1) for each in views)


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
