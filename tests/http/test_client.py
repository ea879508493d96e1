"""`Client` offers the calls of `Gateway`."""

import inspect
import json

import pytest

from pointsman import Client, Conflict, Gateway, PointsmanError
from pointsman.client import RemoteCase
from pointsman.extensions.cases.case import Case
from tests.http.running import Server


def calls_of(kind):
    """Without the arguments that a token stands for. Only a server verifies an end user's token."""
    return {
        name: [
            (each.name, each.kind, each.default)
            for each in inspect.signature(method).parameters.values()
            if each.name not in ("agent", "person")
        ]
        for name, method in inspect.getmembers(kind, callable)
        if not name.startswith("_") and name not in ("open", "tool", "close", "for_user")
    }


@pytest.mark.parametrize(("remote", "local"), [(Client, Gateway), (RemoteCase, Case)])
def test_it_has_the_same_names_and_arguments(remote, local):
    assert calls_of(remote) == calls_of(local) != {}


def test_it_has_the_same_states_and_conflicts(server, agent, order):
    args = {"order_id": order, "amount": 10}
    first = agent.call("refund", args, key=f"退款 {order}", wait=float("inf"))
    for key, code in ((f"退款 {order}", "key_conflict"), ("another", "duplicate")):
        with pytest.raises(Conflict) as conflict:
            agent.call("refund", args | {"amount": 11}, key=key)
        assert (conflict.value.code, conflict.value.action.result) == (code, first.result)
    denied = agent.call("refund", {"order_id": f"{order}2", "amount": 5000})
    assert (denied.state, denied.code, denied.reason) == ("denied", "denied", "Ask finance.")
    assert agent.call("get_order", {"order_id": order}).result == {"order_id": order}
    repeat = agent.repeat(first.id)
    assert (repeat.state, agent.withdraw(repeat.id).state) == ("held", "withdrawn")
    assert len(server.paid(order)) == 1
    assert agent.call("refund", args | {"amount": float("nan")}).state == "denied"
    with pytest.raises(PointsmanError, match="wait"):  # what has run never reads as denied
        agent.wait(first.id, wait=float("nan"))


def test_an_agent_builds_its_own_tasks_case(server, agent, order):
    opened = server.remotely("task", "open", order, "--grade", "gentle", "--agent", "support", "--json")
    case = agent.case(task := json.loads(opened.stdout)["id"])
    server.remotely("approve", task, "--yes")
    (server.folder / "evidence").mkdir(exist_ok=True)
    (server.folder / "evidence/app.log").write_text("error 500")
    cites = [case.attach("evidence/app.log"), case.read("get_order", {"order_id": order})]
    case.hypothesis("It timed out.", cites)
    case.risk("A second refund", 2, "Look first.", "olga")
    case.right("app.log", "MIT", "the shop", "olga")
    assert case.submit(["evidence/app.log"]) == {"id": task, "state": "held", "failures": []}
    contents = case.contents()
    assert contents["hypotheses"][0]["cites"] == cites
    assert [len(contents[part]) for part in ("evidence", "risks", "rights")] == [2, 1, 1]
    with server.client(server.reader) as other:
        for refused, words in (
            (lambda: case.attach("pointsman.yaml"), "not in a place"),
            (lambda: case.set_state({}, 0), "state_writers"),
            (lambda: case.risk("Rain", "high", "Wait.", "olga"), "Expected `int`"),
            (other.case(task).contents, "another agent"),
        ):
            with pytest.raises(PointsmanError, match=words):
                refused()


def test_a_member_of_a_team_cannot_go_round_its_role(tmp_path):
    server = Server(tmp_path, config="team: {}\nagent_roles: {collector: [gatherer]}")
    member, outsider = server.token("gatherer"), server.token("outsider")
    task = server.json("task", "open", "Drift", "--grade", "gentle")["id"]
    with server.serving(), server.client(member) as gatherer, server.client(outsider) as control:
        assert control.case(task).risk("Rain", 1, "Wait.", "olga")
        with pytest.raises(PointsmanError, match="collector works through its own tools"):
            gatherer.case(task).risk("Rain", 1, "Wait.", "olga")


def test_a_lesson_is_recalled(agent, order):
    step = {"id": "pay", "tool": "refund", "args": {"order_id": order, "amount": 5}}
    task = agent.plan({"title": "A small refund", "steps": [step]})
    agent.case(task.id).lesson("先查订单 & then pay")
    assert [(each["id"], each["lessons"]) for each in agent.recall("订单")] == [
        (task.id, ["先查订单 & then pay"])
    ]
