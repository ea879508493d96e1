"""Writes to kept files that were handed over, and whose success nobody has reported. The files tell.

A file that is as the write would leave it settles the action at any time. One that is unchanged settles it
only once the write can no longer come: its agent may still be asking its own user.
"""

from codecs import BOM_UTF16_LE
from typing import NamedTuple

from pointsman.engine import kept
from pointsman.engine.comparing import Trace, left_as, record_left, state_now, trace_of, what_it_left
from pointsman.engine.context import Context
from pointsman.engine.dispatch import record_answer
from pointsman.engine.foreseeing import old_content
from pointsman.engine.records import contract_of, record
from pointsman.ledger import entries as e
from pointsman.rules.actions import ActionRecord, Finding, Look
from pointsman.rules.doubt import finding_of, proves_absence
from pointsman.rules.errors import PointsmanError
from pointsman.rules.spec import READ_KEPT
from pointsman.rules.tools import ELSEWHERE
from pointsman.store.transaction import Transaction

_RECENT_ENTRIES = 2000
_REASONS = {
    "found": "Its file is as it would have left it.",
    "absent": "It ended, and its file is unchanged.",
    "error": "It ended, and its file shows neither its effect nor that there was none.",
}


class _Unreported(NamedTuple):
    trace: Trace
    successor: Trace | None  # the next write to the same file, which saw how this one left it


async def settle_unreported(ctx: Context) -> None:
    if ELSEWHERE in ctx.store.governance.policy.spec.packs:
        for action in await ctx.store.read(lambda tx: tx.handed_over(tx.size - _RECENT_ENTRIES)):
            await settle_by_files(ctx, action)


async def changed_before_it_ran(ctx: Context, action: ActionRecord, found: str) -> bool:
    """Whether the text that a write found is not what was kept, as when a person typed in between."""
    if (case := await ctx.store.read(lambda tx: _case(ctx, tx, action))) is None:
        return False
    old = old_content(case.trace.before, case.trace.contents) or b""
    texts = (old.decode("utf-16" if old.startswith(BOM_UTF16_LE) else "utf-8", "replace"), found)
    same = len({text.removeprefix("\ufeff").replace("\r\n", "\n") for text in texts}) == 1
    # Tools read text in their own ways, so a result that is just what was foreseen counts for more.
    return not same and await _finding(ctx, case) != "found"


async def settle_by_files(ctx: Context, action: ActionRecord) -> None:
    if action.look or (case := await ctx.store.read(lambda tx: _case(ctx, tx, action))) is None:
        return
    finding, contract = await _finding(ctx, case), case.trace.contract
    if finding != "found" and action.attempts[0].ended is None and case.successor is None:
        return
    if finding != "found":
        left = None
    elif later := case.successor:
        left = left_as({"value": later.before}, case.trace.draft, later.contents)
    else:
        left = await what_it_left(ctx, action, case.trace.draft)

    def conclude(tx: Transaction) -> None:
        if (current := tx.action(action.id)).last != action.last:
            return
        current = record_answer(tx, current, 1, "lost", True, reason="Its agent did not report how it ended.")
        look = Look(finding=finding, began=tx.now, attempts=1)
        conclusive = proves_absence(look, current, contract)
        entry = e.Looked(
            subject=action.id,
            state="succeeded" if finding == "found" else "failed" if conclusive else current.state,
            look=look,
            conclusive=conclusive,
            reason=_REASONS[finding],
        )
        record_left(tx, record(tx, entry), left)

    await ctx.store.write(conclude)


def _case(ctx: Context, tx: Transaction, action: ActionRecord) -> _Unreported | None:
    """None unless its files can tell, and are this process's too."""
    call, places = action.call, ctx.places
    if action.state != "handed_over" or action.erased or not (call.watch and call.place and places.recorded):
        return None
    contract, here = contract_of(tx, action), (places.home, places.here and places.here.folder)
    if not (contract.keep and contract.lookup and contract.lookup.tool == READ_KEPT):
        return None
    if {call.place.folder, *call.place.roots}.isdisjoint(here):
        return None
    if not (trace := trace_of(tx, action)).before["paths"]:
        return None
    for later in tx.actions(after=action.values_at):
        if later.attempts and later.call.resource == call.resource and contract_of(tx, later).keep:
            return _Unreported(trace, trace_of(tx, later))
    return _Unreported(trace, None)


async def _finding(ctx: Context, case: _Unreported) -> Finding:
    (action, contract, draft, _, contents, *_), before = case.trace, case.trace.before
    if contract.keep is None or contract.lookup is None:
        return "error"
    try:
        now = (
            case.successor.before
            if case.successor
            else (await state_now(ctx, action, contract, draft))["value"]
        )
        if now is None:
            return "error"
        result = kept.look(contract.keep, draft.variables, before, now, contents)
        return finding_of(result, contract.lookup, contract, draft.variables)[0]
    except PointsmanError:
        return "error"
