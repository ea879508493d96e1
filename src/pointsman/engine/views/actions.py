"""An action as people see it."""

from pointsman.core.actions import ActionRecord
from pointsman.core.authority import halt_on
from pointsman.core.errors import LedgerFault
from pointsman.core.governance import Halt
from pointsman.core.sealed import credentials_in
from pointsman.core.text import timestamp
from pointsman.engine.comparing import difference_found
from pointsman.engine.results import stored_reply
from pointsman.engine.settling import contract_of
from pointsman.engine.views.reviews import View, halt_view, place_view, resume_command, review_view, shown
from pointsman.ledger import entries as e
from pointsman.ledger.fold import position_of
from pointsman.store.transaction import Transaction


def action_view(tx: Transaction, action: ActionRecord, reveal: bool = False) -> View:
    """`reveal` shows plain credentials, and never what a contract declares secret."""
    call, contract, values = action.call, contract_of(tx, action), tx.values(action.values_at)
    if any(sealed.digest() != getattr(call, name) for name, sealed in values.items()):
        raise LedgerFault(f"The values stored for {action.id} are not its own. Run `pointsman verify`.")
    reply = stored_reply(tx, action, masked=True)
    secrets = values["args"].secrets if values else ()
    halt = halt_on(call, tx.governance) if action.unfinished else None
    return {
        "id": action.id,
        "kind": "action",
        "state": action.state,
        "effect": action.effect,
        "tool": call.tool.name,
        "upstream": call.tool.upstream,
        "agent": call.agent,
        "person": call.person or None,
        "resource": call.resource or None,
        "task": call.task or None,
        "step": call.step or None,
        "args": None,
        **shown(values, reveal),
        "masked": sorted(
            {name for each in values.values() for name in credentials_in(each.value)} - {*secrets}
        ),
        "before": _earlier_revision(tx, action),
        "edited_by": action.edited_by or None,
        "repeats": call.repeats or None,
        "undoes": call.undoes or None,
        "forced": call.forced,
        "difference": difference_found(tx, action),
        "twins": [_twin_view(tx, tx.action(twin)) for twin in call.twins],
        "place": place_view(call.place),
        "elsewhere": call.elsewhere,
        "code": action.code or None,
        "reason": action.reason,
        "observed": action.observed,
        "requested": timestamp(action.requested),
        "age_seconds": (tx.now - action.requested) // 1000,
        "review": action.review and review_view(tx, action.review, call.review_digest(action.id)),
        "halted": halt and halt_view(halt),
        "undo": contract.undo.tool if contract.undo else None,
        "can_look": contract.lookup is not None,
        "key": action.key if action.attempts else None,
        "attempts": [
            {"started": timestamp(each.started), "outcome": each.outcome, "ended": each.ended is not None}
            for each in action.attempts
        ],
        "look": action.look and {"finding": action.look.finding, "began": timestamp(action.look.began)},
        "result": reply.value if reply else None,
        "error": (reply.error or None) if reply else None,
        "recovered": action.state == "succeeded" and action.settled_by == "lookup",
        "settled_by": action.settled_by or None,
        "contradicted": action.contradicted,
        "undone": action.undone,
        "erased": action.erased,
        "marker": action.last,
        "next": _next_for_action(action, contract.lookup is not None, halt),
    }


def _twin_view(tx: Transaction, twin: ActionRecord) -> View:
    return {
        "id": twin.id,
        "state": twin.state,
        "effect": twin.effect,
        "tool": twin.call.tool.name,
        "agent": twin.call.agent,
        "requested": timestamp(twin.requested),
        "args": shown(tx.values(twin.values_at)).get("args"),
    }


def _earlier_revision(tx: Transaction, action: ActionRecord) -> View | None:
    """The values of the latest revision that differed from this one."""
    if action.values_at == position_of(action.id) or action.erased:
        return None
    call = action.call
    for index, entry in tx.history(action):
        if isinstance(entry, e.Decided) and (entry.call.args, entry.call.watch) != (call.args, call.watch):
            return shown(tx.values(index))
    return None


def _next_for_action(action: ActionRecord, can_look: bool, halt: Halt | None) -> list[str]:
    if action.state == "held":
        return [
            resume_command(halt.scope) if halt else f"pointsman approve {action.id}",
            f"pointsman reject {action.id}",
        ]
    if action.state in ("in_doubt", "unknown_manual") or action.contradicted or action.failed_unproven:
        ways = ["--look"] * (can_look and action.state != "succeeded") + ["--happened"]
        ways += ["--did-not-happen"] * (action.state != "succeeded")
        return [f"pointsman resolve {action.id} {way}" for way in ways]
    return []
