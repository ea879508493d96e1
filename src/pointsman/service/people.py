"""What people can see and do, in plain values. The command line and every other door for people use this."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from pointsman.engine import proposals, voting
from pointsman.engine import tasks as stages
from pointsman.engine.drafts import recorded_draft
from pointsman.engine.plans.driver import can_drive
from pointsman.engine.proposals import check_change, check_document
from pointsman.engine.records import attend_at, contract_of, seal_reply
from pointsman.engine.requests import snapshot
from pointsman.engine.undo import order_undo
from pointsman.engine.waiting import until_settled
from pointsman.ledger.entries import Halted
from pointsman.ledger.fold import Subject
from pointsman.rules.actions import ActionRecord
from pointsman.rules.errors import Refused
from pointsman.rules.governance import Change, Resolve
from pointsman.rules.policy import Policy
from pointsman.rules.reviews import Vote
from pointsman.rules.spec import Grade
from pointsman.rules.tasks import TaskRecord
from pointsman.rules.tools import Reply
from pointsman.service import journal, views
from pointsman.service.lint import halt_doubts
from pointsman.service.replay import replay
from pointsman.service.runtime import Runtime
from pointsman.service.views import View
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction

_GLANCE_S = 2.0


class PersonService:
    remote = False

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @property
    def runtime(self) -> Runtime:
        return self._runtime

    @property
    def _store(self) -> Store:
        return self.runtime.store

    async def governance(self) -> View:
        governance = await self._store.read(lambda tx: tx.governance)
        return {
            "origin": governance.origin,
            "people": {
                p.name: {"roles": list(p.roles), "keys": list(p.keys)} for p in governance.people.values()
            },
            "agents": {
                agent.name: {
                    "person": agent.person or None,
                    "tools": list(agent.tools),
                    "oidc": not agent.token,
                }
                for agent in governance.agents.values()
            },
            "policy": governance.policy.digest if governance.policies else "",
            "policies": {digest: policy.document for digest, policy in governance.policies.items()},
            "halts": [views.halt_view(halt) | {"index": halt.index} for halt in governance.halts.values()],
            "pins": governance.pins,
            "offered": governance.offered,
        }

    async def pending(self) -> list[View]:
        await self.runtime.catch_up()
        return await self._store.read(views.pending)

    async def show(self, subject_id: str, reveal: bool = False) -> View:
        """`reveal` shows plain credentials, and is for reviewers only."""
        await self.runtime.catch_up()
        return await self._view(subject_id, reveal)

    async def _view(self, subject_id: str, reveal: bool = False) -> View:
        return await self._store.read(lambda tx: views.view(tx, tx.subject(subject_id), reveal))

    async def _changed(self, work: Callable[[Transaction], Subject]) -> View:
        return await self._view((await self._store.write(work)).id)

    async def follow(self, subject_id: str, wait_s: float) -> View:
        """Show it once it has come to rest, or the time is up."""
        await self.runtime.work()
        subject = await self._store.read(lambda tx: tx.subject(subject_id))
        if isinstance(subject, TaskRecord):
            await self.runtime.engine.follow_task(subject_id, wait_s)
        elif isinstance(subject, ActionRecord):
            await until_settled(
                self.runtime.ctx, subject, min(wait_s, self._patience()), through_review=False
            )
        return await self._view(subject_id)

    def _patience(self) -> float:
        """Without upstreams of its own, a process can only hope that another has the tool."""
        return self.runtime.ctx.wait_s if self.runtime.connected else min(self.runtime.ctx.wait_s, _GLANCE_S)

    async def tools(self) -> list[View]:
        governance = await self._store.read(lambda tx: tx.governance)
        return [
            {
                "name": listed.name.name,
                "upstream": listed.name.upstream,
                "native": listed.name.native or listed.name.name,
                "effect": governance.policy.contract(listed.name).effect,
                "state": "changed" if listed.changed(governance) else "pinned",
                "schema": listed.tool.definition.get("inputSchema"),
            }
            for listed in self.runtime.ctx.catalog
        ]

    async def can_drive(self, task_id: str) -> bool:
        return can_drive(self.runtime.ctx, await self._store.read(lambda tx: tx.task(task_id)))

    async def log(self, start: int, wanted: journal.Filter) -> tuple[list[View], int]:
        return await self._store.read(lambda tx: journal.page(tx, start, wanted))

    async def vote(self, vote: Vote, edit: dict[str, Any] | None = None, attested: bool = False) -> View:
        subject = await self.runtime.engine.vote(vote, edit, attested)
        await self._store.purge_erased()
        return await self._view(subject.id)

    async def preview_edit(self, action_id: str, edit: dict[str, Any], editor: str) -> View:
        """The action as the edit would leave it. The editor's vote names its review."""

        def preview(tx: Transaction) -> View:
            entry, draft = voting.draft_edit(tx, action_id, edit, editor)
            action = tx.action(action_id)
            review = entry.review and views.review_view(tx, entry.review, draft.call.review_digest(action_id))
            before = views.shown(tx.values(action.values_at))
            changes = {
                "review": review,
                "before": before,
                "reason": entry.reason,
                "resource": draft.call.resource or None,
            }
            return views.action_view(tx, action) | views.shown(draft.values) | changes

        return await self._store.read(preview)

    async def preview_change(self, change: Change) -> View:
        """Raises Refused for a change that could not be made."""
        check_change(change)

        def preview(tx: Transaction) -> View:
            if problem := proposals.objection(tx, change):
                raise Refused(problem)
            told = {"title": journal.change_words(change), "change": views.change_view(tx, change)}
            return told | {"needs_review": not tx.governance.needs_no_review(change)}

        return await self._store.read(preview)

    async def propose(self, change: Change, by: str, reason: str = "", result: Any = None) -> View:
        """Opens its review, or makes it at once where it needs none. `result` is for a Resolve."""
        check_change(change)

        def propose(tx: Transaction) -> Subject | None:
            if proposals.enact_unreviewed(tx, change):
                return None
            if by not in tx.governance.people:
                raise Refused(f"{by} is not an enrolled person. Enrol one with `pointsman people add`.")
            if not isinstance(change, Resolve) or result is None:
                return proposals.propose(tx, change, by, reason)
            action = tx.action(change.action)
            args = recorded_draft(tx, action).variables.values.get("args")
            reply = Reply("ok", snapshot({"result": result}, "result")["result"])
            digest, values = seal_reply(tx, reply, args, contract_of(tx, action).secrets)
            return proposals.propose(tx, replace(change, result=digest), by, reason, values)

        if proposal := await self._store.write(propose):
            return await self._view(proposal.id)
        await self.runtime.engine.scheduler.reconsider_open_work()
        return {
            "id": f"K{self._store.governance.at}",
            "kind": "change",
            "state": "enacted",
            "title": journal.change_words(change),
        }

    async def halt(self, entry: Halted) -> View:
        index, runtime = await self.runtime.engine.halt(entry), self.runtime
        doubts = await self._store.read(
            lambda tx: halt_doubts(tx, entry.scope, runtime.config, runtime.ctx.catalog)
        )
        return doubts | {
            "id": f"K{index}",
            "kind": "halt",
            "state": "halted",
            "scope": entry.scope,
            "next": [views.resume_command(entry.scope)],
        }

    async def look(self, action_id: str) -> View:
        """Have whichever process has the tool run the action's lookup once more, and wait for that."""

        def ask(tx: Transaction) -> Subject:
            action = tx.action(action_id)
            if action.state not in ("in_doubt", "unknown_manual", "failed") or action.erased:
                raise Refused(f"{action.id} is {action.state}, so there is nothing to look for.")
            if contract_of(tx, action).lookup is None:
                raise Refused(
                    f"{action.id} ran under a contract with no `lookup`. Find out by hand, and say."
                )
            return attend_at(tx, action, tx.now)

        def looked(tx: Transaction) -> bool:
            action = tx.action(action_id)
            return action.due is None or (action.state == "in_doubt" and action.due > tx.now)

        await self._store.write(ask)
        await self.runtime.work()
        ctx, scheduler = self.runtime.ctx, self.runtime.engine.scheduler
        until = ctx.clock() + self._patience()
        while ctx.clock() < until and (not await self._store.read(looked) or scheduler.attends(action_id)):
            await asyncio.sleep(ctx.poll_s)
        return await self._view(action_id)

    async def undo(self, action_id: str, person: str, force: bool = False) -> View:
        if person not in self._store.governance.people:
            raise Refused(f"{person} is not an enrolled person. Enrol one with `pointsman people add`.")
        return await self._view((await order_undo(self.runtime.ctx, action_id, person, force)).id)

    async def replay(self, policy: dict[str, Any]) -> View:
        check_document(policy)
        return await replay(self._store, Policy(policy))

    async def tasks(self) -> list[View]:
        await self.runtime.catch_up()

        def listed(tx: Transaction) -> list[View]:
            tasks = tx.select("kind = 't' ORDER BY position")
            return [views.task_summary(task, tx.governance) for task in tasks if isinstance(task, TaskRecord)]

        return await self._store.read(listed)

    async def open_task(self, title: str, owner: str, grade: Grade, agent: str = "") -> View:
        return await self._changed(lambda tx: stages.open_task(tx, title, owner, grade, agent))

    async def submit(self, task_id: str, files: dict[str, str], grade: Grade | None = None) -> View:
        return await self._changed(lambda tx: stages.submit(tx, tx.task(task_id), files, grade))

    async def seal(self, task_id: str, label: str, payload: Any) -> View:
        index = await self._store.write(lambda tx: stages.mark(tx, tx.task(task_id), label, payload))
        return {"id": task_id, "marker": f"K{index}", "index": index, "label": label}
