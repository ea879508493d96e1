"""A second party reads the world with its own credentials, and signs whether it is as a ledger says."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from pointsman.core.actions import ActionRecord
from pointsman.core.canonical import canonical
from pointsman.core.doubt import finding_of
from pointsman.core.errors import BadInput, PointsmanError
from pointsman.core.expressions import ExpressionError
from pointsman.core.policy import Policy
from pointsman.core.sealed import scrub
from pointsman.core.tasks import TaskRecord
from pointsman.core.text import millis
from pointsman.core.tools import Tool
from pointsman.identity.keys import Key
from pointsman.ledger.fold import Subject
from pointsman.ledger.note import b64
from pointsman.ledger.proof import Attestation
from pointsman.verify.actions import contract_of
from pointsman.verify.case import Case, Withheld, hides_secret
from pointsman.verify.plans import frozen_plan, planned_args, seen_by_plan


class CannotTell(PointsmanError):
    pass


class Auditor:
    """A proof says which tools to call, so only those that the auditor's own file calls reads are called."""

    def __init__(self, name: str, key: Key, own: Policy, case: Case) -> None:
        self._name, self._key, self._own, self._case = name, key, own, case
        self._tools: dict[str, Tool] = {}

    async def offer(self, _upstream: str, tools: Sequence[Tool]) -> None:
        reads = (tool for tool in tools if self._own.contract(tool.name).effect == "read")
        self._tools |= {spelling: tool for tool in reads for spelling in tool.name.spellings()}

    async def attest(self, subject: Subject, index: int, leaf: bytes) -> Attestation:
        """Raises CannotTell."""
        try:
            if isinstance(subject, ActionRecord):
                agrees, seen = await self._look_up(subject)
            elif isinstance(subject, TaskRecord):
                agrees, seen = await self._expect(subject)
            else:
                raise CannotTell("it is neither an action nor a task")
            canonical(seen)
        except Withheld:
            raise CannotTell("the proof withholds values that are needed to look") from None
        except (ExpressionError, BadInput) as error:
            raise CannotTell(str(error)) from None
        told = Attestation(auditor=self._name, time=time.time_ns() // 1_000_000, agrees=agrees, seen=seen)
        statement = told.statement(self._case.governance.origin, index, leaf)
        return replace(told, signature=b64(self._key.sign(statement)))

    async def _read(self, spelled: str, args: dict[str, Any]) -> Any:
        if hides_secret(args):
            raise Withheld
        if (tool := self._tools.get(spelled)) is None:
            raise CannotTell(f"your configuration has no tool `{spelled}` with `effect: read`")
        try:
            async with asyncio.timeout(millis(self._own.contract(tool.name).timeout) / 1000):
                reply = await tool.call(args)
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

    async def _look_up(self, action: ActionRecord) -> tuple[bool, Any]:
        own = self._own.contract(tool := action.call.tool)
        contract = own if own.lookup else contract_of(self._case, action)
        if (lookup := contract.lookup) is None:
            raise CannotTell(f"{tool.name} has no `lookup`, in the ledger or in your configuration")
        seen = self._case.seen_with_result(action)
        args = seen.value(lookup.args)
        if not seen.plus(result=None).knows([lookup.found, lookup.value]):
            raise Withheld
        finding, value = finding_of(await self._read(lookup.tool, args), lookup, contract, seen.variables)
        if finding == "pending":
            raise CannotTell("the upstream has not finished it")
        return (finding == "found") == (action.state == "succeeded"), self._masked({finding: value})

    async def _expect(self, task: TaskRecord) -> tuple[bool, Any]:
        """With no `expect_undone`, a rollback is agreed if the plan's expectations no longer all hold."""
        plan, rolled_back = frozen_plan(self._case, task), task.verdict == "rolled_back"
        by_absence = rolled_back and not plan.plan.expect_undone
        expectations = plan.plan.expect_undone if rolled_back and not by_absence else plan.plan.expect
        if not expectations:
            raise CannotTell("its plan has no expectation")
        holds, results = [], []
        for each in expectations:
            results.append(await self._read(each.tool, planned_args(self._case, task, plan, each)))
            seen = seen_by_plan(self._case, task, plan, each.that)
            holds.append(seen.plus(result=results[-1]).holds(each.that))
        return all(holds) != by_absence, self._masked(results)
