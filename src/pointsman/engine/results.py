"""Keeping a reply beside the ledger. A result is never refused, however odd or large."""

from collections.abc import Collection
from typing import Any

import msgspec

from pointsman.core.actions import ActionRecord
from pointsman.core.canonical import canonical
from pointsman.core.errors import BadInput
from pointsman.core.limits import LIMITS
from pointsman.core.sealed import Sealed, credentials_in, scrub
from pointsman.core.tools import Reply
from pointsman.store.transaction import Transaction, Values


def seal_reply(tx: Transaction, reply: Reply, args: Any, secrets: Collection[str]) -> tuple[str, Values]:
    """The digest for an entry, and the values to go beside it. Only the private part keeps secrets."""
    reply = _storable(reply)
    told = {"result": reply.value} | ({"error": reply.error} if reply.kind != "ok" else {})
    hidden = [*secrets, *credentials_in([args, told])]
    private = {"kind": reply.kind, "raw": reply.raw, "told": told if hidden else None}
    sealed = Sealed(tx.random(16).hex(), scrub(told, args, hidden), private=private)
    return sealed.digest(), {"result": sealed}


def _storable(reply: Reply) -> Reply:
    try:
        for part in (reply.value, reply.error, reply.raw):
            if part is not None and part != "" and len(canonical(part)) > LIMITS.result_bytes:
                break
        else:
            return reply
        note = f"[not kept: the reply was over the limit of {LIMITS.result_bytes >> 20} MiB]"
    except BadInput as error:
        note = f"[not kept: {error}]"
    return Reply("ok", note) if reply.kind == "ok" else Reply(reply.kind, error=note)


def stored_reply(tx: Transaction, action: ActionRecord, masked: bool = False) -> Reply | None:
    """The latest word on an action; for a success, only a word of success."""
    sealed = tx.values(action.result_at).get("result") if action.result_at is not None else None
    if sealed is None or (action.state == "succeeded" and sealed.private["kind"] != "ok"):
        return None
    told = sealed.shown() if masked else sealed.private["told"] or sealed.value
    raw = None if masked else sealed.private["raw"]
    return Reply(sealed.private["kind"], told["result"], told.get("error", ""), raw)


def plain(values: Values) -> dict[str, Any]:
    return {name: sealed.value for name, sealed in values.items()}


def same_json(one: Any, other: Any) -> bool:
    """Python's own equality takes true for 1."""
    if one is msgspec.UNSET or other is msgspec.UNSET:
        return one is other
    return canonical(one) == canonical(other)
