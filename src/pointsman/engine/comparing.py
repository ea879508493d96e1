"""Whether things are still as an action left them, so that its undo overwrites nobody's later work."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pointsman.engine import kept
from pointsman.engine.context import Context
from pointsman.engine.drafts import Draft, recorded_draft
from pointsman.engine.reading import ReadRefused, read_watch
from pointsman.engine.records import contract_of, record, same_json, undo_of
from pointsman.ledger import entries as e
from pointsman.rules.actions import ActionRecord, Call
from pointsman.rules.canonical import canonical
from pointsman.rules.duplicates import as_read
from pointsman.rules.errors import PointsmanError, Refused
from pointsman.rules.expressions import ExpressionError, Variables, expression, sources_in
from pointsman.rules.sealed import Sealed, credentials_in, scrub
from pointsman.rules.spec import Contract, ToolUse
from pointsman.rules.text import difference
from pointsman.store.kept import kept_of, put_kept
from pointsman.store.transaction import Transaction

_MOST_LINES = 60

State = dict[str, Any]  # the watched value under `value`; empty if its read answers with an error


class Drift(NamedTuple):
    reason: str  # holds no value, so that it can be recorded in clear
    difference: list[str] = []  # with its secrets masked


class Left(NamedTuple):
    """What an action left, as it has just been read."""

    state: State
    shown: State  # with its secrets masked
    contents: kept.Contents


class Trace(NamedTuple):
    """All that is recorded of what an action did."""

    action: ActionRecord
    contract: Contract
    draft: Draft
    left: State | None
    contents: kept.Contents

    @property
    def before(self) -> Any:
        return self.draft.variables.values.get("watch")


def trace_of(tx: Transaction, action: ActionRecord) -> Trace:
    contract = contract_of(tx, action)
    left = tx.values(action.left_at).get("watch") if action.left_at else None
    contents = kept_of(tx, action.id) if contract.keep else {}
    return Trace(action, contract, recorded_draft(tx, action), left.private if left else None, contents)


async def state_now(ctx: Context, action: ActionRecord, contract: Contract, draft: Draft) -> State:
    """An error is a state too: what was deleted cannot be read. Raises ExpressionError."""
    if contract.keep:
        before = draft.variables.values["watch"]
        return {"value": await asyncio.to_thread(kept.capture_again, contract.keep, before)}
    try:
        return {"value": await read_watch(ctx, action.call.tool, contract, draft.variables)}
    except ReadRefused:
        return {}


def _masked(value: Any, draft: Draft) -> Any:
    args = draft.values["args"]
    return scrub(value, args.value, [*args.secrets, *credentials_in([value, args.value])])


async def what_it_left(ctx: Context, action: ActionRecord, draft: Draft) -> Left | None:
    """Straight after a success. Without it, the action's undo must be forced."""
    contract = ctx.store.governance.policies[action.policy].contract(action.call.tool)
    if not (contract.watches and action.call.watch and draft.values) or action.call.undoes:
        return None
    try:
        state = await state_now(ctx, action, contract, draft)
    except PointsmanError:
        return None
    return Left(state, _masked(state, draft), getattr(state.get("value"), "contents", {}))


def record_left(tx: Transaction, action: ActionRecord, left: Left | None) -> ActionRecord:
    if left is None or action.state != "succeeded" or action.left_at is not None or action.erased:
        return action
    put_kept(tx, action.id, left.contents)
    return _record_watched(tx, action, Sealed(tx.random(16).hex(), left.shown, private=left.state))


async def note_what_it_left(ctx: Context, action: ActionRecord, draft: Draft) -> None:
    if left := await what_it_left(ctx, action, draft):
        with suppress(PointsmanError):
            await ctx.store.write(lambda tx: record_left(tx, tx.action(action.id), left))


def record_difference(tx: Transaction, undo: ActionRecord, lines: list[str]) -> ActionRecord:
    """The lines may quote a file, so they stay out of proofs."""
    return _record_watched(tx, undo, Sealed(tx.random(16).hex(), None, private=lines))


def _record_watched(tx: Transaction, action: ActionRecord, sealed: Sealed) -> ActionRecord:
    return record(
        tx, e.Watched(subject=action.id, state=action.state, watch=sealed.digest()), {"watch": sealed}
    )


def difference_found(tx: Transaction, undo: ActionRecord) -> list[str]:
    """What stopped an undo at its dispatch."""
    sealed = tx.values(undo.left_at).get("watch") if undo.call.undoes and undo.left_at else None
    return list(sealed.private) if sealed else []


def how_to_force(action_id: str) -> str:
    return f"Nothing was undone. To overwrite it all the same: pointsman undo {action_id} --force"


async def change_under_undo(ctx: Context, undo: Call) -> Drift | None:
    if not undo.undoes or undo.forced:
        return None
    return await change_since(ctx, await ctx.store.read(lambda tx: tx.action(undo.undoes)))


async def change_since(ctx: Context, action: ActionRecord, going: Sequence[Trace] = ()) -> Drift | None:
    """As things are, or will be once the actions in `going` are undone, in that order.

    Raises ExpressionError while the watched value cannot be read.
    """
    gone = {each.action.id for each in going}
    trace, later = await ctx.store.read(
        lambda tx: (trace_of(tx, action), None if action.left_at else _overwriter(tx, action, gone))
    )
    if later:
        return Drift(f"{later.id} has written to the same thing since {action.id}. Undo that first.")
    if not (trace.contract.watches and action.call.watch):
        return None
    if (
        now := _after_undoing(trace, await state_now(ctx, action, trace.contract, trace.draft), going)
    ) is None:
        return None
    return await asyncio.to_thread(drift, trace, now) if trace.contract.keep else drift(trace, now)


def _after_undoing(trace: Trace, now: State, going: Sequence[Trace]) -> State | None:
    """None where those undos bear on it in a way that cannot be foreseen."""
    keep, going = trace.contract.keep, [each for each in going if each.left and each.before is not None]
    if keep and keep.git is None:
        newer = [(each.before, each.left["value"]) for each in going if each.contract.keep and each.left]
        return {"value": kept.after_undoing(now["value"], newer)}
    if keep:
        repository = now["value"]["state"]["repo"]
        shared = [
            each for each in going if each.contract.keep and each.before["state"].get("repo") == repository
        ]
        return None if shared else now
    shared = [each for each in going if each.action.call.tool.upstream == trace.action.call.tool.upstream]
    same = [each for each in shared if _watch_of(each) == _watch_of(trace)]
    if same:
        return {"value": same[-1].before}
    return None if any(each.contract.watch != trace.contract.watch for each in shared) else now


def _watch_of(trace: Trace) -> tuple[object, ...] | None:
    watch = trace.contract.watch
    return None if watch is None else (watch.tool, watch.value, _evaluated(trace.draft.variables, watch.args))


def drift(trace: Trace, now: State) -> Drift | None:
    """Of kept state, only what the undo would touch counts."""
    action, contract, draft, left, contents = trace
    if left is None:
        lines = [] if contract.keep else difference({}, _masked(now, draft))
        return Drift(f"What {action.id} left was not recorded, so a change cannot be seen.", lines)
    if contract.keep is None:
        lines = difference(_masked(left, draft), _masked(now, draft))
        return None if same_json(left, now) else Drift(f"What {action.id} left has changed since.", lines)
    try:
        lines = kept.conflicts(trace.before, left["value"], now["value"], contents)
    except Refused as refused:
        return Drift(f"What is needed to undo {action.id} is gone.", [str(refused)])
    if lines and contract.keep.git is None:
        both = {**contents, **getattr(now["value"], "contents", {})}
        lines += kept.described(left["value"], now["value"], both, _MOST_LINES)
    return Drift(f"What {action.id} left has changed since.", _masked(lines, draft)) if lines else None


def _overwriter(tx: Transaction, action: ActionRecord, gone: Collection[str]) -> ActionRecord | None:
    """With nothing watched, only the ledger can tell: the latest write since, to what the undo addresses."""
    call, undo = action.call, undo_of(tx, action)
    if undo is None or not (address := _address(undo)):  # such an undo names only what the action created
        return None
    target, found = _evaluated(recorded_draft(tx, action).variables, address), None
    for other in tx.actions(after=action.values_at):
        stands = other.effect != "none" and not other.undone and other.id not in gone and not other.call.read
        if not stands or other.call.undoes or other.attempts[0].started < action.attempts[0].started:
            continue
        if call.place and other.call.place and not call.place.same_as(other.call.place):
            continue
        if call.resource and other.call.resource:
            same = as_read(call.resource) == as_read(other.call.resource)
        else:
            same = tx.governance.names.same(call.tool, other.call.tool) and (
                target is not None and target == _evaluated(recorded_draft(tx, other).variables, address)
            )
        found = other if same else found
    return found


def _address(undo: ToolUse) -> dict[str, Any]:
    """The undo's arguments that come from the call's own."""

    def reads(template: Any) -> set[str]:
        return {name for source in sources_in(template) for name in expression(source).variables}

    return {name: template for name, template in undo.args.items() if reads(template) == {"args"}}


def _evaluated(variables: Variables, template: Any) -> bytes | None:
    try:
        return canonical(as_read(variables.value(template)))
    except ExpressionError:
        return None
