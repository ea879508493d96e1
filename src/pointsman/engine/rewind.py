"""Taking back many actions under one review, newest first. What must not be touched is left, with its reason.

A rewind is a proposal. Once it is enacted, any process makes its undos one at a time, so it outlasts a crash.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from pointsman.engine.comparing import Drift, Trace, change_since, difference_found, trace_of
from pointsman.engine.context import Context
from pointsman.engine.dispatch import dispatch_ready
from pointsman.engine.intake import admit
from pointsman.engine.records import stored_reply, undo_of
from pointsman.engine.undo import can_compare, latest_undo, undo_arrival, undo_request
from pointsman.engine.waiting import until_settled
from pointsman.rules.actions import ActionRecord, call_variables
from pointsman.rules.expressions import ExpressionError
from pointsman.rules.governance import Proposal, Rewind, scopes_of
from pointsman.rules.spec import Ruling
from pointsman.store.transaction import Transaction

_LOOK_UP_S = 1.0


class Step(NamedTuple):
    """What a rewind will do, or has done, about one action."""

    action: ActionRecord
    left: Drift | None = None  # why it stays
    undo: ActionRecord | None = None
    grades: tuple[Ruling, ...] = ()  # that its undo needs


def _why_no_undo(tx: Transaction, action: ActionRecord) -> Drift | None:
    if action.state != "succeeded":
        return Drift(f"Nobody knows whether it took effect. Settle it first: pointsman resolve {action.id}")
    try:
        undo_request(tx, action, undo_of(tx, action))
    except ExpressionError as error:
        return Drift(f"It cannot be undone: {error}.")
    return None


async def foresee(ctx: Context, actions: Sequence[ActionRecord]) -> list[Step]:
    """Only reads. `actions` stand or may stand, and are newest first."""
    steps: list[Step] = []
    going: list[Trace] = []  # the newer actions that will have been undone
    for action in actions:
        steps.append(step := await _foresee(ctx, action, going))
        if step.left is None:
            trace = await ctx.store.read(partial(trace_of, action=action))
            going.append(trace._replace(contents={}))
    return steps


async def _foresee(ctx: Context, action: ActionRecord, going: list[Trace]) -> Step:
    if left := await ctx.store.read(lambda tx: _why_no_undo(tx, action)):
        return Step(action, left)
    request = await ctx.store.read(lambda tx: undo_request(tx, action, undo_of(tx, action)))
    arrival = await undo_arrival(ctx, request, action)
    values = {"args": arrival.args, "context": arrival.context}
    values |= {} if arrival.watch is UNSET else {"watch": arrival.watch}
    decision = ctx.store.governance.policy.decide(
        arrival.base.tool, call_variables(arrival.base, "", "", values)
    )
    if decision.ruling == "deny":
        return Step(action, Drift(f"The policy denies its undo. {decision.reason}"))
    try:
        drift = await change_since(ctx, action, going) if can_compare(ctx, action.call, request) else None
    except ExpressionError:
        drift = None
    return Step(action, drift, grades=decision.grades)


def change_for(steps: Sequence[Step]) -> Rewind | None:
    """It lists all that has an undo. Whether the object has changed is asked again when its turn comes."""
    able = [step for step in steps if step.grades]
    grades = tuple(sorted({grade for step in able for grade in step.grades}))
    return Rewind(actions=tuple(step.action.id for step in able), grades=grades) if able else None


def progress(tx: Transaction, rewind: Proposal) -> list[Step]:
    """A step with neither `left` nor a finished `undo` is still to come."""
    return [_progress(tx, rewind, tx.action(action_id)) for action_id in _actions(rewind)]


def _actions(rewind: Proposal) -> tuple[str, ...]:
    return rewind.change.actions if isinstance(rewind.change, Rewind) else ()


def _progress(tx: Transaction, rewind: Proposal, action: ActionRecord) -> Step:
    undo = latest_undo(tx, action)
    if undo and _is_to_make_again(tx, rewind, undo):
        undo = None
    if action.undone or (undo and undo.unfinished and undo.state != "unknown_manual"):
        return Step(action, undo=undo)
    if undo and (undo.call.rewind == rewind.id or undo.unfinished):
        error = reply.error if (reply := stored_reply(tx, undo, masked=True)) else ""
        reason = undo.reason if undo.code else f"Its undo, {undo.id}, is {undo.state}. {error or undo.reason}"
        return Step(action, Drift(reason, difference_found(tx, undo)), undo)
    if _is_halted(tx, rewind, action):
        return Step(action, Drift("A halt stopped the rewind."))
    is_over = rewind.state == "enacted" and rewind.due is None
    return Step(action, _why_no_undo(tx, action) or (Drift("Its undo was refused.") if is_over else None))


def _is_halted(tx: Transaction, rewind: Proposal, action: ActionRecord) -> bool:
    """By a halt of its agent, its task, its tool or the tool that would undo it."""
    since, governance, call = rewind.rewinds_from, tx.governance, action.call
    scopes = scopes_of(call, governance)
    if undo := undo_of(tx, action):
        scopes += scopes_of(replace(call, tool=governance.names.beside(call.tool, undo.tool)), governance)
    return since is not None and governance.halted_since(since, scopes)


_MOST_UNDOS = 3  # of one action, where none of them was sent


def _was_never_sent(undo: ActionRecord) -> bool:
    """As when the store did not acknowledge its intent, or its sender was paused."""
    return undo.state == "failed" and all(attempt.outcome == "unsent" for attempt in undo.attempts)


def _is_to_make_again(tx: Transaction, rewind: Proposal, undo: ActionRecord) -> bool:
    if rewind.due is None or not _was_never_sent(undo):
        return False
    made = sum(each.call.rewind == rewind.id for each in tx.find(f"undoes {undo.call.undoes}"))
    return made < _MOST_UNDOS


async def carry_out(ctx: Context, rewind_id: str) -> None:
    """Returns when it is over, or this process is stopping. Several processes may do this at once."""
    rewind = await ctx.store.read(lambda tx: tx.proposal_named(rewind_id))
    if rewind is None or rewind.due is None:
        return
    for action_id in _actions(rewind):
        undo = await _order(ctx, rewind, action_id)
        while undo and undo.unfinished and undo.state != "unknown_manual" and not ctx.draining:
            if undo.state == "ready" and ctx.has(undo.call.tool, undo.call.place):
                await dispatch_ready(ctx, undo)
            undo = await until_settled(ctx, undo, _LOOK_UP_S, through_review=True)
            if _was_never_sent(undo):
                undo = await _order(ctx, rewind, action_id)
        if ctx.draining:
            return
    await ctx.store.write(lambda tx: tx.keep(replace(tx.subject(rewind_id), due=None)))


async def _order(ctx: Context, rewind: Proposal, action_id: str) -> ActionRecord | None:
    """The undo to wait for, if there is one."""

    def look(tx: Transaction) -> Step:
        return _progress(tx, tx.proposal_named(rewind.id) or rewind, tx.action(action_id))

    def is_to_make(step: Step) -> bool:
        return step.left is None and step.undo is None and not step.action.undone and not ctx.draining

    if not is_to_make(step := await ctx.store.read(look)):
        return step.undo
    request = await ctx.store.read(lambda tx: undo_request(tx, step.action, undo_of(tx, step.action)))
    arrival = await undo_arrival(ctx, request, step.action, ordered_by=rewind.by, rewind=rewind.id)

    def order(tx: Transaction) -> ActionRecord | None:
        # With no tool named, it is only made ready: its dispatch is what compares.
        return (
            admit(ctx, tx, arrival._replace(listed=None)).action
            if is_to_make(again := look(tx))
            else again.undo
        )

    return await ctx.store.write(order)
