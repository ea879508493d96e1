"""Engines that are wrong on purpose. Each is the real one with a line or two rewritten in memory."""

import inspect
import textwrap
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from pointsman.core import authority, doubt, reviews, spending
from pointsman.engine import authorising, budgets, dispatch, recognition, reconcile, undo
from pointsman.ledger import fold


class Rewrite(NamedTuple):
    function: object
    old: str
    new: str

    def applied(self):
        source = inspect.getsource(self.function)
        if self.old not in source:
            raise LookupError(f"{self.function.__qualname__} no longer says `{self.old}`; update {__file__}")
        made = {}
        exec(textwrap.dedent(source.replace(self.old, self.new)), self.function.__globals__, made)
        return Becomes(self.function, made[self.function.__name__]).applied()


class Becomes(NamedTuple):
    """The code is swapped, so that modules which have imported the function get it too."""

    function: object
    other: object

    @contextmanager
    def applied(self):
        original, self.function.__code__ = self.function.__code__, self.other.__code__
        try:
            yield
        finally:
            self.function.__code__ = original


def _gone(function):
    return Becomes(function, lambda *_, **__: None)


def _step(body):
    first = "    attempts_left ="
    return Rewrite(doubt.next_step, first, f"    {body}\n{first}")


CONTROLS = {
    "a blind retrier": [
        _step("if len(action.attempts) < 3: return 'resend'"),
        Rewrite(
            reconcile._look, "contract.lookup is None", "len(action.attempts) < 3 or not contract.lookup"
        ),
    ],
    'one that trusts "not found"': [
        _step("if look and look.finding == 'absent' and len(action.attempts) < 3: return 'resend'")
    ],
}

GUARDS = {
    "the caller's key": [_gone(recognition.by_caller_key)],
    "the business key": [_gone(recognition.by_business_key)],
    "joining an unfinished action": [Becomes(recognition.recent_identical, lambda *_: [])],
    "the repeat window": [_gone(recognition.within_window)],
    "one unsettled action on an exclusive resource": [_gone(recognition.lock_holder)],
    "sending only once the intent is durable": [
        Rewrite(
            dispatch.Flight.__init__, "after_doubt.append(self._disown)", "after_doubt.append(self._launch)"
        )
    ],
    "recording an outcome until the store takes it": [
        Rewrite(dispatch.Flight._record, "store.persist(", "store.write(")
    ],
    "one key for all attempts": [
        Rewrite(dispatch.Flight._arguments, "self.action.key", "self.action.key + ' ' * (self._number - 1)")
    ],
    "the key's lifetime": [Rewrite(doubt.upstream_deduplicates, "millis(contract.key_lifetime)", "10**9")],
    "three attempts at most": [Rewrite(doubt.next_step, "LIMITS.attempts_per_action", "9")],
    "an error may have had an effect": [Rewrite(doubt.outcome_of, '"errored"', '"refused"')],
    "accepted is not finished": [Becomes(doubt._is_pending, lambda *_: False)],
    "a failing lookup is not absence": [Rewrite(reconcile._look, '= "error", None', '= "absent", None')],
    "waiting out `settles_within`": [
        Rewrite(doubt.absence_proved_from, "millis(contract.settles_within)", "0")
    ],
    "a look counts from when it began": [
        Rewrite(
            reconcile._conclude,
            "sight.look\n",
            "sight.look and Look(finding=sight.look.finding, began=tx.now, attempts=sight.look.attempts)\n",
        )
    ],
    "a lapsed lease is not death": [Rewrite(reconcile.note_silence, '"lost", False', '"lost", True')],
    "a timeout does not end a thread": [
        Rewrite(dispatch.Flight._time_out, "self._tool.interruptible", "True")
    ],
    "recording a late reply": [
        Rewrite(dispatch.record_answer, 'not in ("open", "lost", "absent")', '!= "open"')
    ],
    "recovering a silent sender's action": [
        Becomes(reconcile.note_silence, lambda _ctx, _tx, action: action)
    ],
    "authority to send again": [Rewrite(reconcile._resend, "obstacle(tx, action, listed, ruling)", "None")],
    "halts": [_gone(authority.halt_on)],
    "approving again after a halt": [_gone(authority.predates_halt)],
    "deadlines": [Rewrite(authority.lack_of_authority, "now >= action.deadline", "False")],
    "the active policy at dispatch": [Becomes(authority.covers, lambda *_: True)],
    "a revoked person's vote is void": [
        Becomes(reviews.counted_votes, lambda review, _: [vote for _, vote in review.votes])
    ],
    "an edit voids earlier votes": [
        Rewrite(
            fold._revised,
            '"review": entry.review',
            '"review": replace(entry.review, votes=action.review.votes) if entry.edited_by else entry.review',
        )
    ],
    "the watched value at dispatch": [Rewrite(authorising.authorise, "action, watch)", "action)")],
    "budgets": [_gone(budgets.enforced)],
    "budgets again at dispatch": [
        Rewrite(authorising.authorise, "overspent and budgets.enforced(tx)", "False")
    ],
    "an unknown outcome keeps its share of a budget": [
        Rewrite(spending.spent_by, '== "failed"', 'in ("failed", "in_doubt", "unknown_manual")')
    ],
    "one undo for each original": [_gone(undo.latest_undo)],
}

# Where a guard matters under one kind of contract only, a search that keeps to it ends sooner.
MATTERS_UNDER = {
    'one that trusts "not found"': "lookup",
    "the key's lifetime": "short key",
    "waiting out `settles_within`": "lookup, bound",
    "a look counts from when it began": "lookup, bound",
    "a lapsed lease is not death": "lookup, bound",
    "a timeout does not end a thread": "lookup, bound",
}


@contextmanager
def without(name):
    """With no name, the real engine."""
    with ExitStack() as stack:
        for change in (CONTROLS | GUARDS)[name] if name else ():
            stack.enter_context(change.applied())
        yield
