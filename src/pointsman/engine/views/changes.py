"""A change, and its proposal, as people see them."""

import msgspec

from pointsman.core.changes import Accept, Activate, Change, Proposal, Resolve, Resume, change_digest
from pointsman.core.governance import RESTORE
from pointsman.core.policy import Policy
from pointsman.core.text import timestamp
from pointsman.engine.trials.lint import stored_warnings
from pointsman.engine.views.actions import action_view
from pointsman.engine.views.journal import change_words
from pointsman.engine.views.reviews import View, review_view, shown
from pointsman.ledger.fold import position_of
from pointsman.store.transaction import Transaction


def change_view(tx: Transaction, change: Change) -> View:
    """A change, with what it would replace."""
    governance, told = tx.governance, msgspec.json.decode(msgspec.json.encode(change), type=View)
    if isinstance(change, Activate):
        replaced = governance.policies.get(change.replaces)
        told["before"] = replaced.document if replaced else {}
    if isinstance(change, Accept):
        told["definitions"] = [
            {
                "tool": f"{upstream}/{name}",
                "before": tx.definition(old)
                if (old := governance.pins.get(upstream, {}).get(name))
                else None,
                "after": tx.definition(digest),
            }
            for upstream, tools in change.tools.items()
            for name, digest in tools.items()
        ]
    if isinstance(change, Resume) and any(halt.by == RESTORE for halt in governance.halts.values()):
        told["trusted"] = [  # the store may have forgotten that one of them was revoked
            *(f"{each.name} ({', '.join(each.roles)})" for each in governance.people.values()),
            *(f"{name} (agent)" for name in governance.agents),
            *(f"{name} (invited)" for name in governance.invitations),
        ]
    if isinstance(change, Resolve):
        told["about"] = action_view(tx, tx.action(change.action))
    return told


def proposal_view(tx: Transaction, proposal: Proposal) -> View:
    held, change = proposal.state == "held", proposal.change
    values = shown(tx.values(position_of(proposal.id) or 0))
    return {
        "id": proposal.id,
        "kind": "change",
        "state": proposal.state,
        "by": proposal.by,
        "reason": proposal.reason,
        "requested": timestamp(proposal.requested),
        "title": change_words(proposal.change),
        "change": change_view(tx, proposal.change)
        | ({"result": values["result"]["result"]} if values else {}),
        "warnings": stored_warnings(tx, Policy(change.policy))
        if held and isinstance(change, Activate)
        else [],
        "review": review_view(tx, proposal.review, change_digest(proposal.change)),
        "next": [f"pointsman approve {proposal.id}", f"pointsman reject {proposal.id}"] if held else [],
    }
