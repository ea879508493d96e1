"""An action that runs elsewhere. Dispatch then means redeeming its passport, once."""

import asyncio
from dataclasses import replace
from typing import Any

from msgspec import structs

from pointsman.engine import grants, waiting
from pointsman.engine.comparing import record_left, what_it_left
from pointsman.engine.context import Context
from pointsman.engine.dispatch import Authorised, authorise, passport_for, record_answer
from pointsman.engine.drafts import Draft, recorded_draft
from pointsman.engine.halts import count_write
from pointsman.engine.reading import read_facts, read_watch
from pointsman.engine.records import contract_of, owe, record, seal_reply
from pointsman.engine.requests import Answer, check_name
from pointsman.engine.unreported import changed_before_it_ran, settle_by_files
from pointsman.ledger import entries as e
from pointsman.rules.actions import ActionRecord, Outcome, Passport
from pointsman.rules.doubt import outcome_of
from pointsman.rules.errors import Refused
from pointsman.rules.expressions import ExpressionError
from pointsman.rules.tools import ELSEWHERE, Reply, ToolName
from pointsman.store.transaction import Transaction


class _Absent:
    pinned = interruptible = False

    def __init__(self, name: str) -> None:
        self.name, self.definition = ToolName(name, ELSEWHERE), {"name": name}

    async def reachable(self) -> bool:
        return True

    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        return Reply("unsent", error="This tool runs elsewhere.")


def with_tool(ctx: Context, name: str) -> Context:
    """A view of the context in which the tool exists, for one call."""
    if ctx.catalog.get(name):
        return ctx
    check_name(name, "a tool")
    return replace(ctx, catalog=ctx.catalog.plus(_Absent(name)))


async def redeem(ctx: Context, answer: Answer) -> tuple[Answer, str | None]:
    """The signed passport goes only to the one request that takes the action from `ready`."""
    action, sign = answer.action, ctx.sign_passport
    if (
        action is None
        or action.state != "ready"
        or not action.call.elsewhere
        or answer.conflict
        or sign is None
    ):
        return answer, None
    ctx, policy = with_tool(ctx, action.call.tool.name), ctx.store.governance.policy
    draft = await ctx.store.read(lambda tx: recorded_draft(tx, action))
    try:
        watch = await read_watch(
            ctx, action.call.tool, policy.contract(action.call.tool), draft.variables, action.call.place
        )
        facts = await read_facts(ctx, action.call.tool, policy.contract(action.call.tool), draft.variables)
        protected = grants.now_protected(ctx, policy, draft, watch)
    except ExpressionError:
        return answer, None

    def offer(tx: Transaction, seen: ActionRecord) -> tuple[Authorised, Passport] | None:
        current, listed = tx.action(action.id), ctx.catalog.own(action.call.tool)
        unchanged = current.last == seen.last and tx.governance.policy is policy
        if (
            unchanged
            and listed
            and (authorised := authorise(tx, current, listed, watch, protected, facts=facts))
        ):
            return authorised, passport_for(tx, authorised.action, authorised.ruling, authorised.charges)
        return None

    # Signed between two transactions: a signer that is slow or away then holds no lock and spends nothing.
    if (offered := await ctx.store.write(lambda tx: offer(tx, action))) is None:
        return await ctx.store.read(lambda tx: waiting.told(tx, tx.action(action.id))), None
    authorised, passport = offered
    args = authorised.draft.values["args"].value
    signed = await asyncio.to_thread(sign, authorised.action, passport, args)

    def hand_over(tx: Transaction) -> tuple[Answer, str | None]:
        again = offer(tx, authorised.action) if tx.now < passport.expires else None
        if again and structs.replace(again[1], expires=passport.expires, nonce=passport.nonce) == passport:
            handed = owe(tx, record(tx, _dispatched(action, passport)), False)
            count_write(tx, handed, again[0].draft.variables)
            return Answer(action=handed, edited_args=args if handed.edited_by else None), signed
        return waiting.told(tx, tx.action(action.id)), None

    return await ctx.store.write(hand_over)


def _dispatched(action: ActionRecord, passport: Passport) -> e.Dispatched:
    return e.Dispatched(
        subject=action.id, state="handed_over", attempt=1, sender=ELSEWHERE, lease=0, passport=passport
    )


def reported(succeeded: bool, result: Any, error: str, no_effect: bool) -> Reply:
    return (
        Reply("ok", result) if succeeded else Reply("error", result, error, acted="no" if no_effect else None)
    )


async def report(ctx: Context, action_id: str, agent: str, reply: Reply, found: str = "") -> Answer:
    """The word of whoever ran it. A failure with no effect frees its business key and its budget.

    `found` is the text that its file had when it ran, if that is known.
    """

    def load(tx: Transaction) -> tuple[ActionRecord, Draft]:
        return (action := tx.action(action_id)), recorded_draft(tx, action)

    seen, its_draft = await ctx.store.read(load)
    is_due = reply.kind == "ok" and seen.state == "handed_over" and seen.call.agent == agent
    # Restoring the kept state would then destroy that change, so the undo must be forced.
    is_stale = is_due and bool(found) and await changed_before_it_ran(ctx, seen, found)
    left = await what_it_left(ctx, seen, its_draft) if is_due and not is_stale else None
    reason = "Its agent reported this." + " Its file had changed after its state was kept." * is_stale

    def run(tx: Transaction) -> Answer:
        action, state = tx.action(action_id), "succeeded" if reply.kind == "ok" else "failed"
        if action.call.agent != agent or not action.call.elsewhere:
            raise Refused(f"{action.id} was not handed over to this agent.", "denied")
        is_late = reply.kind == "ok" and action.state == "failed" and action.settled_by == "lookup"
        if action.state == "handed_over" or is_late:
            draft, contract = recorded_draft(tx, action), contract_of(tx, action)
            sealed = seal_reply(tx, reply, draft.variables.values.get("args"), contract.secrets)
            outcome: Outcome = "ok" if reply.kind == "ok" else outcome_of(reply, contract, draft.variables)
            action = record_answer(tx, action, 1, outcome, True, sealed, reason)
            action = record_left(tx, action, left)
        if action.state != state and not (action.state == "handed_over" and reply.kind != "ok"):
            raise Refused(f"{action.id} is {action.state}, so that cannot be reported.", "denied")
        return waiting.told(tx, action)

    answer = await ctx.store.write(run)
    if answer.action and answer.action.state == "handed_over" and answer.action.call.watch:
        await settle_by_files(ctx, answer.action)
        return await ctx.store.read(lambda tx: waiting.told(tx, tx.action(action_id)))
    return answer
