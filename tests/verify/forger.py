"""An operator who has the ledger's key, and writes whatever entries suit."""

import io
import json
import os
from functools import reduce
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from pointsman.audit import export
from pointsman.keys.keys import Key
from pointsman.ledger import entries as e
from pointsman.ledger import merkle
from pointsman.ledger.fold import fold
from pointsman.ledger.note import Checkpoint, VerifierKey, b64
from pointsman.ledger.proof import Excerpt, Header, Line, Trust, encode_line, read_proof
from pointsman.rules.actions import Call, Look, Passport
from pointsman.rules.canonical import digest
from pointsman.rules.doubt import state_after
from pointsman.rules.governance import Activate, Enrol, change_digest
from pointsman.rules.policy import Policy
from pointsman.rules.reviews import Review, Vote
from pointsman.rules.sealed import seal
from pointsman.rules.tasks import AUDITOR, PlanSeal, Submission
from pointsman.rules.tools import ToolName
from pointsman.rules.versions import VERSION
from pointsman.verify.proofs import verify_proof
from tests.support.world import TEAM

ORIGIN, HOUR = "example.com/ledger", 3_600_000
ERROR = {"result": None, "error": "It went wrong."}
UNDOABLE = {"undo": {"tool": "cancel", "args": {"refund": "result.id"}}}
KEYS = {name: Key() for name in (*TEAM, "log", "ada", "mallory")}
VOTERS = {"allow": ["olga"], "gentle": ["olga"], "medium": ["olga", "piet"], "steep": ["olga", "piet", "pia"]}
RULES = [
    {"tool": "refund", "when": f"args.amount > {over}", "then": then}
    for over, then in ((100, "medium"), (1000, "steep"), (5000, "deny"))
]


class Given(NamedTuple):
    """What an auditor holds."""

    proof: bytes
    trust: Any
    outside: tuple = ()

    def check(self):
        return check(*self)

    def edited(self, edit):
        return self._replace(proof=edited(self.proof, edit))

    def trusting(self, **changes):
        return self._replace(trust=replace(self.trust, **changes))


async def proof_of(world, subject=None, disclose=("all",), extending=()):
    runtime = world.service.runtime
    chunks = export.proof(runtime.store, runtime.engine.checkpoints, subject, disclose, extending)
    return b"".join([chunk async for chunk in chunks])


async def trust_of(world):
    return await export.trust(world.service.runtime.store)


async def checkpoint_of(world):
    return await world.service.runtime.engine.checkpoints.for_export()


def check(proof, trust, outside=(), require=()):
    return verify_proof(io.BytesIO(proof), trust, outside, require)


def failed(report):
    return {each.name for each in report.checks if each.status == "failed"}


def unestablished(report):
    return {each.name for each in report.checks if each.status == "not_established"}


def edited(proof, edit):
    """With its lines, as a list of objects, changed in place."""
    lines = [json.loads(line) for line in proof.splitlines()]
    edit(lines)
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def log_key(key, origin=ORIGIN):
    return str(VerifierKey(origin, key.public))


def tool(name):
    return ToolName(name, "shop")


def keyed(*parts):
    return digest(list(parts))[:32]


class Forger:
    """Each method writes what an honest gateway would, but for what its arguments change."""

    def __init__(self, key, version=VERSION):
        self.key, self.keys, self.version = key, dict(KEYS), version
        self.entries, self.values, self.now = [], {}, 1_700_000_000_000

    @classmethod
    async def of(cls, world):
        """Goes on with a real gateway's ledger."""
        self = cls(Key.load(world.path.parent / ".pointsman/log.key"))
        for line in read_proof(io.BytesIO(await proof_of(world)))[1]:
            if line.entry:
                self.entries.append(e.decode(line.entry))
            else:
                self.values.setdefault(line.discloses, {})[line.name] = line
        self.now = self.entries[-1].time
        return self

    @classmethod
    def begin(cls, refund=None, team=TEAM, origin=ORIGIN, version=VERSION, **policy):
        """A new ledger, with a policy and a team. `refund` is that tool's contract."""
        self = cls(KEYS["log"], version)
        tools = {"get_order": {"effect": "read"}, "refund": refund or {}}
        self.add(e.Opened(tenant="default", origin=origin, log_key=log_key(self.key)))
        self.add(
            e.Enacted(change=Activate(policy={"default": "allow", "tools": tools, "rules": RULES} | policy))
        )
        for number, (name, roles) in enumerate(team.items()):
            enrol = Enrol(name=name, roles=tuple(roles), keys=(KEYS[name].line,))
            self.change(enrol, self.policy.spec.admin_grade) if number else self.add(e.Enacted(change=enrol))
        return self

    # What is written so far.

    def indexes(self, kind=e.Entry, subject=None):
        entries = enumerate(self.entries)
        return [n for n, entry in entries if isinstance(entry, kind) and subject in (None, entry.subject)]

    def index(self, kind=e.Entry, subject=None):
        """Of the latest such entry."""
        return self.indexes(kind, subject)[-1]

    def last(self, kind=e.Entry, subject=None):
        return self.entries[self.index(kind, subject)]

    def record(self, subject):
        return reduce(lambda before, n: fold(before, self.entries[n], n), self.indexes(subject=subject), None)

    @property
    def origin(self):
        return self.entries[0].origin

    @property
    def policy(self):
        changes = [self.entries[n].change for n in self.indexes(e.Enacted)]
        return Policy([change for change in changes if isinstance(change, Activate)][-1].policy)

    # Writing.

    def add(self, entry, **sealed):
        """Returns the entry's subject."""
        index = len(self.entries)
        self.version = VERSION if isinstance(entry, e.Upgraded) else self.version
        entry.v, entry.time = self.version, self.now
        entry.prev = max(self.indexes(subject=entry.subject), default=None) if entry.subject else None
        if isinstance(entry, e.Governing):
            entry.after = max(self.indexes(e.Governing), default=None)
        self.entries.append(entry)
        self.values[index] = {
            name: Line(discloses=index, name=name, salt=each.salt, value=each.disclosable())
            for name, each in sealed.items()
        }
        return entry.subject

    def cut(self, index):
        """Take off the entries from that one on."""
        del self.entries[index:]

    def new_id(self, kind):
        return f"{kind}{len(self.entries)}-abcd"

    def review(self, subject, of, grade, requester="", changes=None):
        review_id = f"{subject}/r{max(self.indexes(subject=subject), default='')}"
        review = Review(review_id, of, grade, tuple(self.policy.roles(grade)), self.now + HOUR, requester)
        return replace(review, **changes or {})

    def vote(self, subject, person="olga", verdict="pass", signed=True, **changes):
        review = self.record(subject).review
        vote = replace(
            Vote(review.id, review.digest, person, TEAM.get(person, ["owner"])[0], verdict), **changes
        )
        self.add(
            e.Voted(subject=subject, vote=self.keys[person].signed(vote, self.origin) if signed else vote)
        )

    def votes(self, subject, people=None):
        for person in VOTERS[self.record(subject).review.grade] if people is None else people:
            self.vote(subject, person)

    def propose(self, change, grade="gentle", **review):
        review = self.review(subject := self.new_id("p"), change_digest(change), grade, changes=review)
        return self.add(e.Proposed(subject=subject, change=change, by="olga", review=review))

    def enact(self, proposal):
        return self.add(e.Enacted(subject=proposal, change=self.record(proposal).change))

    def change(self, change, grade="gentle", people=None, **review):
        self.votes(proposal := self.propose(change, grade, **review), people)
        return self.enact(proposal)

    def halt(self, scope="all"):
        self.add(e.Halted(scope=scope, by="olga"))
        return self.index()

    def request(self, amount=10, name="refund", grade=None, review=None, args=None, context=None, **call):
        """With a grade it is held, and else ready."""
        values = {"args": {"order": "A1", "amount": amount} if args is None else args}
        values |= {
            n: v
            for n, v in {
                "context": context,
                "watch": call.pop("watch", None),
                "facts": call.pop("facts", None),
            }.items()
            if v
        }
        sealed = {n: seal(v, os.urandom) for n, v in values.items()}
        digests = {n: each.digest() for n, each in sealed.items()}
        base = replace(Call(agent="support", tool=tool(name), **digests), **call)
        call, subject = replace(self._described(base, values["args"]), **call), self.new_id("a")
        review = grade and self.review(subject, call.review_digest(subject), grade, call.person, review)
        decision = {"state": "held" if grade else "ready", "review": review, "deadline": self.now + HOUR}
        return self.add(
            e.Requested(subject=subject, call=call, key="k", policy=self.policy.digest, **decision), **sealed
        )

    def _described(self, call, args):
        """Of resources, it knows only `args.order`."""
        named = self.policy.document.get("tools", {}).get(call.tool.name, {}).get("resource")
        request = keyed(call.agent, call.tool.name, args)
        return replace(call, request=request, resource=args["order"] if named else "")

    def edit(self, action, args, grade="gentle"):
        """With a grade, people then approve it."""
        before, sealed = self.record(action), seal(args, os.urandom)
        call = replace(self._described(before.call, args), args=sealed.digest())
        review = grade and self.review(action, call.review_digest(action), grade, call.person)
        terms = {"policy": self.policy.digest, "deadline": before.deadline, "review": review}
        self.add(
            e.Revised(subject=action, state="held" if grade else "ready", call=call, **terms), args=sealed
        )
        return self.approve(action) if grade else action

    def move(self, action, state):
        return self.add(e.Moved(subject=action, state=state))

    def approve(self, action, people=None):
        self.votes(action, people)
        return self.move(action, "ready")

    def dispatch(self, action, ruling=None, **claims):
        request = self.last(e.Decided, action)
        call, review = request.call, request.review
        passport = Passport(
            **{name: getattr(call, name) for name in ("agent", "resource", "args", "context", "plan")},
            tenant="default",
            tool=str(call.tool),
            policy=self.policy.digest,
            ruling=ruling or (review.grade if review else "allow"),
            approval=review.digest if review else "",
            governed=self.index(e.Governing),
            uses=1,
            expires=self.now + 1,
            nonce=os.urandom(12).hex(),
        )
        sent = {"attempt": len(self.indexes(e.Dispatched, action)) + 1, "sender": "x", "lease": 1000}
        return self.add(
            e.Dispatched(subject=action, state="running", passport=replace(passport, **claims), **sent)
        )

    def answer(self, action, outcome="ok", result=None, reply=None):
        """The recorded reply suits the outcome, unless one is given."""
        fitting = {"result": result or {"id": "R1"}} if outcome in ("ok", "accepted") else ERROR
        record, sealed = self.record(action), seal(reply or fitting, os.urandom)
        attempt = len(record.attempts)
        told = {"attempt": attempt, "outcome": outcome, "ended": True, "result": sealed.digest()}
        return self.add(
            e.Answered(subject=action, state=state_after(record, attempt, outcome), **told), result=sealed
        )

    def look(self, action, finding="absent", began=0, state="in_doubt", conclusive=False):
        look = Look(finding=finding, began=self.now + began, attempts=len(self.record(action).attempts))
        return self.add(e.Looked(subject=action, state=state, look=look, conclusive=conclusive))

    def run(self, *args, outcome="ok", ruling=None, **options):
        """From request to answer."""
        action = self.request(*args, **options)
        action = self.approve(action) if options.get("grade") else action
        return self.answer(self.dispatch(action, ruling), outcome)

    def undo(self, original, **options):
        """As a person orders it of an `UNDOABLE` refund."""
        call = {"name": "cancel", "args": {"refund": "R1"}, "undoes": original, "ordered_by": "olga"}
        return self.run(grade="gentle", ruling="allow", **call | options)

    def open_task(self, grade="gentle", staged=False):
        opening = {"title": "Mend it", "agent": "support", "grade": grade, "staged": staged}
        return self.add(e.TaskOpened(subject=self.new_id("t"), **opening))

    def submit(self, task, stage="approval", plan=None, reviewed=True, review=None, **changes):
        """`plan` is as it is written, with any `grade` and `also`, and each step's `undo` and `spends`."""
        grade, sealed, plan_seal = self.record(task).grade, {}, None
        if plan:
            written = {"title": "A plan", **plan, "steps": [dict(step) for step in plan["steps"]]}
            undos = {step["id"]: step.pop("undo") for step in written["steps"] if "undo" in step}
            spends = {step["id"]: step.pop("spends", None) for step in written["steps"]}
            also = written.pop("also", ())
            tools, plan_grade = (
                {step["id"]: tool(step["tool"]) for step in written["steps"]},
                written.pop("grade", grade),
            )
            frozen = {
                n: {"tool": tools[n], "grade": grade, "reason": "", "undo": undos.get(n), "spends": spends[n]}
                for n in tools
            }
            sealed["plan"] = seal(msgspec.to_builtins({"plan": written, "steps": frozen}), os.urandom)
            plan_seal = PlanSeal(
                digest=sealed["plan"].digest(),
                drive=plan.get("drive", "gateway"),
                grade=plan_grade,
                also=also,
                steps=tools,
                undo_steps={step_id: tool(undo["tool"]) for step_id, undo in undos.items()},
                reads=tuple(tool(each["tool"]) for each in plan.get("expect", ())),
            )
        submission = Submission(stage=stage, grade=grade, agent="support", plan=plan_seal, **changes)
        of = submission.review_digest(task)
        review = self.review(task, of, grade, submission.person, review) if reviewed else None
        return self.add(
            e.Submitted(subject=task, submission=submission, deadline=self.now + HOUR, review=review),
            **sealed,
        )

    def pass_stop(self, task, people=None):
        if (record := self.record(task)).review:
            self.votes(task, people)
        return self.add(e.StopPassed(subject=task, stage=record.submission.stage))

    def as_step(self, task, step):
        """The fields that make a call this step."""
        record = self.record(task)
        return {"task": task, "step": step, "round": record.round, "plan": record.plan.digest}

    def progress(self, task, phase, proposal=""):
        return self.add(e.Progressed(subject=task, phase=phase, proposal=proposal))

    def audit(self, task, verdict, **changes):
        moment = {"resolved": "after", "rolled_back": "after_undo", "blocked": "stop"}[verdict]
        phase = "stopped" if verdict == "blocked" else "closed"
        return self.add(
            replace(
                e.Audited(subject=task, auditor=AUDITOR, moment=moment, phase=phase, verdict=verdict),
                **changes,
            )
        )

    # What an auditor is given.

    def leaves(self):
        return [merkle.leaf_hash(e.encode(entry).encode()) for entry in self.entries]

    def checkpoint(self, size=None):
        leaves = self.leaves()[:size]
        origin = self.entries[0].log_key.partition("+")[0]
        return Checkpoint.sign(origin, len(leaves), merkle.root_of(leaves), self.key)

    def _lines(self, indexes, path=lambda _: None):
        for index in indexes:
            yield Line(index=index, entry=e.encode(self.entries[index]), path=path(index))
            yield from self.values.get(index, {}).values()

    def _given(self, lines):
        proof = b"".join(
            map(encode_line, [Header(format="pointsman.proof/1", checkpoint=self.checkpoint().note), *lines])
        )
        people = {name: [KEYS[name].line] for name in TEAM}
        return Given(
            proof,
            Trust(
                logs=[log_key(KEYS["log"])], people=people, policies=[digest(self.entries[1].change.policy)]
            ),
        )

    def whole(self):
        """With a trust file that has the first policy, and the team's first keys."""
        return self._given(self._lines(range(len(self.entries))))

    def excerpt(self, subject, leaving_out=(), extending=(), receipt=False):
        """`leaving_out` holds IDs and indexes."""
        leaves, size = self.leaves(), len(self.entries)

        def subtree(start, end):
            return merkle.root_of(leaves[start:end])

        shown = [n for n, entry in enumerate(self.entries) if not {n, entry.subject} & set(leaving_out)]
        lines = [Line(excerpt=Excerpt(subject=subject, entries=len(shown), receipt=receipt))]
        lines += [
            Line(extends=old, path=list(map(b64, merkle.consistency_path(old, size, subtree))))
            for old in extending
        ]
        return self._given(
            [*lines, *self._lines(shown, lambda n: list(map(b64, merkle.inclusion_path(n, size, subtree))))]
        )

    def withholding(self, *names):
        """Without any names, every value."""
        for values in self.values.values():
            for name in names or list(values):
                values.pop(name, None)
        return self
