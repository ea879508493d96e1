"""The engine: given a store and some tools, everything that the service can ask for."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from pointsman.audit.checkpoints import Checkpoints
from pointsman.engine import halts, voting
from pointsman.engine.context import Context, log
from pointsman.engine.plans.driver import is_under_way
from pointsman.engine.proposals import enact_unreviewed
from pointsman.engine.scheduler import Scheduler
from pointsman.engine.undo import own_tool
from pointsman.ledger import entries as e
from pointsman.ledger.fold import Subject
from pointsman.ledger.note import Signer
from pointsman.rules.errors import LedgerFault, PointsmanError, Refused
from pointsman.rules.governance import Accept, Activate, Governance
from pointsman.rules.policy import Policy
from pointsman.rules.reviews import Vote
from pointsman.rules.tasks import TaskRecord
from pointsman.rules.tools import Tool, argument_names, former_name
from pointsman.store.transaction import Transaction
from pointsman.store.upkeep import rekey

_TO_RECORD_S = 30  # a store that stays away must not keep a process from ending: others recover its work


class Engine:
    def __init__(self, ctx: Context, signer: Callable[[], Signer | None] = lambda: None) -> None:
        self.ctx, self.store, self.checkpoints = ctx, ctx.store, Checkpoints(ctx.store, signer)
        self.scheduler = Scheduler(ctx, self.checkpoints)
        self.started = False
        ctx.catalog.own_tool = lambda name: own_tool(ctx, name)
        self._size_at_open = ctx.store.size
        self._seen_alive: dict[str, float] = {}

    @property
    def governance(self) -> Governance:
        return self.store.governance

    async def adopt(self, policy: Policy) -> None:
        """Say which policy this process's file holds. It becomes active only where that needs no review."""

        def activate(tx: Transaction) -> None:
            active = tx.governance.policy.digest if tx.governance.policies else ""
            if not tx.governance.has_applied(policy.own_digest):
                enact_unreviewed(tx, Activate(policy=policy.document, replaces=active))

        self.ctx.file_policy = policy.own_digest
        governance = self.governance
        if not governance.has_applied(policy.own_digest) and governance.needs_no_review(Activate(policy={})):
            try:
                await self.store.write(activate)
            except Refused as error:
                log.warning("The file was not applied. %s", error)

    async def offer(self, upstream: str, tools: Sequence[Tool]) -> None:
        """Set an upstream's tools. Its first listing is pinned; later changes wait to be accepted."""

        def name(tx: Transaction) -> None:
            if entry := self._naming(upstream, tools, before := tx.governance):
                tx.append(entry)
                rekey(tx, before.policy)

        if self._naming(upstream, tools, self.governance):  # first, so that no call finds it without its past
            await self.store.write(name)
        self.ctx.catalog.replace(upstream, tools)
        listed = [each for each in self.ctx.catalog if each.name.upstream == upstream and each.digest]
        digests = {each.name.bare: each.digest for each in listed}

        def news(governance: Governance) -> dict[str, str] | None:
            pins = governance.pins.get(upstream)
            changed = {name: digest for name, digest in digests.items() if digest != (pins or {}).get(name)}
            known = changed == governance.offered.get(upstream, {}) and pins is not None
            return None if known else changed

        def record(tx: Transaction) -> None:
            if (changed := news(tx.governance)) is not None:
                for each in listed:
                    tx.put_definition(each.tool.definition)
                if upstream in tx.governance.pins:
                    tx.append(e.Offered(upstream=upstream, tools=changed))
                else:
                    tx.append(e.Enacted(change=Accept(tools={upstream: digests})))

        if all(tool.pinned for tool in tools) and news(self.governance) is not None:
            await self.store.write(record)

    def _naming(self, upstream: str, tools: Sequence[Tool], governance: Governance) -> e.Named | None:
        """The entry that the ledger lacks, if the upstream is new, renamed, or has another prefix."""
        if not tools:
            return None
        names, prefix, bare = governance.names, tools[0].name.prefix, sorted(tool.name.bare for tool in tools)
        declared = self.ctx.upstreams | {each.name.upstream for each in self.ctx.catalog}
        was = former_name(upstream, prefix, bare, declared, names, governance.pins)
        unpinned = () if tools[0].pinned else tuple(bare)
        is_latest = names.histories.get(upstream, ())[:1] == ((upstream, prefix),)
        arguments = {tool.name.bare: argument_names(tool) for tool in tools if tool.pinned}
        same_tools = set(unpinned) <= set(names.unpinned.get(upstream, ()))
        if is_latest and same_tools and (not arguments or arguments == names.arguments.get(upstream)):
            return None
        return e.Named(upstream=upstream, prefix=prefix, was=was, tools=unpinned, arguments=arguments)

    def start(self) -> None:
        """From now on, attend to whatever falls due."""
        if not self.started:
            self.started = True
            self.scheduler.start()

    async def vote(self, vote: Vote, edit: dict[str, Any] | None = None, attested: bool = False) -> Subject:
        """Raises Refused, once the refusal is recorded."""
        before = self.governance.at
        ballot = await self.store.write(
            lambda tx: voting.edit(tx, edit, vote, attested) if edit else voting.cast(tx, vote, attested)
        )
        if ballot.refusal:
            raise Refused(ballot.refusal)
        if self.governance.at != before:
            await self.scheduler.reconsider_open_work()
        return ballot.subject

    async def halt(self, entry: e.Halted) -> int:
        index = await self.store.write(lambda tx: halts.halt(tx, entry))
        await self.scheduler.reconsider_open_work()
        return index

    async def alive(self, agent: str) -> None:
        """An agent shows that it could take work over. Only agents with a role are noted."""
        has_role = any(agent in agents for agents in self.governance.policy.spec.agent_roles.values())
        if has_role and self.ctx.clock() - self._seen_alive.get(agent, -1e9) >= self.ctx.lease_ms / 3000:
            self._seen_alive[agent] = self.ctx.clock()
            await self.store.write(lambda tx: tx.note_alive(agent))

    async def follow_task(self, task_id: str, wait_s: float, through_review: bool = False) -> TaskRecord:
        """Wait until the task is closed, or waits for people or for its agent."""

        def look(tx: Transaction) -> tuple[TaskRecord, bool]:
            return (task := tx.task(task_id)), is_under_way(tx, task, through_review)

        until = self.ctx.clock() + wait_s
        while True:
            task, goes_on = await self.store.read(look)
            if not goes_on or self.ctx.clock() >= until or self.ctx.draining:
                return task
            size = self.store.size
            await asyncio.sleep(self.ctx.poll_s)
            await self.store.grows(size, min(until - self.ctx.clock(), 0.5))

    async def drain(self) -> None:
        """Start nothing more, and wait for the first word on each attempt: its reply, or its timeout."""
        self.ctx.draining = True
        await self.store.idle()
        for sending in list(self.ctx.sending.values()):
            left_s = sending.began + sending.timeout_s + _TO_RECORD_S - self.ctx.clock()
            await sending.first_word(self.ctx.alarms, max(left_s, 0))

    async def close(self) -> None:
        await self.drain()
        for job in (jobs := [*self.ctx.jobs, *(sending.job for sending in self.ctx.sending.values())]):
            job.cancel()
        if jobs:
            await asyncio.wait(jobs, timeout=5)
        await self.store.idle()
        try:
            if self.store.size != self._size_at_open:
                await self.checkpoints.sign()
        except LedgerFault as error:
            log.error("%s", error)
        except PointsmanError:
            pass  # the next process signs it
        with suppress(PointsmanError):
            await self.store.purge_erased()
