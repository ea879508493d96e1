"""Contracts that come with an upstream.

They are merged into the file's policy as it is loaded, so the ledger names them, a change to one needs
`apply`, and neither the engine nor the verifier knows any vendor.
"""

from typing import Any

from pointsman.config.extensions import upstream_kinds
from pointsman.config.sections import KEY_ARG
from pointsman.config.upstreams import HttpToolSpec, UpstreamSpec
from pointsman.rules.spec import READ_KEPT, Name, Section
from pointsman.rules.tools import ToolName
from pointsman.rules.validation import convert

Contracts = dict[str, dict[str, Any]]
_READ = {"effect": "read"}


class _Upstreams(Section, frozen=True, kw_only=True):
    upstreams: dict[Name, UpstreamSpec] = {}


def with_ready_contracts(document: dict[str, Any]) -> dict[str, Any]:
    """Each key that the file sets for a tool replaces the ready one. Raises Mistake."""
    if not isinstance(document.get("tools", {}), dict):
        return document
    tools = dict(document.get("tools", {}))
    for name, spec in convert({"upstreams": document.get("upstreams", {})}, _Upstreams).upstreams.items():
        for native, ready in _contracts(name, spec).items():
            spellings = ToolName.of(name, native, spec.prefix).spellings()
            spelled = next((each for each in spellings if each in tools), spellings[0])
            if isinstance(own := tools.get(spelled, {}), dict):
                tools[spelled] = ready | own
    return document | {"tools": tools}


def _contracts(upstream: str, spec: UpstreamSpec) -> Contracts:
    if spec.http:
        return {name: _http(tool) for name, tool in spec.http.tools.items()}
    if spec.sql:
        return _sql("sqlite" if spec.sql.startswith("sqlite") else "postgres")
    if spec.stripe:
        return _stripe(upstream)
    return upstream_kinds()[added][1].contracts(upstream) if (added := spec.added_kind) else {}


def _http(tool: HttpToolSpec) -> dict[str, Any]:
    if tool.idempotency_header:
        return {"key_arg": tool.key_arg}
    if tool.key_field:
        return {"key_arg": tool.key_arg, "key_lifetime": "0s"}  # only a marker: nothing deduplicates on it
    return _READ if tool.method == "GET" else {}


def _sql(dialect: str) -> Contracts:
    execute = {
        "summary": f'sql_summary(args.sql, "{dialect}")',
        "previewed": True,
        # The action's key is the marker's, and the lookup waits for any transaction that holds it.
        "key_arg": KEY_ARG,
        "key_lifetime": "365d",
        "lookup": {"tool": READ_KEPT, "found": "result.committed", "value": "result.result"},
        "settles_within": "0s",
        "give_up_after": "24h",
    }
    return {"sql_execute": execute, "sql_query": _READ, "sql_schema": _READ}


def _stripe(upstream: str) -> Contracts:
    # No `settles_within`: Stripe may complete a request long after answering it with a 500.
    refund = {
        "resource": "args.charge",
        "key_arg": KEY_ARG,
        "key_lifetime": "23h",
        "failed_when": 'result.status in ["failed", "canceled"]',
        "pending_when": 'result.status != "succeeded"',
        "lookup": {
            "tool": f"{upstream}/list_refunds",
            "args": {"charge": "args.charge"},
            "found": "result.refunds.exists(r, r.key == action.key)",
            "value": "result.refunds.filter(r, r.key == action.key)[0]",
        },
        "give_up_after": "1h",
    }
    reads = ("get_charge", "get_payment_intent", "get_refund", "list_refunds")
    return {"create_refund": refund} | dict.fromkeys(reads, _READ)
