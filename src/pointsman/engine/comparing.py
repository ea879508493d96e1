"""Whether things are still as an action left them, so that its undo overwrites nobody's later work."""

from contextlib import suppress
from typing import Any, NamedTuple

from pointsman.engine.context import Context
from pointsman.engine.drafts import Draft, recorded_draft
from pointsman.engine.reading import ReadRefused, read_watch
from pointsman.engine.records import contract_of, record, same_json, undo_of
from pointsman.ledger import entries as e
from pointsman.rules.actions import ActionRecord, Call
from pointsman.rules.canonical import canonical
from pointsman.rules.duplicates import as_read
from pointsman.rules.errors import PointsmanError
from pointsman.rules.expressions import ExpressionError, Variables, expression, sources_in
from pointsman.rules.sealed import Sealed, credentials_in, scrub
from pointsman.rules.spec import Contract, ToolUse
from pointsman.rules.text import difference
from pointsman.store.transaction import Transaction

State = dict[str, Any]  # the watched value under `value`; empty if its read answers with an error


class Drift(NamedTuple):
    reason: str  # holds no value, so that it can be recorded in clear
    left: State | None = None  # these two have their secrets masked
    now: State | None = None


async def _state(ctx: Context, action: ActionRecord, contract: Contract, draft: Draft) -> State:
    """An error is a state too: what was deleted cannot be read. Raises ExpressionError."""
    try:
        return {"value": await read_watch(ctx, action.call.tool, contract, draft.variables)}
    except ReadRefused:
        return {}


def _masked(state: State, draft: Draft) -> State:
    args = draft.values["args"]
    masked: State = scrub(state, args.value, [*args.secrets, *credentials_in([state, args.value])])
    return masked


async def note_what_it_left(ctx: Context, action: ActionRecord) -> None:
    """Straight after a success. If this fails, the action's undo must be forced."""
    contract = ctx.store.governance.policies[action.policy].contract(action.call.tool)
    if contract.watch is None or action.state != "succeeded" or action.erased or action.call.undoes:
        return

    def note(tx: Transaction) -> None:
        if (current := tx.action(action.id)).left_at is None and not current.erased:
            record_watched(tx, current, _masked(state, draft), state)

    with suppress(PointsmanError):
        draft = await ctx.store.read(lambda tx: recorded_draft(tx, action))
        state = await _state(ctx, action, contract, draft)
        await ctx.store.write(note)


def record_watched(
    tx: Transaction, action: ActionRecord, shown: State, exact: State | None = None
) -> ActionRecord:
    sealed = Sealed(tx.random(16).hex(), shown, private=exact)
    return record(
        tx, e.Watched(subject=action.id, state=action.state, watch=sealed.digest()), {"watch": sealed}
    )


def difference_found(tx: Transaction, undo: ActionRecord) -> list[str]:
    """What stopped an undo at its dispatch."""
    if not undo.call.undoes or undo.left_at is None:
        return []
    return difference(_shown_at(tx, tx.action(undo.call.undoes).left_at), _shown_at(tx, undo.left_at))


def _shown_at(tx: Transaction, index: int | None) -> State:
    sealed = None if index is None else tx.values(index).get("watch")
    return dict(sealed.value) if sealed else {}


def how_to_force(action_id: str) -> str:
    return f"Nothing was undone. To overwrite it all the same: pointsman undo {action_id} --force"


async def change_under_undo(ctx: Context, undo: Call) -> Drift | None:
    if not undo.undoes or undo.forced:
        return None
    return await change_since(ctx, await ctx.store.read(lambda tx: tx.action(undo.undoes)))


async def change_since(ctx: Context, action: ActionRecord) -> Drift | None:
    """Raises ExpressionError while the watched value cannot be read."""

    def load(tx: Transaction) -> tuple[Contract, Draft, Sealed | None, ActionRecord | None]:
        left = tx.values(action.left_at).get("watch") if action.left_at else None
        return (
            contract_of(tx, action),
            recorded_draft(tx, action),
            left,
            None if left else _overwriter(tx, action),
        )

    contract, draft, left, later = await ctx.store.read(load)
    if later:
        return Drift(f"{later.id} has written to the same thing since {action.id}. Undo that first.")
    if contract.watch is None:
        return None
    now = await _state(ctx, action, contract, draft)
    if left is None:
        return Drift(
            f"What {action.id} left was not recorded, so a change cannot be seen.", None, _masked(now, draft)
        )
    if same_json(left.private, now):
        return None
    return Drift(f"What {action.id} left has changed since.", left.value, _masked(now, draft))


def _overwriter(tx: Transaction, action: ActionRecord) -> ActionRecord | None:
    """With nothing watched, only the ledger can tell: the latest write since, to what the undo addresses."""
    call, undo = action.call, undo_of(tx, action)
    if undo is None or not (address := _address(undo)):  # such an undo names only what the action created
        return None
    target, found = _evaluated(recorded_draft(tx, action).variables, address), None
    for other in tx.actions(after=action.values_at):
        stands = other.effect != "none" and not other.undone and not other.call.read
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
