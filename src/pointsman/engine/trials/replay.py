"""How recorded calls would fare under another policy."""

from collections import Counter
from typing import Any

from pointsman.core.actions import call_variables
from pointsman.core.policy import Policy
from pointsman.ledger import entries as e
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction, decode_values

_PAGE = 2000
_MOST_LISTED = 1000


async def replay(store: Store, policy: Policy) -> dict[str, Any]:
    """Compares the rules of the active policy and of this one, call by call. Budgets are not replayed."""
    active = store.governance.policy
    counts: Counter[str] = Counter()
    different: list[dict[str, Any]] = []

    def compare(tx: Transaction, start: int) -> None:
        for _, text, sealed in tx.entries(start, start + _PAGE):
            if '"type":"requested"' not in text or not isinstance(entry := e.decode(text), e.Requested):
                continue
            if not (values := decode_values(sealed)):
                counts["without_values"] += 1
                continue
            call = entry.call
            variables = call_variables(
                call, entry.subject, entry.key, {n: v.value for n, v in values.items()}
            )
            before, after = (each.decide(call.tool, variables) for each in (active, policy))
            counts["replayed"] += 1
            if (before.ruling, before.observed) != (after.ruling, after.observed):
                counts["different"] += 1
                told = {
                    "id": entry.subject,
                    "tool": call.tool.name,
                    "agent": call.agent,
                    "args": values["args"].shown(),
                }
                rulings = {
                    "before": _words(before.ruling, before.observed),
                    "after": _words(after.ruling, after.observed),
                }
                different.extend([told | rulings][: _MOST_LISTED - len(different)])

    for start in range(0, store.size, _PAGE):
        await store.read(lambda tx, start=start: compare(tx, start))  # type: ignore[misc]
    return {name: counts[name] for name in ("replayed", "without_values", "different")} | {"calls": different}


def _words(ruling: str, observed: str | None) -> str:
    return f"allow (observed: {observed})" if observed else ruling
