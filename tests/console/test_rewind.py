"""A rewind that waits for a vote says what it takes back."""

from pointsman.rules.governance import Rewind
from tests.console.test_pages import words


async def test_a_pending_rewind_lists_its_actions(console):
    world = console.world
    paid = await world.refund(5, order="<b>A1")
    proposal = await world.service.propose(Rewind(actions=(paid.id,), grades=("medium",)), "olga")
    client = await console.client("piet")
    page = words(await client.get(f"/reviews/{proposal['id']}"))
    assert ("Rewind actions (1)" in page, f"{paid.id} agent: Run refund on <b>A1" in page) == (True, True), (
        page
    )
