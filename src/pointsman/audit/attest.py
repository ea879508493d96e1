"""A second party reads the world with its own credentials, and signs whether it is as a ledger says."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from msgspec.structs import replace

from pointsman.keys.keys import Key
from pointsman.ledger.fold import Subject
from pointsman.ledger.note import b64
from pointsman.ledger.proof import Attestation
from pointsman.rules.actions import ActionRecord
from pointsman.rules.admission import planned_args, seen_by_plan
from pointsman.rules.canonical import canonical
from pointsman.rules.doubt import finding_of
from pointsman.rules.errors import BadInput, PointsmanError
from pointsman.rules.expressions import ExpressionError, Withheld, hides_secret
from pointsman.rules.policy import Policy
from pointsman.rules.sealed import scrub
from pointsman.rules.tasks import TaskRecord
from pointsman.rules.text import millis
from pointsman.rules.tools import Tool, read_whole
from pointsman.verify.actions import contract_of
from pointsman.verify.state import ReplayState

Fields = dict[str, Any]


class Comparison(NamedTuple):
    """Each is a list of fields' names."""

    same: list[str]  # as the arguments say
    altered: list[str]  # not as the arguments say
    moved: list[str]  # other numbers of the recorded result, such as a total or a time, which differ now


def compare(args: Fields, recorded: Any, key: str, value: Any, whole: Any) -> Comparison:
    """`value` is the lookup's `value`, if it has one, and `whole` is the result from which that was taken."""
    asked, told = _flat(args), _flat(recorded) if isinstance(recorded, dict) else {}
    # An upstream may have its own name for an argument, which its reply then gave away.
    echoed = {name: item for name, item in told.items() if _echoes(item, asked)}
    expected, marks = echoed | asked, [each for each in (key, told.get("id")) if each]

    def against(record: Fields) -> Comparison:
        verdicts = {name: _same(item, record[name]) for name, item in expected.items() if name in record}
        numbers = (name for name in told.keys() - expected.keys() if _number(told[name]) is not None)
        return Comparison(
            [name for name, same in verdicts.items() if same],
            [name for name, same in verdicts.items() if same is False],
            sorted(name for name in numbers if name in record and _same(told[name], record[name]) is False),
        )

    def fit(record: Fields) -> tuple[bool, int, int, int]:
        same, altered, moved = against(record)
        is_named = key in record.values() or record.get("id") in marks
        return is_named, len(same) + len(altered), -len(altered), -len(moved)

    if isinstance(value, dict) and any(against(_flat(value))):
        return against(_flat(value))
    return against(max(_records(whole, {}), key=fit, default={}))


def _flat(fields: Fields, prefix: str = "") -> Fields:
    flat: Fields = {}
    for name, item in fields.items():
        flat |= _flat(item, f"{prefix}{name}.") if isinstance(item, dict) else {prefix + name: item}
    return flat


def _records(value: Any, around: Fields) -> Iterator[Fields]:
    """Each object in it, with the fields of those that hold it."""
    if isinstance(value, dict):
        yield (around := around | _flat(value))
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _records(item, around)


def _echoes(item: Any, asked: Fields) -> bool:
    """Not 0, 1, true or an empty text, which are equal by chance."""
    return item not in (0, 1, "") and any(_same(each, item) for each in asked.values())


def _number(value: Any) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _same(asked: Any, found: Any) -> bool | None:
    """As a person reads them: 5 is "5.00", and EUR is eur. None where the two cannot be compared."""
    if isinstance(asked, list) and isinstance(found, list):
        return len(asked) == len(found) and all(any(_same(a, f) is not False for f in found) for a in asked)
    if isinstance(asked, dict) and isinstance(found, dict):
        return all(_same(item, found[name]) is not False for name, item in asked.items() if name in found)
    if asked in (None, "") or hides_secret(asked) or {type(asked), type(found)} & {dict, list}:
        return None
    if isinstance(asked, bool) or isinstance(found, bool):
        asked, found = (int(each) if isinstance(each, bool) else each for each in (asked, found))
    if (number := _number(asked)) is not None and not (isinstance(asked, str) and asked.isdigit()):
        return number == _number(found)
    return str(asked).strip().casefold() == str(found).strip().casefold() or (
        number is not None and "." in str(found) and number == _number(found)
    )


class CannotTell(PointsmanError):
    pass


class _Finding(NamedTuple):
    agrees: bool
    seen: Any
    altered: Sequence[str] = ()  # the fields in which the upstream differs from the arguments
    remark: str = ""


class Auditor:
    """A proof says which tools to call, so only those that the auditor's own file calls reads are called."""

    def __init__(self, name: str, key: Key, own: Policy, case: ReplayState) -> None:
        self._name, self._key, self._own, self._case = name, key, own, case
        self._tools: dict[str, Tool] = {}

    async def offer(self, _upstream: str, tools: Sequence[Tool]) -> None:
        reads = (tool for tool in tools if self._own.contract(tool.name).effect == "read")
        self._tools |= {spelling: tool for tool in reads for spelling in tool.name.spellings()}

    async def attest(
        self, subject: Subject, index: int, leaf: bytes, steps: Sequence[ActionRecord] = ()
    ) -> tuple[Attestation, str]:
        """With a remark on what was compared. `steps` are a task's. Raises CannotTell."""
        try:
            if isinstance(subject, ActionRecord):
                agrees, seen, altered, remark = await self._look_up(subject)
            elif isinstance(subject, TaskRecord):
                agrees, seen, altered, remark = await self._expect(subject, steps)
            else:
                raise CannotTell("it is neither an action nor a task")
            canonical(seen)
        except Withheld:
            raise CannotTell("the proof withholds values that are needed to look") from None
        except (ExpressionError, BadInput) as error:
            raise CannotTell(str(error)) from None
        told = Attestation(auditor=self._name, time=time.time_ns() // 1_000_000, agrees=agrees, seen=seen)
        statement = told.statement(self._case.governance.origin, index, leaf)
        if altered:
            remark = f"the upstream has another {', '.join(altered)}"
        return replace(told, signature=b64(self._key.sign(statement))), remark

    async def _read(self, spelled: str, args: dict[str, Any]) -> Any:
        if hides_secret(args):
            raise Withheld
        if (tool := self._tools.get(spelled)) is None:
            raise CannotTell(f"your configuration has no tool `{spelled}` with `effect: read`")
        try:
            async with asyncio.timeout(millis(self._own.contract(tool.name).timeout) / 1000):
                reply = await read_whole(tool, args)
        except TimeoutError:
            raise CannotTell(f"{spelled} gave no reply") from None
        if reply.kind != "ok":
            raise CannotTell(f"{spelled} gave no result")
        return reply.value

    def _masked(self, value: Any) -> Any:
        policies = (self._own, self._case.governance.policy)
        secrets = {
            name for policy in policies for each in policy.spec.tools.values() for name in each.secrets
        }
        return scrub(value, None, secrets)

    async def _look_up(self, action: ActionRecord) -> _Finding:
        own = self._own.contract(tool := action.call.tool)
        contract = own if own.lookup else contract_of(self._case, action)
        if (lookup := contract.lookup) is None:
            raise CannotTell(f"{tool.name} has no `lookup`, in the ledger or in your configuration")
        seen = self._case.seen_with_result(action)
        args = seen.value(lookup.args)
        if not seen.plus(result=None).knows([lookup.found, lookup.value]):
            raise Withheld
        whole = await self._read(lookup.tool, args)
        finding, value = finding_of(whole, lookup, contract, seen.variables)
        if finding == "pending":
            raise CannotTell("the upstream has not finished it")
        shown, succeeded = self._masked({finding: value}), action.state == "succeeded"
        if finding != "found" or not succeeded:
            return _Finding((finding == "found") == succeeded, shown)
        if (asked := self._case.disclosed(action.values_at).get("args")) is None:
            raise Withheld
        recorded = self._case.result(action) if action.result_at is not None else None
        same, altered, moved = compare(asked, recorded, action.key, value if lookup.value else None, whole)
        if moved and not altered:
            raise CannotTell(
                f"the upstream has another {', '.join(moved)} than the recorded result. "
                "If that may change, leave it out of the `value` of your own `lookup`"
            )
        remark = f"on {', '.join(same)}" if same else "only that it happened: the lookup shows no argument"
        return _Finding(not altered, shown, altered, remark)

    async def _expect(self, task: TaskRecord, steps: Sequence[ActionRecord]) -> _Finding:
        """With no `expect_undone`, a rollback is agreed if the plan's expectations no longer all hold."""
        plan, rolled_back = self._case.plan(task), task.verdict == "rolled_back"
        by_absence = rolled_back and not plan.plan.expect_undone
        expectations = plan.plan.expect_undone if rolled_back and not by_absence else plan.plan.expect
        if not expectations:
            raise CannotTell("its plan has no expectation")
        holds, results = [], []
        for each in expectations:
            results.append(await self._read(each.tool, planned_args(self._case, task, plan, each)))
            seen = seen_by_plan(self._case, task, plan, each.that)
            holds.append(seen.plus(result=results[-1]).holds(each.that))
        altered: list[str] = []
        for step in steps:  # an expectation need not read all that a step wrote
            if step.state == "succeeded" and not step.undone and not rolled_back:
                with suppress(CannotTell, Withheld, ExpressionError):
                    altered += [f"{name} for {step.id}" for name in (await self._look_up(step)).altered]
        return _Finding(all(holds) != by_absence and not altered, self._masked(results), altered)
