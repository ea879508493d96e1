"""Bringing a tenant's ledger to this version, and its business keys to the active policy."""

from contextlib import suppress

from pointsman.core.actions import ActionRecord, call_variables
from pointsman.core.business_keys import business_keys
from pointsman.core.errors import LedgerFault
from pointsman.core.expressions import ExpressionError
from pointsman.core.policy import Policy
from pointsman.ledger import entries as e
from pointsman.store.transaction import Transaction


def upgrade(tx: Transaction) -> None:
    tx.append(e.Upgraded())
    seen: dict[tuple[str, str], set[str]] = {}  # the tools that were called, by upstream and prefix
    for action in tx.actions():
        tool = action.call.tool
        if not action.call.elsewhere:
            seen[tool.upstream, tool.prefix] = seen.pop((tool.upstream, tool.prefix), set()) | {tool.bare}
        if action.business_key:
            _rekey(tx, action)
    for (upstream, prefix), tools in seen.items():
        unpinned = () if upstream in tx.governance.pins else tuple(sorted(tools))
        tx.append(e.Named(upstream=upstream, prefix=prefix, tools=unpinned))


def rekey(tx: Transaction, before: Policy) -> None:
    """After a change of policy or of names, so that what was done under another `once_per` still counts."""
    after = tx.governance.policy
    was, now = ({name: each.once_per for name, each in p.spec.tools.items()} for p in (before, after))
    renamed = (
        any(len(history) > 1 for history in after.names.histories.values()) and before.names != after.names
    )
    if renamed or any(once_per not in (None, was.get(name)) for name, once_per in now.items()):
        for action in tx.actions():
            if before.contract(action.call.tool).once_per != after.contract(action.call.tool).once_per:
                _rekey(tx, action)


def _rekey(tx: Transaction, action: ActionRecord) -> None:
    """An action whose values are erased, or give no key, keeps the key that it has."""
    call, governance = action.call, tx.governance
    once_per = governance.policy.contract(call.tool).once_per
    if once_per is None or action.erased or action.undone or not (action.attempts or action.unfinished):
        return
    with suppress(ExpressionError, LedgerFault):
        values = {name: sealed.value for name, sealed in tx.values(action.values_at).items()}
        variables = call_variables(call, action.id, action.key, values)
        key, similar = business_keys(tx.keyed, once_per, variables, call.tool, governance.names)
        if (key, similar or key) != (action.business_key, action.caseless_key):
            tx.append(e.Rekeyed(subject=action.id, state=action.state, business_key=key, similar_key=similar))
