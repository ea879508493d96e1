"""An operator who has the ledger's key, and writes whatever entries suit."""

import io
import json
import os

from msgspec.structs import replace

from pointsman.core.actions import Passport
from pointsman.core.sealed import seal
from pointsman.engine.proofs import export
from pointsman.identity.keys import Key
from pointsman.ledger import entries as e
from pointsman.ledger import merkle
from pointsman.ledger.note import Checkpoint
from pointsman.ledger.proof import Header, Line, encode_line, read_proof
from pointsman.verify.proofs import verify_proof


async def proof_of(world, subject=None, disclose=("all",), extending=()):
    site = world.desk.site
    chunks = export.proof(site.store, site.engine.checkpoints, subject, disclose, extending)
    return b"".join([chunk async for chunk in chunks])


async def trust_of(world):
    return await export.trust(world.desk.site.store)


async def checkpoint_of(world):
    return await world.desk.site.engine.checkpoints.for_export()


def check(proof, trust, outside=(), require=()):
    return verify_proof(io.BytesIO(proof), trust, outside, require)


def failed(report):
    return {each.name for each in report.checks if each.status == "failed"}


def edited(proof, edit):
    """With its lines, as a list of objects, changed in place."""
    lines = [json.loads(line) for line in proof.splitlines()]
    edit(lines)
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


class Forger:
    def __init__(self, proof, key):
        self.key, self.entries, self.values = key, [], {}
        for line in read_proof(io.BytesIO(proof))[1]:
            if line.entry:
                self.entries.append(e.decode(line.entry))
            else:
                self.values.setdefault(line.discloses, {})[line.name] = line

    @classmethod
    async def of(cls, world):
        return cls(await proof_of(world), Key.load(world.path.parent / ".pointsman/log.key"))

    def index(self, kind, subject=None):
        """Of the latest such entry."""
        return max(
            index
            for index, entry in enumerate(self.entries)
            if isinstance(entry, kind) and subject in (None, entry.subject)
        )

    def last(self, kind, subject=None):
        return self.entries[self.index(kind, subject)]

    def cut(self, index):
        """Take off the entries from that one on."""
        tail, self.entries = self.entries[index:], self.entries[:index]
        self.values = {at: values for at, values in self.values.items() if at < index}
        return tail

    def new_id(self, kind):
        return f"{kind}{len(self.entries)}-abcd"

    def add(self, *entries, later=0):
        for entry in entries:
            about = [
                n for n, each in enumerate(self.entries) if entry.subject and each.subject == entry.subject
            ]
            entry = replace(entry, time=self.entries[-1].time + later, prev=max(about, default=None))
            if isinstance(entry, e.Governing):
                entry.after = self.index(e.Governing)
            self.entries.append(entry)

    def set_args(self, index, args):
        sealed = seal(args, os.urandom)
        self.values[index] = {"args": Line(discloses=index, name="args", salt=sealed.salt, value=args)}
        self.entries[index].call = replace(self.entries[index].call, args=sealed.digest())

    def request(self, like, args, **changes):
        """A new action, ready to go."""
        request = self.last(e.Requested, like)
        call = replace(request.call, **changes)
        self.add(replace(request, subject=(new := self.new_id("a")), state="ready", review=None, call=call))
        self.set_args(len(self.entries) - 1, args)
        return new

    def dispatch(self, subject, ruling, attempt=1, later=0, **claims):
        request = self.last(e.Decided, subject)
        call, now = request.call, self.entries[-1].time + later
        passport = Passport(
            tenant="default",
            agent=call.agent,
            tool=str(call.tool),
            resource=call.resource,
            args=call.args,
            plan=call.plan,
            policy=request.policy,
            ruling=ruling,
            approval=request.review.digest if request.review else "",
            governed=self.index(e.Governing),
            uses=1,
            expires=now + 1000,
            nonce=os.urandom(12).hex(),
        )
        sent = {"attempt": attempt, "sender": "x", "lease": 1000, "passport": replace(passport, **claims)}
        self.add(e.Dispatched(subject=subject, state="running", **sent), later=later)

    def proof(self):
        texts = [e.encode(entry) for entry in self.entries]
        root = merkle.root_of([merkle.leaf_hash(text.encode()) for text in texts])
        note = Checkpoint.sign(self.entries[0].origin, len(texts), root, self.key).note
        lines = [Header(format="pointsman.proof/1", checkpoint=note)]
        for index, text in enumerate(texts):
            lines += [Line(index=index, entry=text), *self.values.get(index, {}).values()]
        return b"".join(map(encode_line, lines))
