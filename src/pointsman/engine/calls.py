"""What an agent can do: call, wait, withdraw and repeat."""

import asyncio
import contextvars
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import UNSET

from pointsman.core.actions import ActionRecord, Call, call_variables
from pointsman.core.admission import wrong_caller
from pointsman.core.errors import BadInput, NotFound, Refused, StoreUnavailable
from pointsman.core.expressions import ExpressionError
from pointsman.core.lookalikes import judged_fields, lookalike
from pointsman.core.policy import Policy
from pointsman.core.text import millis, shorten
from pointsman.core.tools import Reply
from pointsman.engine.catalog import Listed
from pointsman.engine.context import Context, complain_of
from pointsman.engine.dispatch import Caller
from pointsman.engine.drafts import request_key
from pointsman.engine.intake import Admission, Arrival, admit
from pointsman.engine.reading import read_watch
from pointsman.engine.requests import Answer, Request, check_caller, snapshot
from pointsman.engine.results import stored_reply
from pointsman.engine.settling import move, owe
from pointsman.store.transaction import Needs, Transaction


async def call(ctx: Context, request: Request, wait_s: float | None = None) -> Answer:
    """A held call is answered at once; one that is under way keeps its caller up to `wait_s`."""
    check_caller(request.agent, request.person, request.key, request.task)
    while True:
        policy = ctx.store.governance.policy
        arrival = await prepare(ctx, request, policy)
        if arrival.listed and not request.elsewhere and _passes_through(ctx, arrival, policy):
            return Answer(action=None, reply=await _pass_through(arrival.listed, arrival, policy))
        key = arrival.base.caller_key or request_key(
            ctx.store.keyed, policy.names, arrival.base, arrival.args
        )
        admitted: list[Admission | None] = [None]
        try:
            admitting = partial(_admit_under, policy, ctx, arrival, admitted)
            if admission := await ctx.store.write(admitting, Needs(key=key)):
                return await _answer(ctx, admission, request.agent, ctx.wait_s if wait_s is None else wait_s)
        except asyncio.CancelledError:
            _write_unawaited(ctx, partial(_owe_admitted, admitted))
            raise


def _admit_under(
    policy: Policy, ctx: Context, arrival: Arrival, admitted: list[Admission | None], tx: Transaction
) -> Admission | None:
    """What was read for one policy is no use under another. `admitted` outlasts a caller that has gone."""
    admitted[0] = admit(ctx, tx, arrival) if tx.governance.policy is policy else None
    return admitted[0]


def _owe_admitted(admitted: list[Admission | None], tx: Transaction) -> None:
    if (admission := admitted[0]) and not (admission.match and admission.match.conflict):
        _owe_again(admission.action.id, tx)


def _owe_again(action_id: str, tx: Transaction) -> None:
    with suppress(NotFound):  # its own commit may have failed
        owe(tx, tx.action(action_id), True)


def unheard(ctx: Context, answer: Answer) -> None:
    """A door found that its caller had gone before this answer, which is then still owed."""
    if answer.action and answer.own and not answer.conflict:
        _write_unawaited(ctx, partial(_owe_again, answer.action.id))


def _write_unawaited(ctx: Context, work: Callable[[Transaction], None]) -> None:
    """It is queued at once, ahead of the caller's retry, and tried again while the store is away."""

    def written(done: asyncio.Future[None]) -> None:
        if not done.cancelled() and isinstance(done.exception(), StoreUnavailable):
            _keep_writing(ctx, work)
        else:
            complain_of(done)

    ctx.store.write(work).add_done_callback(written)


def _keep_writing(ctx: Context, work: Callable[[Transaction], None]) -> None:
    ctx.spawn(ctx.store.persist(work))


async def prepare(ctx: Context, request: Request, policy: Policy) -> Arrival:
    await ctx.catalog.find(request.tool).tool.reachable()
    listed = ctx.catalog.find(request.tool)  # a restart may have changed it
    contract = policy.contract(listed.name)
    base = Call(
        agent=request.agent,
        person=request.person or ctx.store.governance.person_of(request.agent),
        tool=listed.name,
        definition=listed.digest,
        place=request.place if request.elsewhere else ctx.places.of(listed.name.upstream),
        caller_key="" if request.key is None else ctx.store.keyed("key", request.agent, request.key),
        task=request.task,
        repeats=request.repeats,
        elsewhere=request.elsewhere,
    )
    try:
        if request.problem:
            raise request.problem
        args = snapshot(request.args, "arguments")
        context = {} if request.context is None else snapshot(request.context, "context")
    except BadInput as error:
        return Arrival(base, None, {}, listed, refusal=(error.code, str(error)))
    for name in (filled := contract.filled):
        args.pop(name, None)
    caller = Caller(request.relay, request.trace, contextvars.copy_context())
    arrival = Arrival(base, args, context, listed, caller=caller, secrets=request.secrets)
    if problem := listed.schema.problem(args, filled) or _lookalike_words(policy, listed, args):
        return arrival._replace(refusal=("invalid_arguments", problem))
    judged = judged_fields(policy, listed.name) if policy.spec.mode == "enforce" else None
    if judged and (unread := [name for name in listed.schema.undeclared(args) if name not in judged]):
        words = f"It has `{shorten(unread[0], 60)}`, which the tool does not declare and no rule reads."
        arrival = arrival._replace(unread=words)
    if contract.watch is None:
        return arrival
    try:
        variables = call_variables(base, "", "", {"args": args, "context": context})
        return arrival._replace(watch=await read_watch(ctx, listed.name, contract, variables))
    except ExpressionError as error:
        return arrival._replace(refusal=("denied", f"The watched value could not be read: {error}."))


def _lookalike_words(policy: Policy, listed: Listed, args: dict[str, Any]) -> str | None:
    if found := lookalike(policy, listed.name, args, listed.schema.declared):
        return (
            f"The tool might take `{found[0]}` for `{found[1]}`, and the policy would not. Use `{found[1]}`."
        )
    return None


def _passes_through(ctx: Context, arrival: Arrival, policy: Policy) -> bool:
    tool = arrival.base.tool
    if policy.contract(tool).effect != "read" or arrival.refusal or arrival.unread or arrival.listed is None:
        return False
    watch = None if arrival.watch is UNSET else arrival.watch
    values = {"args": arrival.args, "context": arrival.context, "watch": watch}
    decision = policy.decide(tool, call_variables(arrival.base, "", "", values))
    return (
        decision.ruling == "allow"
        and not decision.observed
        and not arrival.listed.changed(ctx.store.governance)
        and not wrong_caller(arrival.base, ctx.store.governance)
    )


async def _pass_through(listed: Listed, arrival: Arrival, policy: Policy) -> Reply:
    """A slow read is its caller's affair, unless its contract sets a timeout of its own."""
    timeout = policy.contract(listed.name).own_timeout
    try:
        async with asyncio.timeout(millis(timeout) / 1000 if timeout else None):
            return await listed.tool.call(arrival.args or {}, arrival.caller.relay)
    except TimeoutError:
        return Reply("lost", error=f"No reply came in {timeout}.")


async def _answer(ctx: Context, admission: Admission, agent: str, wait_s: float) -> Answer:
    action, match, flight = admission
    if match and match.conflict:
        own = action.call.agent == agent
        answer = (
            await ctx.store.read(lambda tx: told(tx, action)) if own else Answer(action=action, own=False)
        )
        answer.conflict, answer.reason, answer.replayed = match.conflict, match.reason, True
        return answer
    if action.state == "denied" and not match:
        return Answer(action=action)
    until = ctx.clock() + wait_s
    if flight and (first := await flight.sending.first_word(ctx.alarms, wait_s)):
        action, reply = first
        # A timeout settles nothing, although it may be recorded just after the reply that did.
        settled_by_it = not action.unfinished and action.doubted is None and reply.kind != "lost"
        if settled_by_it and not action.owed:
            return Answer(action=action, reply=reply)
    answer = await follow(ctx, action, until - ctx.clock(), through_review=False)
    answer.replayed = match is not None
    return answer


def told(tx: Transaction, action: ActionRecord) -> Answer:
    answer = Answer(action=action)
    if action.state in ("succeeded", "failed"):
        answer.reply = stored_reply(tx, action)
    if action.edited_by and (values := tx.values(action.values_at)):
        answer.edited_args = values["args"].shown()
    return answer


async def until_settled(
    ctx: Context, action: ActionRecord, wait_s: float, through_review: bool
) -> ActionRecord:
    loop = asyncio.get_running_loop()
    until = loop.time() + wait_s
    stops = {"unknown_manual"} if through_review else {"unknown_manual", "held"}
    if action.call.elsewhere:
        stops.add("ready")
    action_id, seen = action.id, -1
    while action.unfinished and action.state not in stops:
        if seen != ctx.store.size:
            try:
                action, seen = await ctx.store.read(lambda tx: (tx.action(action_id), tx.size))
                continue
            except StoreUnavailable:
                pass
        if loop.time() >= until or (ctx.draining and not ctx.sending):
            break
        await ctx.store.grows(max(seen, ctx.store.size), min(until - loop.time(), 0.5))
    return action


async def follow(ctx: Context, action: ActionRecord, wait_s: float, through_review: bool) -> Answer:
    action = await until_settled(ctx, action, wait_s, through_review)

    def tell(tx: Transaction) -> Answer:
        current = tx.action(action.id)
        return told(tx, owe(tx, current, current.unfinished))

    try:
        if action.owed != action.unfinished:
            return await ctx.store.write(tell)
        return await ctx.store.read(lambda tx: told(tx, action))
    except StoreUnavailable:
        unheard(ctx, answer := Answer(action=action))
        return answer  # the caller must still learn the ID
    except asyncio.CancelledError:
        if action.owed:
            unheard(ctx, Answer(action=action))
        raise


def _own(tx: Transaction, action_id: str, agent: str) -> ActionRecord:
    action = tx.action(action_id)
    if action.call.agent != agent:
        raise Refused(f"{action.id} ({action.state}) is another agent's action.", "denied")
    return action


async def wait(ctx: Context, action_id: str, agent: str, wait_s: float | None = None) -> Answer:
    action = await ctx.store.read(lambda tx: _own(tx, action_id, agent))
    answer = await follow(ctx, action, ctx.wait_s if wait_s is None else wait_s, through_review=True)
    answer.replayed = not action.unfinished and not action.owed
    return answer


async def withdraw(ctx: Context, action_id: str, agent: str) -> Answer:
    def run(tx: Transaction) -> Answer:
        action = _own(tx, action_id, agent)
        if action.state in ("held", "ready"):
            action = move(tx, action, "withdrawn", "The agent withdrew it.")
        if action.state != "withdrawn":
            raise Refused(f"{action.id} is {action.state}, so it is too late to withdraw it.", "denied")
        return Answer(action=owe(tx, action, False))

    return await ctx.store.write(run)


async def repeat(
    ctx: Context, action_id: str, agent: str, wait_s: float | None = None, relay: Any = None
) -> Answer:
    """Do on purpose what an action did. Asking twice gives the same second action."""

    def request(tx: Transaction) -> Request:
        action = _own(tx, action_id, agent)
        if action.call.elsewhere:
            raise Refused(f"{action.id} ran elsewhere. Ask for a passport with a new key.", "denied")
        if not ctx.places.can_run(action.call.tool.upstream, action.call.place):
            raise Refused(f"{action.id} ran in another folder. Repeat it from there.", "denied")
        if action.state != "succeeded":
            advice = "Wait for it." if action.unfinished else "Make the call again instead."
            raise Refused(
                f"{action.id} is {action.state}; only a success can be repeated. {advice}", "denied"
            )
        if not (values := tx.values(action.values_at)):
            raise NotFound(f"The arguments of {action.id} are not kept, so it cannot be repeated.")
        call = action.call
        return Request(
            tool=str(call.tool),
            args=values["args"].value,
            context=values["context"].value if "context" in values else None,
            agent=agent,
            person=call.person,
            task=call.task,
            repeats=action.id,
            relay=relay,
        )

    return await call(ctx, await ctx.store.read(request), wait_s)
