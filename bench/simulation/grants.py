"""A person who signs a grant for an agent's payments and may revoke it, and what must hold of that."""

from dataclasses import dataclass, field

from bench.simulation.setting import PEOPLE, key_of, vote_on
from pointsman.engine.grants import revoke
from pointsman.engine.proposals import propose
from pointsman.engine.voting import cast
from pointsman.rules.actions import ActionRecord
from pointsman.rules.governance import Grant


def schedule_grant(history):
    rng, made = history.rng, []

    def sign(tx):
        held = [each for each in tx.waiting() if isinstance(each, ActionRecord) and each.state == "held"]
        if made or not held:
            return
        call, review = held[0].call, held[0].review
        grant = Grant(
            action=held[0].id,
            agent=call.agent,
            place=call.place,
            tool="*",
            when=rng.choice(("", "", "args.amount <= 30")),
            lasts=rng.choice((300, 1000, 60_000)),
            uses=rng.choice((0, 1, 1, 2)),
            grade=review.grade,
            roles=review.roles,
        )
        proposal = propose(tx, grant, "olga")
        for role in review.roles:
            if signers := [name for name in tx.governance.people if PEOPLE[name] == role]:
                vote = vote_on(proposal, name := rng.choice(signers))
                cast(tx, key_of(name).signed(vote, tx.governance.origin))
        made.append(proposal.id)

    for when in sorted(rng.uniform(0.05, 1.5) for _ in range(3)):
        history.at(when, history.people.start, history.person, sign)
        if rng.random() < 0.3:
            end = when + rng.random() / 2
            history.at(end, history.people.start, history.person, _revoke_all)


def _revoke_all(tx):
    revoke(tx, list(tx.governance.grants), "piet")


@dataclass
class Made:
    terms: dict
    decided: int
    votes: list = field(default_factory=list)
    expires: int = 0
    revoked: bool = False


class GrantChecks:
    """The checker itself weighs a grant's votes against the call, its halts and who was revoked."""

    def __init__(self, checker):
        self._checker, self.made = checker, {}

    def follow(self, index, entry):
        kind, name = entry["type"], entry.get("subject", "")
        if kind == "proposed" and entry["change"]["kind"] == "grant":
            self.made[name] = Made(entry["change"], index)
        elif kind == "voted" and name in self.made:
            self.made[name].votes.append((index, entry["vote"]["person"]))
        elif kind == "enacted" and name in self.made:
            self.made[name].expires = entry["time"] + entry["change"]["lasts"]
        elif kind == "grants_revoked":
            for each in entry["grants"]:
                self.made[each].revoked = True
        elif kind == "clock_set":
            for made in self.made.values():
                made.expires -= entry["by"]

    def lack(self, action, now):
        """Why its grant does not cover this call now, if it does not."""
        call, made = action.call, self.made[action.call["grant"]]
        terms = made.terms
        if made.revoked or (call["agent"], call.get("place")) != (terms["agent"], terms.get("place")):
            return "its grant was revoked, or is for another agent or place"
        if action.attempts:
            return None
        used = sum(bool(a.attempts) for a in self._checker.actions if a.call.get("grant") == call["grant"])
        if now >= made.expires or used >= terms.get("uses", used + 1):
            return "its grant has run out"
        return "it misses its grant's condition" if "when" in terms and action.args["amount"] > 30 else None
