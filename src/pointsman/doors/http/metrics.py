"""Prometheus metrics. They add all tenants up and name no agent or tool, so they need no token."""

from functools import cache

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest
from starlette.requests import Request
from starlette.responses import Response

from pointsman.hub import Hub
from pointsman.store.transaction import Transaction
from pointsman.store.tree import Tree

_WAITING = ("held", "in_doubt", "unknown_manual", "blocked")
_GAUGES = {
    "halts": "Halts in force.",
    "ledger_entries": "Entries recorded.",
    "ledger_unsigned_entries": "Entries that no checkpoint covers yet.",
    "signers_failing": "Keys outside this process whose last signature failed.",
}


class Metrics:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._registry = hub, CollectorRegistry()
        ProcessCollector(registry=self._registry)
        calls = Histogram(
            "pointsman_call_seconds", "Calls, by what they were told.", ["state"], registry=self._registry
        )
        waiting = Gauge("pointsman_waiting", "What needs a person.", ["state"], registry=self._registry)
        self._gauges = {state: waiting.labels(state) for state in _WAITING}
        for name, words in _GAUGES.items():
            self._gauges[name] = Gauge(f"pointsman_{name}", words, registry=self._registry)
        by_state = cache(calls.labels)
        hub.on_call = lambda state, seconds: by_state(state).observe(seconds)

    async def page(self, _request: Request) -> Response:
        def count(tx: Transaction) -> dict[str, int]:
            checkpoint = Tree(tx).checkpoint()
            waiting = tx.query(
                "SELECT state, count(*) FROM subjects WHERE tenant = ? AND waiting = 1 GROUP BY state"
            )
            unsigned = tx.size - (checkpoint.size if checkpoint else 0)
            return dict(waiting) | {
                "halts": len(tx.governance.halts),
                "ledger_entries": tx.size,
                "ledger_unsigned_entries": unsigned,
            }

        counts = [await site.store.read(count) for site in list(self._hub.sites.values())]
        signers = [each for site in self._hub.sites.values() for each in site.keys.outside_signers.values()]
        counts.append({"signers_failing": sum(signer.failing for signer in signers if signer)})
        for name, gauge in self._gauges.items():
            gauge.set(sum(each.get(name, 0) for each in counts))
        return Response(generate_latest(self._registry), media_type="text/plain; version=0.0.4")
