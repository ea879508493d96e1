"""Trying a contract on a real upstream: drop a reply, look the effect up, repeat the key, undo.

The contract is read by the same code as in earnest, but nothing is reviewed or recorded.
"""

import asyncio
import secrets
import time
from collections.abc import Iterator
from typing import Any, Literal, TypedDict

from pointsman.engine.catalog import Listed, changed_words
from pointsman.engine.context import Context
from pointsman.engine.reading import afterwards, read_facts, read_watch, use
from pointsman.engine.records import same_json
from pointsman.engine.requests import snapshot
from pointsman.engine.undo import why_not
from pointsman.rules import doubt
from pointsman.rules.actions import Call, call_variables
from pointsman.rules.canonical import canonical
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.expressions import ExpressionError, Variables
from pointsman.rules.governance import scopes_of
from pointsman.rules.policy import Policy
from pointsman.rules.sealed import scrub
from pointsman.rules.spec import Lookup, ToolUse
from pointsman.rules.text import millis, shorten
from pointsman.rules.tools import Reply
from pointsman.service.runtime import Runtime

Verdict = Literal["held", "broken", "not established"]
_PATIENCE_S = 10  # for an effect to show, where the contract sets no time


class DrillResult(TypedDict):
    promise: str  # the contract's key
    verdict: Verdict
    because: str


class DrillReport(TypedDict):
    tool: str
    passed: bool
    promises: list[DrillResult]
    left_behind: list[Any]  # the result of each effect that may still be there; None where it is unknown


async def prepare_drill(runtime: Runtime, tool: str, agent: str, given: Any, context: Any) -> "Drill":
    """Check a drill, and write nothing. Raises BadInput if there is nothing to try, and Refused if barred."""
    context, given = snapshot(context, "context"), snapshot(given, "arguments")
    listed = runtime.ctx.catalog.find(tool)
    values = {"args": _arguments(runtime, listed, given), "context": context}
    drill = Drill(runtime.ctx, runtime.config.policy, listed, Call(agent=agent, tool=listed.name), values)
    await _check_allowed(runtime, listed, drill, agent)
    return drill


def _arguments(runtime: Runtime, listed: Listed, given: dict[str, Any]) -> dict[str, Any]:
    contract = runtime.config.policy.contract(listed.name)
    if contract.previewed:
        raise BadInput(f"{listed.name.name} needs no drill: its marker and its undo are Pointsman's own.")
    promises = contract.lookup or contract.key_arg or contract.idempotent or contract.undo
    if contract.effect == "read" or not promises:
        raise BadInput(
            f"The contract of {listed.name.name} promises nothing to try. "
            "A drill is for a write with a `lookup`, `key_arg`, `idempotent` or `undo`."
        )
    args = {name: value for name, value in given.items() if name not in contract.filled}
    if problem := listed.schema.problem(args, contract.filled):
        raise BadInput(f"{problem} Give the call's arguments with --args JSON.")
    return args


async def _check_allowed(runtime: Runtime, listed: Listed, drill: "Drill", agent: str) -> None:
    """A drill skips review, but nothing that no review could lift."""
    governance, undo = runtime.store.governance, drill.contract.undo
    for each in [listed, *([runtime.ctx.catalog.find(undo.tool, listed.name)] if undo else [])]:
        stripe = runtime.config.spec.upstreams[each.name.upstream].stripe
        contract = runtime.config.policy.contract(each.name)
        if stripe and stripe.live:
            raise Refused("A drill never runs with `live: true`. Use a test key, and remove that setting.")
        if contract.passport_arg or contract.plan:
            raise Refused(f"{each.name.name} needs a passport or a plan, and a drill has neither.")
        if governance.halt_over(scopes_of(Call(agent=agent, tool=each.name), governance)):
            raise Refused(
                f"{each.name.name} is halted, so nothing was sent. See `pointsman pending`.", "halted"
            )
        if each.changed(governance):
            raise Refused(changed_words(each.name), "tool_changed")
    try:
        await drill.read_watch()
    except ExpressionError as error:
        raise Refused(drill.masked(f"The watched value could not be read: {error}.")) from None
    for policy in [runtime.config.policy, *([governance.policy] if governance.policies else [])]:
        if (decision := policy.decide(listed.name, drill.variables)).ruling == "deny":
            raise Refused(drill.masked(f"The policy denies this call. {decision.reason}"), "denied")


class Drill:
    def __init__(
        self, ctx: Context, policy: Policy, listed: Listed, call: Call, values: dict[str, Any]
    ) -> None:
        self._ctx, self._policy, self._listed, self._call, self._values = ctx, policy, listed, call, values
        self.tool, self.args, self.contract = listed.name, values["args"], policy.contract(listed.name)
        self.variables = self._new_action()
        self._after = self.variables  # with the result, once there is one
        self.findings: list[DrillResult] = []
        self.standing: list[Any] = []  # the result of each effect that may still be there
        self._lag_s = 0.0

    def _new_action(self) -> Variables:
        return call_variables(self._call, f"drill_{secrets.token_hex(6)}", _new_key(), self._values)

    @property
    def repeats_on(self) -> str | None:
        """The promise, if any, under which the gateway would send a second time unchecked."""
        if self.contract.idempotent:
            return "idempotent"
        return "key_arg" if self.contract.key_arg and millis(self.contract.key_lifetime) else None

    async def read_watch(self) -> None:
        """Raises ExpressionError."""
        self.variables = self.variables.at(time.time_ns() // 1_000_000)
        if self.contract.facts:
            self._values = self._values | {
                "facts": await read_facts(self._ctx, self.tool, self.contract, self.variables)
            }
            self.variables = self.variables.plus(facts=self._values["facts"])
        if self.contract.watch:
            before = await read_watch(self._ctx, self.tool, self.contract, self.variables)
            self._values = self._values | {"watch": before}
            self.variables = self.variables.plus(watch=self._values["watch"])

    async def run(self) -> DrillReport:
        """Make the real writes, and say which of the contract's promises held."""
        await self._try()
        passed = not any(each["verdict"] == "broken" or each["promise"] == "call" for each in self.findings)
        left = self.masked(self.standing)
        return DrillReport(tool=self.tool.name, passed=passed, promises=self.findings, left_behind=left)

    async def _try(self) -> None:
        lookup = self.contract.lookup
        if lookup and not await self._absent_at_first(lookup):
            return
        reply = await self._send(self._listed, self.args, self.variables.values["action"]["key"])
        outcome = doubt.outcome_of(reply, self.contract, self.variables)
        if outcome not in ("ok", "accepted"):
            self.standing += [None] * (outcome not in ("refused", "unsent"))
            words = reply.error or "`failed_when` matches its result."
            self._note("call", "not established", f"The call itself did not succeed. {words}")
            return
        self.standing.append(reply.value)
        self._after = self.variables.plus(result=reply.value)
        if lookup:
            await self._recover(lookup, reply.value)
        if self.repeats_on:
            await self._repeat(self.repeats_on, reply.value)
        if self.contract.undo:
            await self._undo(self.contract.undo, reply)

    def _note(self, promise: str, verdict: Verdict, because: str) -> None:
        self.findings.append(
            DrillResult(promise=promise, verdict=verdict, because=shorten(self.masked(because), 600))
        )

    def masked(self, value: Any) -> Any:
        return scrub(value, [self._values, self.standing], self.contract.secrets)

    async def _send(self, listed: Listed, args: dict[str, Any], key: str) -> Reply:
        contract = self._policy.contract(listed.name)
        await listed.tool.reachable()
        try:
            async with asyncio.timeout(millis(contract.timeout) / 1000):
                return await listed.tool.call(args | ({contract.key_arg: key} if contract.key_arg else {}))
        except TimeoutError:
            return Reply("lost", error=f"No reply came in {contract.timeout}.")

    async def _watched(self) -> Any:
        return await read_watch(self._ctx, self.tool, afterwards(self.contract), self._after)

    async def _watched_at_first(self) -> Any:
        """What the call made is looked for where it was made."""
        if self._values["watch"] is None:
            return await self._watched()
        return await read_watch(self._ctx, self.tool, self.contract, self.variables)

    async def _look(self, lookup: Lookup, variables: Variables) -> tuple[str, Any]:
        result = await use(self._ctx, lookup, variables, self.tool)
        return doubt.finding_of(result, lookup, self.contract, variables)

    async def _absent_at_first(self, lookup: Lookup) -> bool:
        try:
            if (await self._look(lookup, self.variables))[0] == "absent":
                return True
            why = "`found` is true before anything is sent, so a lost request would pass for a success."
        except ExpressionError as error:
            why = f"It cannot show that an effect is absent: {error}."
        self._note("lookup", "broken", f"{why} Nothing was sent. Mend the lookup, or try other arguments.")
        return False

    async def _recover(self, lookup: Lookup, dropped: Any) -> None:
        """The lookup is not shown the reply, as if that had been lost."""
        limit, clock = self.contract.settles_within, asyncio.get_running_loop().time
        began, patience_s = clock(), millis(limit) / 1000 if limit else _PATIENCE_S
        seen_absent_s = 0.0
        while True:
            waited = clock() - began
            try:
                (finding, value), problem = await self._look(lookup, self.variables), ""
            except ExpressionError as error:
                finding, value, problem = "error", None, f" It fails: {error}."
            seen_absent_s = waited if finding == "absent" else seen_absent_s
            if finding not in ("absent", "error") or waited >= patience_s:
                break
            await asyncio.sleep(min(0.1 + waited / 2, patience_s - waited))
        if finding in ("absent", "error"):
            self._note("lookup", "broken", f"It did not show the effect in {patience_s:g} s.{problem}")
            if limit and finding == "absent":
                self._note("settles_within", "broken", "The gateway would now have sent a second call.")
            return
        self._lag_s = waited
        self._note("lookup", *await self._judge_recovery(lookup, value, dropped))
        if limit:
            shown = f"The effect showed after {seen_absent_s:.1f} s. One try cannot prove a bound."
            self._note("settles_within", "held", shown)

    async def _judge_recovery(self, lookup: Lookup, value: Any, dropped: Any) -> tuple[Verdict, str]:
        other = self._new_action()
        if "action." in canonical([lookup.args, lookup.found]).decode():
            try:
                if (await self._look(lookup, other))[0] != "absent":
                    return "broken", "It also finds an action that was never sent."
            except ExpressionError as error:
                return "broken", f"It fails for an action that was never sent: {error}."
        if self.contract.undo and not same_json(self._undo_args(value), self._undo_args(dropped)):
            return "broken", "Its `value` does not give the undo what the real reply gives."
        return "held", "With the reply dropped it found the effect, which was absent before."

    def _undo_args(self, result: Any) -> Any:
        try:
            return self.contract.undo and self.variables.plus(result=result).value(self.contract.undo.args)
        except ExpressionError:
            return None

    async def _view(self) -> Any:
        """All that the contract's reads show of the world; None if there are none, or one fails."""
        watch = afterwards(self.contract).watch
        readings = [each for each in (self.contract.lookup, watch) if each]
        try:
            return [
                await self._watched()
                if each is watch and watch.absent_when
                else await use(self._ctx, each, self._after, self.tool)
                for each in readings
            ] or None
        except ExpressionError:
            return None

    async def _later_view(self) -> Any:
        await asyncio.sleep(2 * self._lag_s if self._lag_s >= 0.1 else 0)
        return await self._view()

    async def _repeat(self, promise: str, first: Any) -> None:
        key, before = self.variables.values["action"]["key"], await self._view()
        reply = await self._send(self._listed, self.args, key)
        after, answered = await self._later_view(), reply.kind == "ok"
        seen = before is not None and after is not None
        names = [self._identity(first), self._identity(reply.value)]
        named = answered and None not in names
        if named and not same_json(*names):
            self.standing.append(reply.value)
            self._note(promise, "broken", "A second send made a second effect, with a name of its own.")
        elif seen and _items(after) > _items(before):
            self.standing.append(reply.value)
            self._note(promise, "broken", "After a second send, the contract's reads list more than before.")
        elif seen and (changed := list(_differences(before, after))):
            where = ", ".join(dict.fromkeys(changed))
            self._note(promise, "not established", f"A second send changed {where}. Check that by hand.")
        elif reply.kind in ("lost", "unsent") or reply.retry_after_ms or not (seen or named):
            why = reply.error or "Nothing could show a second effect. Add a `lookup`."
            self._note(promise, "not established", why)
        else:
            how = "was refused" if not answered else "gave the same result" if named else "was answered"
            self._note(promise, "held", f"A second send {how}{', and changed nothing' if seen else ''}.")

    def _identity(self, result: Any) -> Any:
        """What tells one effect from another."""
        if isinstance(result, dict) and "id" in result:
            return result["id"]
        undo = self.contract.undo
        return self._undo_args(result) if undo and "result" in canonical(undo.args).decode() else None

    async def _undo(self, undo: ToolUse, first: Reply) -> None:
        try:
            if why := why_not(undo, self.variables, first):
                return self._note("undo", "not established", f"It is not for this call: {why}.")
        except ExpressionError as error:
            return self._note("undo", "broken", f"Its `why_not` fails: {error}.")
        listed, before = self._ctx.catalog.find(undo.tool, self.tool), await self._view()
        for result in reversed(self.standing.copy()):
            if (args := self._undo_args(result)) is None:
                return self._note("undo", "broken", "Its `args` cannot be evaluated on the result.")
            contract = self._policy.contract(listed.name)
            if problem := listed.schema.problem(args, contract.filled):
                return self._note("undo", "broken", problem)
            if (reply := await self._send(listed, args, _new_key())).kind != "ok":
                return self._note("undo", "broken", f"{listed.name.name} did not succeed. {reply.error}")
            undone = self.standing.pop()
        after = await self._later_view()
        if before is None or after is None:
            return self._note("undo", "not established", "It succeeded, and no read shows what it did.")
        if same_json(before, after):
            self.standing.append(undone)
            return self._note("undo", "not established", "It succeeded, but the reads show no change.")
        if self.contract.watch and not same_json(await self._watched_at_first(), self._values["watch"]):
            self.standing.append(undone)
            return self._note("undo", "broken", "The watched value is not back where it began.")
        return self._note("undo", "held", f"{listed.name.name} succeeded, and the reads show its work.")


def _new_key() -> str:
    return secrets.token_hex(16)


def _items(value: Any) -> int:
    """How many items its lists hold, at any depth."""
    if isinstance(value, dict):
        return sum(map(_items, value.values()))
    return len(value) + sum(map(_items, value)) if isinstance(value, list) else 0


def _differences(one: Any, other: Any, name: str = "the result") -> Iterator[str]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            yield from _differences(one.get(key), other.get(key), f"`{key}`")
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for pair in zip(one, other, strict=True):
            yield from _differences(*pair, name)
    elif not same_json(one, other):
        yield name
