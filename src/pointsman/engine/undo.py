"""Reversing an action. An undo is an action of its own, and there is one for each original."""

from typing import Any

from msgspec.structs import replace

from pointsman.engine.comparing import Drift, change_since, how_to_force
from pointsman.engine.context import Context
from pointsman.engine.drafts import recorded_draft
from pointsman.engine.intake import Arrival, admit, prepare
from pointsman.engine.records import move, plain, stored_reply, undo_of
from pointsman.engine.requests import Request
from pointsman.rules.actions import ActionRecord, Call
from pointsman.rules.errors import Changed, Refused
from pointsman.rules.expressions import ExpressionError
from pointsman.rules.sealed import carrying
from pointsman.rules.spec import ToolUse
from pointsman.rules.text import difference
from pointsman.rules.tools import ToolName
from pointsman.store.transaction import Transaction


def latest_undo(tx: Transaction, original: ActionRecord) -> ActionRecord | None:
    """One that a reviewer has edited is another call."""
    found: list[ActionRecord] = tx.find(f"undoes {original.id}")
    return next((each for each in found if each.call.undoes and not each.first_request), None)


def undo_request(tx: Transaction, original: ActionRecord, undo: ToolUse) -> Request:
    """Raises ExpressionError, as when the result that the undo needs is not known."""
    draft = recorded_draft(tx, original)
    if not draft.values:
        raise ExpressionError("its arguments and result are erased")
    reply = stored_reply(tx, original)
    try:
        args = draft.variables.plus(**({"result": reply.value} if reply else {})).value(undo.args)
    except ExpressionError as error:
        raise ExpressionError(draft.masked(str(error))) from None
    call = original.call
    context, secrets = draft.variables.values["context"], draft.values["args"].secrets
    return Request(
        tool=undo.tool,
        args=args,
        agent=call.agent,
        person=call.person,
        context=context,
        task=call.task,
        secrets=(*secrets, *carrying(args, [plain(draft.values), reply and reply.value], secrets)),
    )


async def order_undo(ctx: Context, action_id: str, person: str, force: bool = False) -> ActionRecord:
    """Opens the undo's review, in which the person then votes. Asking again gives the same undo.

    Unless `force` is given, raises Refused, with the difference, if what the action left has changed.
    """

    def gives_way(earlier: ActionRecord) -> bool:
        return force and not earlier.call.forced and earlier.state in ("held", "ready")

    def check(tx: Transaction) -> tuple[ActionRecord, ActionRecord | Request]:
        original = tx.action(action_id)
        earlier = latest_undo(tx, original)
        if earlier and (earlier.unfinished or earlier.state == "succeeded") and not gives_way(earlier):
            return original, earlier
        if original.state != "succeeded":
            advice = (
                " Settle it first: an undo is never sent on a guess."
                if original.effect == "not_ruled_out"
                else ""
            )
            raise Refused(f"{original.id} is {original.state}, so there is nothing to undo.{advice}")
        if (undo := undo_of(tx, original)) is None:
            raise Refused(f"{original.call.tool.name} cannot be undone: its contract has no `undo`.")
        try:
            return original, undo_request(tx, original, undo)
        except ExpressionError as error:
            raise Refused(f"{original.id} cannot be undone: {error}.") from None

    original, request = await ctx.store.read(check)
    if isinstance(request, ActionRecord):
        return request
    if not force and ctx.has(original.call.tool, original.call.place):  # dispatch compares in any case
        await _refuse_if_changed(ctx, original)
    arrival = await _arrival(ctx, request, original.call)
    marks: dict[str, Any] = {"undoes": original.id, "ordered_by": person, "forced": force}
    arrival = arrival._replace(base=replace(arrival.base, place=original.call.place, **marks))

    def order(tx: Transaction) -> ActionRecord:
        _, again = check(tx)
        if isinstance(again, ActionRecord):
            return again
        if (earlier := latest_undo(tx, original)) and gives_way(earlier):
            move(tx, earlier, "withdrawn", "A forced undo takes its place.")
        return admit(ctx, tx, arrival).action

    return await ctx.store.write(order)


async def _refuse_if_changed(ctx: Context, original: ActionRecord) -> None:
    try:
        change = await change_since(ctx, original)
    except ExpressionError as error:
        change = Drift(f"What {original.id} left cannot be compared: {error}.")
    if change:
        lines = difference(change.left or {}, change.now or {}) if change.now is not None else []
        raise Changed(f"{change.reason} {how_to_force(original.id)}", lines)


async def _arrival(ctx: Context, request: Request, original: Call) -> Arrival:
    governance, near = ctx.store.governance, original.tool
    listed = ctx.catalog.get(request.tool, near)
    if listed and ctx.has(listed.name, original.place):
        return await prepare(ctx, replace(request, tool=str(listed.name)), governance.policy)
    # Some other process has the tool, or works in that place. It will find the undo once that is ready.
    bare = request.tool.rpartition("/")[2].removeprefix(near.prefix)
    tool = listed.name if listed else ToolName.of(near.upstream, bare, near.prefix)
    base = Call(agent=request.agent, person=request.person, tool=tool, task=request.task)
    base = replace(base, definition=governance.pin_of(tool))
    return Arrival(base, request.args, request.context, None, secrets=request.secrets)
