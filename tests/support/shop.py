"""A shop in this process. It counts its own effects, and pays twice if it is asked twice."""

import asyncio
from collections import defaultdict

CONTRACTS = """
tools:
  get_order: {effect: read}
  find_refunds: {effect: read}
  close_ticket: {failed_when: error == 'declined'}
  cancel_refund: {failed_when: error == 'declined'}
  refund:
    resource: args.order_id
    undo: {tool: cancel_refund, args: {refund_id: result.id}}
"""


class Shop:
    def __init__(self):
        self.refunds, self.cancelled, self.closed, self.calls = [], [], [], []
        self.payee = "alice"
        self.faults = defaultdict(list)  # by tool; each call takes the next one

    def register(self, gateway):
        for tool in (self.get_order, self.find_refunds, self.refund, self.cancel_refund, self.close_ticket):
            gateway.tool(tool)

    async def _act(self, tool, effect):
        self.calls.append(tool)
        fault = self.faults[tool].pop(0) if self.faults[tool] else ""
        if fault == "declined":
            raise ValueError("declined")
        if fault == "request lost":
            raise ConnectionResetError
        if isinstance(fault, asyncio.Event):
            await fault.wait()
        result = {} if fault == "lies" else effect()
        if fault == "reply lost":
            raise ConnectionResetError
        if fault == "error after effect":
            raise ValueError("the database went away")
        return result

    async def get_order(self, order_id: str):
        standing = [r for r in self.refunds if r["order_id"] == order_id and r["id"] not in self.cancelled]
        return await self._act(
            "get_order", lambda: {"payee": self.payee, "refunded": sum(r["amount"] for r in standing)}
        )

    async def find_refunds(self, order_id: str):
        return await self._act(
            "find_refunds", lambda: {"refunds": [r for r in self.refunds if r["order_id"] == order_id]}
        )

    async def refund(
        self, order_id: str, amount: int, note: str = "", card: dict | None = None, key: str = ""
    ):
        def pay():
            self.refunds.append(
                {
                    "id": f"R{len(self.refunds) + 1}",
                    "order_id": order_id,
                    "amount": amount,
                    "note": note,
                    "key": key,
                }
            )
            return self.refunds[-1] | ({"receipt": f"paid to {card}"} if card else {})

        return await self._act("refund", pay)

    async def cancel_refund(self, refund_id: str):
        return await self._act(
            "cancel_refund", lambda: self.cancelled.append(refund_id) or {"cancelled": refund_id}
        )

    async def close_ticket(self, ticket: str, refund_id: str = ""):
        return await self._act(
            "close_ticket", lambda: self.closed.append((ticket, refund_id)) or {"closed": ticket}
        )
