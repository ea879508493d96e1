"""Stripe's refunds, through its own SDK. The contracts are in config/ready_contracts.py."""

from collections.abc import Iterator, Mapping
from typing import Any

import stripe
from msgspec.structs import replace

from pointsman.config.upstreams import StripeSpec
from pointsman.rules.errors import BadInput
from pointsman.rules.tools import OwnStatement
from pointsman.upstreams.api import Operation, action_key, operation, reply_of
from pointsman.upstreams.wire import Failure, Wire, base_url, header_value

MARKER = "pointsman_key"
_AGREES = "row.amount == args.amount && row.charge == args.charge"

# Agents see these fields and no others: not card details, addresses or a payment's client secret.
_COMMON = ("id", "amount", "currency", "status", "created", "metadata")
_REFUND = (*_COMMON, "charge", "reason", "failure_reason", "pending_reason")
_CHARGE = (*_COMMON, "amount_refunded", "paid", "refunded", "disputed", "customer", "payment_intent")
_PAYMENT_INTENT = (*_COMMON, "amount_received", "customer", "latest_charge")


def _id(prefixes: str, description: str) -> dict[str, Any]:
    return {"type": "string", "pattern": f"^({prefixes})_[A-Za-z0-9_]+$", "description": description}


_CHARGE_ID = {"charge": _id("ch|py", "A charge's ID. A payment intent's `latest_charge` is one.")}
_AMOUNT = {"type": "integer", "minimum": 1, "description": "In the currency's smallest unit, such as cents."}
_REFUND_OPTIONS = {
    "reason": {
        "type": "string",
        "enum": ["duplicate", "fraudulent", "requested_by_customer"],
        "description": "`fraudulent` also puts the card and its email address on the account's block lists.",
    },
    "metadata": {
        "type": "object",
        "maxProperties": 49,  # Stripe takes 50, and one is the marker
        "propertyNames": {"pattern": "^[A-Za-z0-9_.-]{1,40}$"},
        "additionalProperties": {"type": "string", "maxLength": 500},
    },
}


class _Transport(stripe.HTTPClient):
    """The SDK's own transports do not tell a request that was never sent from one that was lost."""

    name = "pointsman"

    def __init__(self, wire: Wire) -> None:
        super().__init__()
        self._wire = wire

    async def request_async(
        self, method: str, url: str, headers: Mapping[str, str], post_data: str | None = None
    ) -> tuple[bytes, int, Mapping[str, str]]:
        try:
            body = post_data.encode() if post_data else None
            response = await self._wire.send_for_object(method, url, headers, body)
        except Failure as failure:
            match failure.reply.value:
                case {"error": {"type": "idempotency_error"}}:  # some request with this key did arrive
                    failure.reply = replace(failure.reply, acted="maybe")
            raise
        return response.text.encode(), response.status, response.headers


class StripeApi:
    def __init__(self, name: str, spec: StripeSpec) -> None:
        key = header_value("`api_key`", spec.api_key)
        if not key.startswith(("sk_", "rk_")):
            raise BadInput("`api_key` must be a secret key (sk_…) or a restricted one (rk_…). Check it.")
        if not spec.live and not key.startswith(("sk_test_", "rk_test_")):
            raise BadInput("`api_key` is a live key, which moves real money. Add `live: true` to allow that.")
        address = str(base_url(spec.url)).rstrip("/")
        stripe.enable_telemetry = False  # it would write an ID into the user's home
        self.wire = Wire(name, [key], implied_pause_s=lambda response: 1 if response.status == 429 else 0)
        self._v1 = stripe.StripeClient(
            key,
            base_addresses={"api": address},
            max_network_retries=0,
            http_client=_Transport(self.wire),
        ).v1

    def operations(self) -> Iterator[Operation]:
        yield operation(
            self.create_refund,
            "Refund part or all of a charge. A refund cannot be undone.",
            _CHARGE_ID | {"amount": _AMOUNT},
            _REFUND_OPTIONS,
        )._replace(statement=OwnStatement(lambda *period: reply_of(self._books(*period)), "row.key", _AGREES))
        yield operation(self.list_refunds, "Every refund of a charge, the newest first.", _CHARGE_ID)
        yield operation(self.get_refund, "One refund.", {"refund": _id("re|pyr", "A refund's ID.")})
        yield operation(self.get_charge, "One charge, and how much of it is refunded.", _CHARGE_ID)
        yield operation(
            self.get_payment_intent,
            "One payment intent, with the ID of its charge.",
            {"payment_intent": _id("pi", "A payment intent's ID.")},
        )

    async def create_refund(self, args: dict[str, Any]) -> Any:
        key = action_key(args)
        params: Any = {
            "charge": args["charge"],
            "amount": int(args["amount"]),  # JSON Schema takes 100.0 for an integer
            "metadata": args.get("metadata", {}) | {MARKER: key},
        } | ({"reason": args["reason"]} if "reason" in args else {})
        return _refund(await self._v1.refunds.create_async(params, {"idempotency_key": key}))

    async def list_refunds(self, args: dict[str, Any]) -> Any:
        """Refunds have no search, and a page that fails must fail the whole: a part proves no absence."""
        page = await self._v1.refunds.list_async({"charge": args["charge"], "limit": 100})
        return {"refunds": [_refund(refund) async for refund in page.auto_paging_iter()]}

    async def _books(self, since: int, until: int) -> Any:
        """Every refund of the account. It is no tool, so that agents see only the charges that they name."""
        period: Any = {"gte": since // 1000, "lte": until // 1000}
        page = await self._v1.refunds.list_async({"created": period, "limit": 100})
        return [_refund(refund) async for refund in page.auto_paging_iter()]

    async def get_refund(self, args: dict[str, Any]) -> Any:
        return _refund(await self._v1.refunds.retrieve_async(args["refund"]))

    async def get_charge(self, args: dict[str, Any]) -> Any:
        return _fields(await self._v1.charges.retrieve_async(args["charge"]), _CHARGE)

    async def get_payment_intent(self, args: dict[str, Any]) -> Any:
        return _fields(await self._v1.payment_intents.retrieve_async(args["payment_intent"]), _PAYMENT_INTENT)


def _fields(thing: stripe.StripeObject, names: tuple[str, ...]) -> dict[str, Any]:
    plain = thing.to_dict()
    return {name: plain.get(name) for name in names} | {"id": plain["id"]}  # with no ID it is not Stripe's


def _refund(refund: stripe.StripeObject) -> dict[str, Any]:
    fields = _fields(refund, _REFUND)
    return fields | {"key": (fields["metadata"] or {}).get(MARKER, "")}
