"""People, agents and tenants of a server."""

import json

import pytest

from pointsman import PointsmanError
from pointsman.keys import tokens
from pointsman.keys.keys import Key


def test_a_token_is_stored_only_as_a_hash_and_ends_with_rotation_or_removal(server, order):
    first = json.loads(server.remotely("agents", "add", order, "--for", "olga", "--yes", "--json").stdout)[
        "token"
    ]
    assert server.ask(first, "GET", "/v1/tools").status_code == 200
    second = server.json("agents", "rotate", order, "--yes")["token"]
    assert [server.ask(token, "GET", "/v1/tools").status_code for token in (first, second)] == [401, 200]
    with server.client(second) as client:
        held = client.call("refund", {"order_id": order, "amount": 200})
    server.run("agents", "remove", order, "--yes")
    assert (server.ask(second, "GET", "/v1/tools").status_code, server.json("show", held.id)["state"]) == (
        401,
        "denied",
    )
    stored = b"".join(path.read_bytes() for path in server.folder.rglob("*") if path.is_file())
    assert second.encode() not in stored
    assert tokens.token_digest(second).encode() in stored


def test_a_remote_person_edits_halts_undoes_and_resumes(server, agent, order):
    held = agent.call("refund", {"order_id": order, "amount": 200, "card": "4242424242"})
    assert "4242424242" not in server.remotely("approve", held.id, "--set", "amount=150", "--yes").stdout
    assert agent.wait(held.id).edited_args["amount"] == server.paid(order)[0]["amount"] == 150
    server.remotely("halt", "--agent", "support")
    try:
        assert agent.call("refund", {"order_id": f"{order}2", "amount": 1}).code == "halted"
        assert "is undone" in server.remotely("undo", held.id, "--yes").stdout
    finally:
        server.remotely("resume", "--agent", "support", "--yes")
    assert len(server.paid(f"R-{order}")) == 1
    assert "undone" in server.remotely("log", "--resource", order).stdout


def test_a_remote_person_applies_a_policy_and_runs_a_task(server, tmp_path):
    changed = tmp_path / "next.yaml"
    changed.write_text(server.config.read_text() + f"  - {{tool: {tmp_path.name}, then: deny}}\n")
    assert "Applied" in server.remotely("apply", "--config", changed, "--yes").stdout
    task = json.loads(server.remotely("task", "open", tmp_path.name, "--grade", "gentle", "--json").stdout)
    server.remotely("approve", task["id"], "--yes")
    assert "post_verification (here)" in server.remotely("task", "submit", task["id"], changed).stdout
    assert "pinned" in server.remotely("tools", "list").stdout


def test_a_sign_in_is_good_only_for_an_enrolled_key_this_host_and_now(server):
    key, stranger = server.enrolled("vera", "viewer"), Key()
    wrong = [
        server.sign_in(stranger),
        server.sign_in(key, signer=stranger),
        server.sign_in(key, host="other.example"),
        server.sign_in(key, lasts_ms=-1),
        server.sign_in(key, lasts_ms=10**9),
        "pmp_x.y",
    ]
    assert {server.ask(each, "GET", "/v1/governance").status_code for each in wrong} == {401}
    token = server.sign_in(key)
    assert server.ask(token, "GET", "/v1/governance").json()["you"] == "vera"
    for path, body in (("/v1/halts", {}), ("/v1/policies/replay", {"policy": {}})):
        assert (
            server.ask(token, "POST", path, json=body).json()["detail"] == "vera is a viewer, who only reads."
        )
    assert server.ask(token, "POST", "/v1/actions", json={"tool": "get_order"}).status_code == 403


def test_an_unsigned_vote_is_only_ones_own(server, agent, order):
    token = server.sign_in(server.enrolled(order, "public"))
    held = agent.call("refund", {"order_id": order, "amount": 200})
    review = server.ask(token, "GET", f"/v1/reviews/{held.id}").json()["review"]
    vote = {
        "review": review["id"],
        "digest": review["digest"],
        "person": "olga",
        "role": "owner",
        "verdict": "pass",
    }
    for forged in (vote, vote | {"signature": "AAAA"}, vote | {"person": order}):
        assert (
            server.ask(token, "POST", f"/v1/reviews/{held.id}/vote", json={"vote": forged}).status_code == 403
        )
    assert agent.wait(held.id, wait=0).state == "held"


def test_tenants_see_nothing_of_one_another(server, agent, order):
    assert "no tenant" in server.run("pending", "--tenant", order, status=2).stderr
    server.run("tenants", "add", order)
    ours = agent.call("refund", {"order_id": order, "amount": 200}, key="same")
    with server.client(server.token("support", "--tenant", order)) as theirs:
        with pytest.raises(PointsmanError, match="Nothing has the ID"):
            theirs.wait(ours.id)
        assert theirs.call("refund", {"order_id": order, "amount": 5}, key="same").state == "succeeded"
        assert json.loads(server.remotely("pending", "--tenant", order, "--json").stdout) == []
        server.remotely("approve", ours.id, "--tenant", order, "--yes", status=2)
        server.remotely("halt", "--tenant", order)
        assert theirs.call("refund", {"order_id": "B", "amount": 5}).code == "halted"
    assert agent.call("refund", {"order_id": f"{order}2", "amount": 5}).state == "succeeded"


def test_proofs_and_receipts_come_from_the_server_and_verify_offline(server, agent, order, tmp_path):
    held = agent.call("refund", {"order_id": order, "amount": 200})
    with pytest.raises(PointsmanError, match="once it is settled"):
        agent.receipt(held.id)
    server.remotely("approve", held.id, "--yes", "--json")
    agent.wait(held.id)
    (tmp_path / "receipt").write_bytes(agent.receipt(held.id))
    for name, *args in (("trust",), ("checkpoint",), ("proof", held.id)):
        (tmp_path / name).write_text(server.remotely(name, *args).stdout, "utf-8")
    for proof in ("receipt", "proof"):
        assert held.id in server.run("verify", tmp_path / proof, "--trust", tmp_path / "trust").stdout
    assert server.ask(server.reader, "GET", f"/v1/actions/{held.id}/receipt").status_code == 403
    server.remotely("proof", "a1-none", status=2)
    server.run("verify")


def test_a_workers_own_key_is_enrolled_and_never_printed(server, order):
    add = ("agents", "add", order, "--token-from", "WORKER_KEY", "--yes")
    server.run(*add, env={"WORKER_KEY": "short"}, status=2)
    assert order * 4 not in server.run(*add, env={"WORKER_KEY": order * 4}).stdout
    assert server.ask(order * 4, "GET", "/v1/tools").status_code == 200


def test_a_change_that_would_have_no_review_is_not_taken_from_a_caller(server):
    token = server.sign_in(server.enrolled("pinner", "public"))
    pin = {"kind": "accept", "tools": {"unseen": {"tool": "0" * 64}}}
    assert server.ask(token, "POST", "/v1/changes", json={"change": pin}).json()["code"] == "forbidden"
    assert server.ask(token, "POST", "/v1/changes/preview", json={"change": pin}).status_code == 403
    reviewed = {"kind": "revoke", "name": "pinner"}
    assert server.ask(token, "POST", "/v1/changes", json={"change": reviewed}).json()["state"] == "held"
