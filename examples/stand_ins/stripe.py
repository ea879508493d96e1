"""Charges and refunds, with the idempotency rules of Stripe's API v1."""

import time
from typing import Any
from urllib.parse import parse_qsl

from examples.stand_ins.server import Answer, Request, StandIn

KEY = "sk_test_standin"


def error(status: int, message: str, kind: str = "invalid_request_error", **more: str) -> Answer:
    return Answer(status, {"error": {"type": kind, "message": message, **more}})


STORED_500 = error(500, "An unknown error occurred.", "api_error")
KEY_IN_USE = error(409, "Another request is using this key.", code="idempotency_key_in_use")
RATE_LIMITED = error(429, "Too many requests.", code="rate_limit")


class Stripe(StandIn):
    def __init__(self) -> None:
        super().__init__()
        self.charges: dict[str, int] = {}  # amounts, by ID
        self.refunds: list[dict[str, Any]] = []
        self.keys: dict[str, tuple[dict[str, str], Answer]] = {}  # clear it, and a day has passed
        self.new_status = "succeeded"
        self.breaks = False  # the next refund gets a stored 500, and `complete()` makes it after all
        self._broken: list[dict[str, str]] = []

    def charge(self, amount: int) -> str:
        self.charges[name := f"ch_{len(self.charges) + 1}"] = amount
        return name

    def refunded(self, charge: str) -> int:
        standing = (r for r in self.refunds if r["status"] not in ("failed", "canceled"))
        return sum(refund["amount"] for refund in standing if refund["charge"] == charge)

    def complete(self) -> None:
        with self.lock:
            while self._broken:
                self.refund(self._broken.pop())

    def answer(self, request: Request) -> Answer:
        if (given := request.headers.get("authorization", "")) != f"Bearer {KEY}":
            return error(401, f"Invalid API Key provided: {given.removeprefix('Bearer ')}")
        match request.method, request.path.split("/")[2:]:
            case "POST", ["refunds"]:
                return self._once(
                    request.headers.get("idempotency-key"), dict(parse_qsl(request.body.decode()))
                )
            case "GET", ["refunds"]:
                return self._page(request.query)
            case "GET", ["refunds", name] if found := [r for r in self.refunds if r["id"] == name]:
                return Answer(200, found[0])
            case "GET", ["charges", name] if name in self.charges:
                amounts = {"amount": self.charges[name], "amount_refunded": self.refunded(name)}
                private = {"billing_details": {"email": "customer@example.com"}}
                return Answer(200, {"id": name, "object": "charge", "currency": "usd"} | amounts | private)
            case "GET", ["payment_intents", name] if (charge := name.replace("pi_", "ch_")) in self.charges:
                intent = {"id": name, "object": "payment_intent", "client_secret": f"{name}_secret_1"}
                return Answer(200, intent | {"latest_charge": charge})
        return error(404, "No such object.", code="resource_missing")

    def _once(self, key: str | None, form: dict[str, str]) -> Answer:
        if key in self.keys:
            first, answer = self.keys[key]
            if first != form:
                return error(400, "This key was used with other parameters.", "idempotency_error")
            return answer._replace(headers={"Idempotent-Replayed": "true"})
        if self.breaks:
            self.breaks, answer = False, STORED_500
            self._broken.append(form)
        else:
            answer = self.refund(form)
        if key:
            self.keys[key] = form, answer
        return answer

    def refund(self, form: dict[str, str]) -> Answer:
        charge, amount = form["charge"], int(form["amount"])
        if charge not in self.charges:
            return error(404, f"No such charge: '{charge}'", code="resource_missing")
        if amount > self.charges[charge] - self.refunded(charge):
            return error(400, "The refund is greater than the charge's unrefunded amount.")
        refund = {
            "id": f"re_{len(self.refunds) + 1}",
            "object": "refund",
            "charge": charge,
            "amount": amount,
            "currency": "usd",
            "created": int(time.time()),
            "status": self.new_status,
            "reason": form.get("reason"),
            "metadata": {name[9:-1]: value for name, value in form.items() if name.startswith("metadata[")},
        }
        self.refunds.append(refund)
        return Answer(200, dict(refund))

    def _page(self, query: dict[str, str]) -> Answer:
        first, last = int(query.get("created[gte]", 0)), int(query.get("created[lte]", 2**40))
        listed = [
            refund
            for refund in reversed(self.refunds)
            if query.get("charge") in (None, refund["charge"]) and first <= refund["created"] <= last
        ]
        if after := query.get("starting_after"):
            listed = listed[[refund["id"] for refund in listed].index(after) + 1 :]
        limit = min(int(query.get("limit", 10)), 100)
        page = {"data": listed[:limit], "has_more": len(listed) > limit}
        return Answer(200, {"object": "list", "url": "/v1/refunds"} | page)
