"""Files and repositories come back as they were, through the real servers."""

import pytest

from pointsman.engine import dispatch, rewind
from pointsman.rules.governance import Erase
from pointsman.rules.limits import LIMITS
from pointsman.rules.tools import Reply
from pointsman.store.kept import kept_of
from tests.support.packed import Workshop
from tests.support.plans import assert_verifies
from tests.verify.forger import proof_of


@pytest.fixture
def store_location():
    return ".pointsman/store.db"


@pytest.fixture
def shop(world, tmp_path):
    made = Workshop(world, tmp_path / "work")
    (made.folder / "notes.txt").write_bytes(b"private\r\nnotes\r\n")
    (made.folder / "logo.bin").write_bytes(bytes(range(256)))
    (made.folder / "logo.bin").chmod(0o751)
    return made


async def make_a_mess(shop):
    return [
        await shop.call("write_file", path="logo.bin", content="gone"),
        await shop.call("edit_file", path="notes.txt", edits=[{"oldText": "notes", "newText": "words"}]),
        await shop.call("create_directory", path="a/b"),
        await shop.call("write_file", path="a/b/new.txt", content="one"),
        await shop.call("write_file", path="a/b/new.txt", content="two"),
        await shop.call("move_file", source="notes.txt", destination="a/notes.txt"),
        await shop.call("move_file", source="a", destination="c"),
    ]


async def kept(world, action):
    return await world.service.runtime.store.read(lambda tx: kept_of(tx, action.id))


async def test_a_rewind_brings_files_back_byte_for_byte_during_a_halt(world, shop):
    before = (await shop.open()).tree()
    actions = await make_a_mess(shop)
    assert ({action.state for action in actions}, shop.tree() == before) == ({"succeeded"}, False)
    await world.halt()
    assert (await shop.rewind(), shop.tree()) == (set(), before)
    await assert_verifies(world)


async def test_a_rewind_keeps_a_persons_edit_and_goes_on_with_the_rest(shop):
    before = (await shop.open()).tree()
    first, second, _ = [
        await shop.call("write_file", path=path, content=path + text)
        for path, text in (("notes.txt", "1"), ("notes.txt", "2"), ("logo.bin", ""))
    ]
    (shop.folder / "notes.txt").write_text("mine")
    assert await shop.rewind() == {first.id, second.id}
    assert (shop.tree()["notes.txt"][0], shop.tree()["logo.bin"]) == (b"mine", before["logo.bin"])


@pytest.mark.parametrize("pushed", [False, True])
async def test_git_work_is_taken_back_unless_it_was_pushed(world, shop, pushed):
    await shop.open(with_git=True)
    before = shop.git("status", "-sb"), shop.git("log", "--all", "--oneline")
    await shop.call("git_create_branch", branch_name="work")
    await shop.call("git_checkout", branch_name="work")
    await shop.call("git_add", files=["notes.txt"])
    commit = await shop.call("git_commit", message="Add notes")
    if pushed:
        shop.git("update-ref", "refs/remotes/origin/work", "HEAD")
    left = await shop.rewind()
    assert (commit.id in left, "Add notes" in shop.git("log", "--all")) == (pushed, pushed)
    assert pushed or (shop.git("status", "-sb"), shop.git("log", "--all", "--oneline")) == before
    await assert_verifies(world)


@pytest.mark.parametrize("typed", [True, False])
async def test_a_late_approval_does_not_overwrite_what_was_typed_meanwhile(world, shop, typed):
    held = await (await shop.open("")).call("write_file", path="notes.txt", content="new")
    review = (await world.show(held.id))["review"]["id"]
    if typed:
        (shop.folder / "notes.txt").write_text("mine")
    await world.approve(held.id)
    view = await world.reaches(held.id, "held" if typed else "succeeded")
    assert (shop.tree()["notes.txt"][0], view["review"]["id"] != review) == (
        b"mine" if typed else b"new",
        typed,
    )


@pytest.mark.parametrize("lost", ["request", "reply"])
async def test_a_lost_reply_is_settled_from_the_files_and_can_be_undone(world, shop, monkeypatch, lost):
    before, send = (await shop.open()).tree(), dispatch.Dispatch._send

    async def lose_the_first(self, args):
        first = self._number == 1 and not self.action.call.undoes
        reply = None if first and lost == "request" else await send(self, args)
        return Reply("lost") if first else reply

    monkeypatch.setattr(dispatch.Dispatch, "_send", lose_the_first)
    edit = await shop.call(
        "edit_file", path="notes.txt", edits=[{"oldText": "notes", "newText": "notes, notes"}]
    )
    assert (edit.state, shop.tree()["notes.txt"][0]) == ("succeeded", b"private\nnotes, notes\n")
    assert (await shop.rewind(), shop.tree()) == (set(), before)


@pytest.mark.parametrize(
    ("path", "state"),
    [
        ("ordinary", "succeeded"),
        *[(path, "held") for path in (".git/hooks/x", ".mcp.json", "link/config", "pointsman.yaml")],
    ],
)
async def test_a_write_to_the_guards_own_files_is_held_whatever_the_rules_say(shop, path, state):
    (shop.folder / ".git").mkdir()
    (shop.folder / "link").symlink_to(".git")
    assert (await (await shop.open()).call("write_file", path=path, content="x")).state == state


async def test_what_is_past_the_limits_has_no_undo(world, shop):
    (shop.folder / "large").write_bytes(bytes(LIMITS.kept_bytes + 1))
    await shop.open("rules: [{when: action.undoable, then: allow}]")
    large, small = [await shop.call("write_file", path=path, content="x") for path in ("large", "logo.bin")]
    assert (large.state, small.state, bool(await kept(world, small))) == ("held", "succeeded", True)
    world.clock.advance("31d")
    await world.service.pending()
    assert (await kept(world, small), "only 30d" in (await shop.foresee())[0].left.reason) == ({}, True)


async def test_what_was_kept_is_in_no_proof_and_goes_with_an_erasure(world, shop):
    action = await (await shop.open()).call("write_file", path="notes.txt", content="x")
    assert b"private\r\nnotes\r\n" in (await kept(world, action)).values()
    assert b"private" not in await proof_of(world)
    await world.change(Erase(subjects=(action.id,)))
    assert await kept(world, action) == {}


@pytest.mark.parametrize("halted", [False, True])
async def test_a_rewind_goes_on_in_the_next_process_unless_it_was_halted_since(world, shop, halted):
    before = (await shop.open()).tree()
    await make_a_mess(shop)
    change = rewind.change_for(await shop.foresee())
    await world.stop()
    proposal = (await world.change(change))["id"]
    if halted:
        await world.halt()
    await world.start()
    await shop.rewound(proposal)
    assert (shop.tree() == before) != halted


async def test_a_plan_that_fails_puts_its_files_back(world, shop):
    before = (await shop.open()).tree()
    steps = [
        {"id": f"w{n}", "tool": "write_file", "args": {"path": "notes.txt", "content": str(n)}}
        for n in (1, 2)
    ]
    steps.append(
        {"id": "fails", "tool": "move_file", "args": {"source": "notes.txt", "destination": "logo.bin"}}
    )
    task = await world.gateway.plan({"title": "Tidy", "steps": steps})
    assert (task.verdict, shop.tree()) == ("rolled_back", before), task.reason
    await assert_verifies(world)
