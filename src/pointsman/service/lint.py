"""What a valid policy says that its writer probably did not mean."""

import difflib
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pointsman.config.load import PYTHON_UPSTREAM
from pointsman.rules.errors import KeyPath, Mistake
from pointsman.rules.expressions import CALL_VARIABLES, expression, sources_in
from pointsman.rules.governance import Governance
from pointsman.rules.policy import Policy, matches
from pointsman.rules.reviews import Person, can_fill
from pointsman.rules.schemas import Arguments, Field, Proof, comparison_of, field_of, unconverted
from pointsman.rules.spec import READ_KEPT, Contract, PolicySpec, Rule
from pointsman.rules.syntax import Node
from pointsman.rules.text import suggestion
from pointsman.rules.tools import Names, ToolName
from pointsman.service.recognising import tools_called
from pointsman.store import history
from pointsman.store.transaction import Transaction

_FAR_BELOW_ZERO = [{"type": "number", "maximum": -1e300}]
_FAR_ABOVE_ZERO = [{"type": "number", "minimum": 1e300}]


Schemas = dict[ToolName, Any]  # each tool's input schema; None where that is not known


def is_glob(name: str) -> bool:
    return bool(set(name) & set("*?["))


def nearest(name: str, names: Collection[str], cutoff: float = 0.8) -> str | None:
    """Letter case, and two letters changing places, count for nothing."""
    folded = {each.casefold(): each for each in sorted(names)}
    jumbled = [each for each in folded if sorted(each) == sorted(name.casefold().strip())]
    close = difflib.get_close_matches(name.casefold(), folded, 1, cutoff) or jumbled
    return folded[close[0]] if close else None


def references(spec: PolicySpec) -> Iterator[tuple[KeyPath, str]]:
    """Each place where a policy, or a whole file, names a tool."""
    for name, contract in spec.tools.items():
        yield ("tools", name), name
        for key in ("lookup", "watch", "undo", "statement"):
            if (use := getattr(contract, key)) and use.tool != READ_KEPT:
                yield ("tools", name, key, "tool"), use.tool
        for fact, use in contract.facts.items():
            yield ("tools", name, "facts", fact, "tool"), use.tool
    for section in ("rules", "budgets", "tests"):
        for number, item in enumerate(getattr(spec, section, ())):
            for name in [item.tool] if isinstance(item.tool, str) else item.tool:
                yield (section, number, "tool"), name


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


class LintFinding(NamedTuple):
    path: KeyPath  # empty for the policy as a whole
    problem: str
    fatal: bool = False  # `check` and `apply` refuse the file
    misspelt: bool = False  # `check` refuses it; `apply` only warns, since a program may have that function

    @property
    def mistake(self) -> Mistake:
        return Mistake(self.path, self.problem)


def tool_named(spelling: str, tools: Collection[ToolName], names: Names) -> ToolName:
    """One that no upstream has is taken for a Python function."""
    upstream, _, name = spelling.rpartition("/")
    found = (tool for tool in tools if spelling in names.spellings(tool))
    return next(found, ToolName(name, upstream or PYTHON_UPSTREAM))


def findings(
    policy: Policy,
    tools: Schemas,
    people: Collection[Person] | None,
    called: Collection[ToolName] = (),
    spec: PolicySpec | None = None,
) -> list[LintFinding]:
    """`called` are tools that the ledger has seen. `spec` is the whole file, whose tests name tools too."""
    called = {policy.names.of(tool)[0] for tool in called}
    named = [
        tool_named(name, [*tools, *called], policy.names)
        for _, name in references(policy.spec)
        if not is_glob(name)
    ]
    every = dict.fromkeys([*named, *called]) | tools
    found = [
        *_unknown_names(spec or policy.spec, tools, called, policy.names),
        *_constant_keys(policy, every),
        *(
            each
            for n, rule in enumerate(policy.spec.rules)
            for each in _unmatchable(n, rule, every, policy.names)
        ),
        *_misspelt_arguments(policy, tools),
        *(each for tool, schema in every.items() for each in _open_below(policy, tool, schema)),
        *_of_contracts(policy, every),
        *_of_packs(policy, tools),
        *_unknown_facts(policy, every),
        *(() if people is None else _of_reviews(policy, people)),
    ]
    return list(dict.fromkeys(found))


def stored_warnings(tx: Transaction, policy: Policy) -> list[str]:
    """For a reviewer who does not have the file."""
    governance, called = tx.governance, {action.call.tool for action in history.recent_actions(tx)}
    tools = dict.fromkeys(named_tools(governance)) | pinned_tools(tx, prefixes_of(governance))
    found = findings(Policy(policy.document, governance.names), tools, governance.people.values(), called)
    return [str(each.mistake) for each in found]


def _unknown_names(
    spec: PolicySpec, tools: Schemas, called: Collection[ToolName], renamed: Names
) -> Iterator[LintFinding]:
    offered = {spelling for tool in tools for spelling in renamed.spellings(tool)}
    names = offered | {spelling for tool in called for spelling in renamed.spellings(tool)}
    for place, name in references(spec):
        if (
            name.startswith(f"{PYTHON_UPSTREAM}/")
            or any(fnmatchcase(each, name) for each in names)
            or name in names
        ):
            continue
        if not is_glob(name) and (near := nearest(name, names)):
            problem = f"no upstream has a tool `{name}`. Did you mean `{near}`?"
            yield LintFinding(place, problem, misspelt=near in offered)
        elif offered:
            has = "that matches " * is_glob(name)
            yield LintFinding(
                place, f"no upstream has a tool {has}`{name}`. If it is a Python function, all is well."
            )


def _reads(node: Node) -> Iterator[Field]:
    if (field := field_of(node)) is None:
        for part in node.parts:
            yield from _reads(part)
    elif field[0] in CALL_VARIABLES:
        yield field


def _constant_keys(policy: Policy, tools: Schemas) -> Iterator[LintFinding]:
    for name, contract in policy.spec.tools.items():
        if contract.once_per is None:
            continue
        arguments = Arguments(tools.get(tool_named(name, tools, policy.names)))
        parts = [expression(source) for source in sources_in(contract.once_per)]
        varying = [
            part
            for part in parts
            if any(field[0] != "tool" and not arguments.is_fixed(field) for field in _reads(part.tree))
        ]
        if not varying:
            problem = f"this is the same for every call, so {name} would run once and never again."
        elif all(part.is_condition for part in varying):
            problem = f"this is only true or false, so different calls of {name} would count as one."
        else:
            continue
        advice = "Name what tells calls apart, with no quotes of its own, like args.order_id."
        yield LintFinding(("tools", name, "once_per"), f"{problem} {advice}", fatal=True)


def _tests_in(node: Node) -> Iterator[Node]:
    """Each comparison that a condition is made of. A list of choices is one for each."""
    if node.kind == "call" and node.value in ("_&&_", "_||_", "!_"):
        for part in node.parts:
            yield from _tests_in(part)
    elif node.kind == "call" and node.value == "@in" and node.parts[1].kind == "list":
        yield from (
            Node("call", "_==_", (node.parts[0], each))
            for each in node.parts[1].parts
            if each.value is not None
        )
    elif (
        not (compared := comparison_of(node)) or compared[2] is not None
    ):  # a needless test for null is harmless
        yield node


def _unmatchable(number: int, rule: Rule, tools: Schemas, names: Names) -> Iterator[LintFinding]:
    """A glob may be meant for tools that are yet to come, so an argument that none has is only a warning."""
    place, tree = ("rules", number, "when"), expression(rule.when).tree
    patterns = [rule.tool] if isinstance(rule.tool, str) else rule.tool
    covered = {tool: Arguments(schema) for tool, schema in tools.items() if matches(rule.tool, tool, names)}
    proofs = {tool: p for tool, each in covered.items() if (p := each.never(tree)) and p.words}

    def told(tool: ToolName, proof: Proof, what: str = "this") -> str:
        return f"{what} can never match {tool.name}: by its schema, {proof.words}."

    if proofs and len(proofs) == len(covered):
        tool, proof = min(proofs.items(), key=lambda pair: pair[1].absent)
        fatal = not (proof.absent and any(map(is_glob, patterns)))
        yield LintFinding(place, f"{told(tool, proof)} Correct the rule, or remove it.", fatal)
        return
    for tool, arguments in covered.items():
        is_named = bool(set(patterns) & set(names.spellings(tool)))
        whole = proofs.get(tool)
        for found in [whole] if whole else map(arguments.never, _tests_in(tree)):
            if found and found.words and (is_named or not found.absent):
                yield LintFinding(place, told(tool, found, "this" if whole else "a part of this"))


def _limited(rule: Rule) -> Iterator[Field]:
    """The arguments that it compares in size with a number."""
    for operand, sign, constant in filter(None, map(comparison_of, expression(rule.when).tree.walk())):
        field = field_of(unconverted(operand))
        if sign[1] in "<>" and type(constant) in (int, float) and field and field[0] == "args":
            yield field


def _open_below(policy: Policy, tool: ToolName, schema: Any) -> Iterator[LintFinding]:
    """A limit that stops a large amount, where any negative one is allowed."""
    contract, rules, budgets = policy.about(tool)
    rulings = [(number, rule, expression(rule.when).tree) for number, rule in rules if rule.then]
    summed = {field_of(expression(budget.sum).tree) for budget in budgets}  # these deny a negative amount
    fields = {field for _, rule, _ in rulings for field in _limited(rule)} - summed
    for field in sorted(fields) if contract.effect == "write" else ():
        low, high = (Arguments(schema, {field: far}) for far in (_FAR_BELOW_ZERO, _FAR_ABOVE_ZERO))
        allowing = [(n, tree) for n, rule, tree in rulings if rule.then == "allow" and not low.never(tree)]
        others = [(n, tree) for n, rule, tree in rulings if rule.then != "allow"]
        if not Arguments(schema).can_be(field, "_<_", -1e300) or any(low.never(t, False) for _, t in others):
            continue
        name, numbers = ".".join(field), [n for n, tree in allowing if high.never(tree)]
        advice = f"Add `&& {name} > 0`." if numbers else f"Add a rule for `{name} < 0`."
        if not numbers and (policy.spec.default == "allow" or any(low.never(t, False) for _, t in allowing)):
            numbers = [n for n, tree in others if low.never(tree) and not high.never(tree)][:1]
        for number in numbers:
            yield LintFinding(
                ("rules", number - 1, "when"), f"a negative `{name}` of any size is allowed. {advice}"
            )


def _of_contracts(policy: Policy, tools: Schemas) -> Iterator[LintFinding]:
    for name, contract in policy.spec.tools.items():
        uses = {key: getattr(contract, key) for key in ("lookup", "watch", "statement")}
        for key, use in (uses | {f"fact `{n}`": fact for n, fact in contract.facts.items()}).items():
            if (
                use
                and use.tool != READ_KEPT
                and policy.contract(tool_named(use.tool, tools, policy.names)).effect != "read"
            ):
                yield LintFinding(
                    (), f"The {key} of {name} calls {use.tool} unreviewed, which is not `effect: read`."
                )
        if contract.statement and not contract.filled:
            yield LintFinding(
                (), f"No row of the statement of {name} can hold an action's key. Add `key_arg`."
            )
        if contract.settles_within and not contract.lookup:
            yield LintFinding((), f"`settles_within` of {name} does nothing without a `lookup`.")


def hides_writes(own: Contract, packed: Contract) -> bool:
    return own.effect == "read" and packed.effect == "write"


def _of_packs(policy: Policy, tools: Schemas) -> Iterator[LintFinding]:
    for upstream, pack in policy.spec.packs.items():
        place = ("upstreams", upstream, "pack")
        its = {tool.bare: tool for tool, schema in tools.items() if tool.upstream == upstream and schema}
        if its and not its.keys() & pack.tools.keys():
            yield LintFinding(place, f"the {pack.name} pack names none of this upstream's tools.")
        for name, packed in pack.tools.items():
            if (tool := its.get(name)) is None:
                if not pack.shipped and (near := nearest(name, its.keys() - pack.tools.keys())):
                    yield LintFinding(place, f"its pack names a tool `{name}`. Did you mean `{near}`?")
                continue
            has = tuple(sorted(tools[tool].get("properties") or ()))
            if not Names(arguments={upstream: {name: has}}).fits(tool, packed.arguments):
                yield LintFinding(
                    place,
                    f"{tool.name} gets nothing from the {pack.name} pack, which has `arguments: "
                    f"[{', '.join(packed.arguments)}]`. The server's are [{', '.join(has)}].",
                )
                continue
            for called in sorted(set(tools_called(packed)) - {READ_KEPT}):
                if called not in its and not any(called in each.spellings() for each in tools):
                    problem = f"in its pack, {name} calls `{called}`, and no upstream has that tool."
                    yield LintFinding(place, f"{problem} {suggestion(called, its)}".strip(), misspelt=True)
            for spelled in policy.names.spellings(tool):
                if (own := policy.spec.tools.get(spelled)) and hides_writes(own, packed):
                    problem = f"the {pack.name} pack knows that {tool.name} can write. Remove `effect: read`."
                    yield LintFinding(("tools", spelled), problem)


def _unknown_facts(policy: Policy, tools: Schemas) -> Iterator[LintFinding]:
    for tool in tools:
        contract, rules, budgets = policy.on_trial.about(tool)
        read: dict[KeyPath, Any] = {("rules", number - 1, "when"): rule.when for number, rule in rules}
        read |= {("budgets", policy.spec.budgets.index(b)): [b.sum, b.per, b.limit] for b in budgets}
        for place, template in read.items():
            for each in map(expression, sources_in(template)):
                names = {name for variable, name in each.references if variable == "facts" and name}
                for name in sorted(names - contract.facts.keys()) if "has(facts" not in each.text else ():
                    advice = suggestion(name, contract.facts) or "Add it under the tool's `facts`."
                    yield LintFinding(
                        place, f"{tool.name} has no fact `{name}`, which denies calls. {advice}"
                    )


def _too_few(roles: list[str]) -> str:
    return (
        f"too few people are enrolled to approve this: it needs a different person for each of "
        f"{', '.join(roles)}. Enrol them with `pointsman people add`."
    )


def _of_reviews(policy: Policy, people: Collection[Person]) -> Iterator[LintFinding]:
    for number, rule in enumerate(policy.spec.rules):
        if rule.reviewers and not can_fill(rule.reviewers, list(people)):
            yield LintFinding(("rules", number, "reviewers"), _too_few(rule.reviewers))
        if rule.mode == "observe":
            yield LintFinding(("rules", number, "mode"), "this rule only observes, and decides nothing.")
    for number, budget in enumerate(policy.spec.budgets):
        if budget.then != "deny" and not can_fill(roles_needed := policy.roles(budget.need), list(people)):
            yield LintFinding(("budgets", number, "then"), _too_few(roles_needed))
    plain = (rule.then for rule in policy.spec.rules if not rule.reviewers)
    for grade in dict.fromkeys([policy.spec.default, *plain]):
        if grade and grade not in ("allow", "deny") and not can_fill(policy.roles(grade), list(people)):
            roles = ", ".join(policy.roles(grade))
            yield LintFinding(
                (),
                f"No {grade} review can be approved: it needs a different person for each of {roles}.",
            )
    if policy.spec.mode == "observe":
        yield LintFinding((), "`mode: observe` is on: no rule or budget holds or denies anything.")


def _misspelt_arguments(policy: Policy, tools: Schemas) -> Iterator[LintFinding]:
    """A misspelt secret would go unmasked. Only near misses count: a schema need not list every argument."""
    known: dict[tuple[KeyPath, str], set[str]] = {}
    for tool, schema in tools.items():
        fields = set(_fields(schema))
        for use in _uses(policy, tool):
            known.setdefault(use, set()).update(fields)
    for (place, name), fields in known.items():
        if name not in fields and (near := difflib.get_close_matches(name, fields, 1, 0.75)):
            yield LintFinding(place, f"the tool has no argument `{name}`. Did you mean `{near[0]}`?")


def _fields(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(schema.get("properties"), dict):
            yield from schema["properties"]
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _fields(part)


def _uses(policy: Policy, tool: ToolName) -> Iterator[tuple[KeyPath, str]]:
    contract, rules, budgets = policy.about(tool)
    at = ("tools", next((name for name in policy.names.spellings(tool) if name in policy.spec.tools), ""))
    for key in ("secrets", "disclose"):
        yield from (((*at, key), name) for name in getattr(contract, key))
    if contract.key_arg:
        yield (*at, "key_arg"), contract.key_arg
    templates: dict[KeyPath, Any] = {(*at, key): getattr(contract, key) for key in ("resource", "once_per")}
    templates |= {("rules", number - 1, "when"): rule.when for number, rule in rules}
    templates |= {("budgets", policy.spec.budgets.index(each)): [each.per, each.sum] for each in budgets}
    for place, template in templates.items():
        for source in sources_in(template):
            read = sorted(expression(source).references)
            yield from ((place, name) for part, name in read if part == "args")
