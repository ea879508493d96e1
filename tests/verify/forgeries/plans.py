"""Check 18: steps and undos."""

from pointsman.ledger import entries as e
from tests.verify.forger import HOUR, UNDOABLE, Forger
from tests.verify.forgeries import EXCERPT, finds

PAY, CLOSE, CANCEL = {"order": "A1", "amount": 10}, {"ticket": "T7", "refund": "R1"}, {"refund": "R1"}
UNDO = UNDOABLE["undo"]
PLAN = {
    "steps": [
        {"id": "pay", "tool": "refund", "args": PAY, "undo": UNDO},
        {"id": "close", "tool": "close", "args": {"ticket": "T7"}, "bind": {"refund": "steps.pay.id"}},
    ],
    "expect": [{"tool": "get_order", "that": "true"}],
}
WITHHELD = "plans? authority?"


def approved(forger=None, **plan):
    forger = forger or Forger.begin()
    return forger, forger.pass_stop(forger.submit(forger.open_task(), plan=PLAN | plan))


def pay(forger, task, /, args=PAY, **options):
    return forger.run(args=args, **forger.as_step(task, "pay") | options)


def close(forger, task, args=CLOSE, **options):
    return forger.run(name="close", args=args, **forger.as_step(task, "close") | options)


def cancel(forger, task, original, args=CANCEL, **options):
    return forger.run(name="cancel", args=args, undoes=original, **forger.as_step(task, "pay") | options)


@finds("", CLOSE)
@finds("plans", CLOSE | {"ticket": "T8"})
@finds("plans", CLOSE | {"refund": "R2"})
@finds("plans", CLOSE | {"more": 1})
@finds("plans", CLOSE, context={"a": 1})
@finds("plans", CLOSE, plan="")
@finds("authority", CLOSE, agent="another")
@finds(WITHHELD, CLOSE | {"ticket": "[secret]"})
@finds(WITHHELD, CLOSE, withheld="plan")
@finds(WITHHELD, CLOSE, withheld="result")
@finds(f"{WITHHELD} rulings?", CLOSE, withheld="args")
def a_steps_call(args, withheld=None, **call):
    forger, task = approved()
    pay(forger, task)
    close(forger, task, args, **call)
    return forger.withholding(withheld) if withheld else forger


@finds("", {"a": 1})
@finds("plans", {"a": 2})
@finds("plans", None)
@finds(WITHHELD, {"a": 1}, planned={"a": "[secret]"})
def a_steps_context(context, planned=None):
    forger, task = approved(context=planned or {"a": 1})
    pay(forger, task, context=context)
    return forger


@finds("")
def a_step_that_people_reviewed_with_other_arguments():
    forger, task = approved()
    pay(forger, task, PAY | {"amount": 500}, grade="medium")
    return forger


@finds("plans", None)
@finds("plans", "refused")
def a_step_bound_to_no_result_is_beyond_the_page(outcome):
    forger, task = approved()
    if outcome:
        pay(forger, task, outcome=outcome)
    close(forger, task)
    return forger


@finds(f"{WITHHELD} {EXCERPT}")
def a_step_bound_to_a_step_that_is_not_shown():
    forger, task = approved()
    paid = pay(forger, task)
    return forger.excerpt(close(forger, task), [paid])


@finds("once")
def a_step_taken_twice():
    forger, task = approved()
    pay(forger, task)
    pay(forger, task)
    return forger


@finds("", "agent", HOUR - 1)
@finds("plans", "agent", HOUR)
@finds("", "gateway", HOUR)
def a_step_that_is_requested_late(drive, later):
    forger, task = approved(drive=drive)
    forger.now += later
    pay(forger, task)
    return forger


@finds("", True)
@finds("plans", False)
def a_tool_that_is_only_for_plans(planned):
    forger, task = approved(Forger.begin({"plan": {"recheck": True}}))
    pay(forger, task) if planned else forger.run()
    return forger


@finds("")
@finds("plans", args={"refund": "R2"})
@finds("plans", plan="")
@finds("plans", outcome="lost")
@finds("plans", original="a2-abcd")
@finds("plans", original="another")
@finds(WITHHELD, withheld="result")
@finds("plans authority?", plan="", withheld="plan")
def a_plans_undo(outcome="ok", original=None, withheld=None, **call):
    forger, task = approved()
    originals = {None: pay(forger, task, outcome=outcome), "another": forger.run(agent="another")}
    forger.progress(task, "undoing")
    cancel(forger, task, originals.get(original, original), **call)
    return forger.withholding(withheld) if withheld else forger


@finds("", 1)
@finds("once", 2)
@finds("once plans", 2, recorded=True)
def an_ordered_undo(times, recorded=False):
    forger = Forger.begin(UNDOABLE)
    original = forger.run()
    for _ in range(times):
        undo = forger.undo(original)
        if recorded:
            forger.add(e.Undone(subject=original, state="succeeded", by=undo))
            recorded = False
    return forger


@finds("", "ok", True)
@finds("plans", "lost", True)
@finds("plans", "ok", False)
@finds("plans", None, True)
def what_an_action_is_undone_by(outcome, is_its_undo):
    forger = Forger.begin(UNDOABLE)
    original, other = forger.run(), forger.run()
    undo = outcome and forger.undo(original if is_its_undo else other, outcome=outcome)
    forger.add(e.Undone(subject=original, state="succeeded", by=undo or "a2-abcd"))
    return forger


@finds("", "R1")
@finds("plans", "R2")
def a_step_that_reads_every_step_is_beyond_the_page(refund):
    bound = PLAN["steps"][1] | {"bind": {"refund": "steps['pay'].id"}}
    forger, task = approved(steps=[PLAN["steps"][0], bound])
    pay(forger, task)
    close(forger, task, CLOSE | {"refund": refund})
    return forger


def another_step(forger, task, differs):
    """A reviewed payment that is not this round's step `pay`, in just one way."""
    return pay(forger, task, {"amount": 500}, grade="medium", **differs)


OTHER_STEPS = [{"task": "another"}, {"round": 7}, {"step": "close"}]


def an_undo_of_another_step(differs):
    forger, task = approved()
    original = another_step(forger, task, differs)
    cancel(forger, forger.progress(task, "undoing"), original)
    return forger


for differs in OTHER_STEPS:
    finds("plans", differs)(an_undo_of_another_step)


@finds("", "R1")
@finds("plans? authority?", "[secret]")
def an_undo_that_reads_a_result_of_plain_text(result):
    forger, task = approved(steps=[PLAN["steps"][0] | {"undo": UNDO | {"args": {"refund": "result"}}}])
    paid = forger.answer(forger.dispatch(forger.request(**forger.as_step(task, "pay"))), result=result)
    cancel(forger, forger.progress(task, "undoing"), paid)
    return forger
