"""Several IDs in one command, and finding the configuration from another folder."""

import os

import pytest

from tests.support.terminal import Terminal


async def test_several_are_decided_at_once_and_one_that_cannot_be_stops_no_other(office, cli):
    await office.open("default: gentle")
    a, b, c, d, e = [await office.refund(amount, f"A{amount}") for amount in range(1, 6)]
    await cli("approve", a.id, "a999-zzzz", "--yes", status=2)
    await cli("approve", a.id, b.id, "--set", "amount=9", "--yes", status=2)
    assert await office.state(a) == "held"
    assert [each["id"] for each in await cli.data("approve", a.id, b.id, a.id, "--yes")] == [a.id, b.id]
    said = await cli("reject", c.id, a.id, d.id, "--reason", "No", "--yes", status=1)
    assert f"pointsman: {a.id} is " in said
    assert (await cli.data("approve", e.id, "--yes"))["id"] == e.id
    states = [(await office.outcome(each)).state for each in (a, b, c, d, e)]
    assert states == ["succeeded", "succeeded", "rejected", "rejected", "succeeded"]
    assert sorted(office.paid) == [1, 2, 5]


def at(folder, initialised=False):
    folder.mkdir(parents=True)
    terminal = Terminal(folder)
    if initialised:
        terminal.write("default: gentle")
        terminal.run("init", "--as", folder.name)
    return terminal


def test_the_nearest_or_the_only_configuration_is_found_and_named(tmp_path):
    one, away = at(tmp_path / "one", True), at(tmp_path / "away")
    below = at(one.folder / "src/deep")
    assert one.run("pending").stderr == ""
    for terminal in (below, away):
        assert terminal.run("pending").stderr == f"Using {one.config}\n"
        assert terminal.json("pending") == []
        for started_by_a_program in ("proxy", "serve"):
            assert "There is no pointsman.yaml" in terminal.run(started_by_a_program, status=2).stderr
    two = at(one.folder / "two", True)
    assert "two" in two.run("people", "list").stdout and "two" not in below.run("people", "list").stdout
    refusal = away.run("halt", status=2).stderr
    assert str(one.config) in refusal and str(two.config) in refusal
    two.config.unlink()
    assert "There is no pointsman.yaml" in two.run("pending", status=2).stderr
    assert away.run("pending").stderr == f"Using {one.config}\n"


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such owners")
def test_another_users_file_above_is_not_taken(tmp_path, monkeypatch):
    below = at(tmp_path / "shared/mine")
    (tmp_path / "shared/pointsman.yaml").write_text("default: gentle")
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
        assert "belongs to another user" in below.run("pending", status=2).stderr
    below.run("pending")
