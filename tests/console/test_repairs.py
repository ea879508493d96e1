"""Credentials, twins, failures that prove nothing, and undos that would overwrite."""

from playwright.async_api import expect

from tests.console.conftest import POLICY, Console
from tests.console.test_pages import words
from tests.http.running import Server

WATCH = "    watch: {tool: get_order, args: {order_id: args.order_id}, value: result.payee}\n    secrets:"


async def test_only_a_reviewer_reveals_credentials_and_nobody_a_declared_secret(world):
    console = await Console(world).open("default: gentle\ntools: {close: {secrets: [pin]}}")

    @world.gateway.tool
    def close(password: str, pin: str): ...

    args = {"password": "<b>hunter2", "pin": "pin-1234"}
    plan = {"title": "Close", "steps": [{"id": "one", "tool": "close", "args": {**args, "pin": "pin-5678"}}]}
    olga, vera = await console.client("olga"), await console.client("vera")
    for held in (await world.gateway.call("close", args), await world.gateway.plan(plan)):
        page = f"/reviews/{held.id}"
        shown = (await olga.get(page)).text
        assert "hunter2" not in shown and "Reveal credentials" in shown
        assert "Reveal credentials" not in (await vera.get(page)).text
        assert (await vera.post(f"{page}/reveal", json={})).status_code == 403
        revealed = (await olga.post(f"{page}/reveal", json={})).json()["html"]
        assert "&lt;b&gt;hunter2" in revealed and "pin-" not in revealed


def test_a_server_reveals_to_reviewers_only(tmp_path):
    with Server(tmp_path, config="default: gentle").serving() as server:
        asked = {"tool": "login", "args": {"password": "hunter2"}}
        held = server.ask(server.token("bot"), "POST", "/v1/passports", json=asked).json()["id"]
        for role, sees in (("viewer", False), ("public", True)):
            token = server.sign_in(server.enrolled(role, role))
            assert "hunter2" not in server.ask(token, "GET", f"/v1/reviews/{held}").text
            assert ("hunter2" in server.ask(token, "GET", f"/v1/reviews/{held}/revealed").text) == sees


async def test_a_failure_that_proves_nothing_is_shown_beside_its_retry_and_can_be_resolved(console, world):
    world.shop.faults["refund"] = ["error after effect"]
    failed, client = await world.refund(7), await console.client("olga")
    retry = await world.refund(7)
    said = words(await client.get(f"/reviews/{retry.id}"))
    assert f"It may repeat an earlier action {failed.id}" in said and "No argument that is shown" in said
    said = words(await client.get(f"/reviews/{failed.id}"))
    assert "its effect is not ruled out" in said and "It did not happen" in said
    form = {"seen": str((await world.show(failed.id))["marker"]), "finding": "did_not_happen"}
    answer = (await client.post(f"/reviews/{failed.id}/resolve", json=form)).json()
    await client.post(answer["post"], json=answer["with"])
    assert "Settle it" not in words(await client.get(f"/reviews/{failed.id}"))


async def test_a_held_call_shows_its_folder(console, world, tmp_path):
    held = await world.gateway.passport("Write", {"path": "README.md"}, folder=str(tmp_path))
    said = words(await (await console.client("olga")).get(f"/reviews/{held.id}"))
    assert f"Where it runs Folder {tmp_path}" in said


async def test_an_undo_shows_what_has_changed_and_can_be_forced(world):
    console = await Console(world).open(POLICY.replace("    secrets:", WATCH))
    console.tenants.runtimes["default"] = (
        world.gateway._runtime
    )  # as under `serve`, where the console has the tools
    done, page = await world.refund(7), await console.page("olga")
    world.shop.payee = "mallory"
    await page.goto(f"/reviews/{done.id}")
    await page.get_by_role("button", name="Prepare the undo").click()
    await expect(page.locator("#answer")).to_contain_text('+ value: "mallory"')
    await page.get_by_role("button", name="Force the undo").click()
    await expect(page.locator("#what")).to_contain_text("This undo is forced")
    await page.get_by_role("button", name="Approve").click()
    await world.reaches(page.url.rpartition("/")[2], "succeeded")
    assert world.shop.cancelled == ["R1"]
