"""The Playwright pack, against the real server and a real browser."""

import pytest

from tests.packs import servers
from tests.packs.site import web_site

pytestmark = pytest.mark.integration
LOOKS = {
    "browser_snapshot": {},
    "browser_take_screenshot": {"type": "png", "scale": "css"},
    "browser_find": {"text": "Add"},
    "browser_console_messages": {"level": "info"},
    "browser_network_requests": {"static": True},
    "browser_network_request": {"index": 1},
}


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def site():
    with web_site() as served:
        yield served


async def browse(packed, work, site, **options):
    await packed.open(
        "playwright", servers.playwright(work.parent / "browser.json") | {"cwd": str(work)}, **options
    )
    assert (await packed.call("browser_navigate", url=site[0])).state == "succeeded"


async def test_a_look_with_a_filename_is_a_write_that_can_be_undone(packed, work, site):
    await browse(packed, work, site)
    (notes := work / "notes.png").write_bytes(b"mine")
    for tool, args in LOOKS.items():
        for lose in (None, "request"):
            saved = await packed.call(tool, lose, filename=notes.name, **args)
            assert (saved.state, notes.read_bytes() != b"mine") == ("succeeded", True), tool
            await packed.undo(saved)
            assert notes.read_bytes() == b"mine"
    assert (await packed.call("browser_snapshot", filename="../outside.md")).effect == "none"
    assert (await packed.call("browser_snapshot", filename=".mcp.json")).state == "held"
    assert (await packed.call("browser_evaluate", function="() => 1", filename=".mcp.json")).state == "held"
    await packed.world.halt()
    for tool, args in [
        *LOOKS.items(),
        ("browser_tabs", {"action": "list"}),
        ("browser_wait_for", {"text": "Shop"}),
    ]:
        read = await packed.call(tool, **args)
        assert (read.id, read.state) == (None, "succeeded"), tool
    assert (await packed.call("browser_snapshot", filename="")).id is None
    assert (await packed.call("browser_snapshot", filename="new.md")).code == "halted"
    assert (sorted(path.name for path in work.iterdir()), site[1]) == ([".playwright-mcp", "notes.png"], [])


async def test_a_click_may_be_repeated_but_not_while_its_outcome_is_unknown(packed, work, site):
    await browse(packed, work, site)
    for tool, args in {
        "browser_click": {"target": "e99"},
        "browser_hover": {"target": "e99"},
        "browser_type": {"target": "e99", "text": "a"},
        "browser_select_option": {"target": "e99", "values": ["red"]},
        "browser_drag": {"startTarget": "#add", "endTarget": "e99"},
        "browser_drop": {"target": "e99", "data": {"text/plain": "a"}},
    }.items():
        assert (await packed.call(tool, **args)).effect == "none", tool
    script = "async () => { await fetch('/script', {method: 'POST'}); throw new Error('Ref e9 not found') }"
    assert (await packed.call("browser_evaluate", function=script)).effect == "not_ruled_out"
    for lose in (None, None, "reply", None):
        await packed.call("browser_click", lose, target="#add")
    assert site[1] == ["/script", "/add", "/add", "/add"]


async def test_by_default_only_a_new_image_is_saved_unasked(packed, work, site):
    await browse(packed, work, site, policy="")
    shot = LOOKS["browser_take_screenshot"]
    saved = [
        await packed.call("browser_take_screenshot", filename=name, **shot)
        for name in ("a.png", "a.png", "a.py")
    ]
    assert [each.state for each in saved] == ["succeeded", "held", "held"]
    assert ((await packed.call("browser_click", target="#add")).state, site[1]) == ("held", [])
