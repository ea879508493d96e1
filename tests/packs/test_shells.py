"""The shell servers' packs, against the real servers."""

import pytest

from tests.packs import servers


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work/.claude").mkdir(parents=True)
    return tmp_path / "work"


async def test_server_commands(packed, work):
    await packed.open("server-commands", servers.server_commands())

    async def run(command, folder=work, **more):
        return await packed.call("run_command", command=command, workdir=str(folder), **more)

    for _ in range(2):
        await run("echo hi >> log")
    read = await run("cat log | wc -l")
    assert (read.id, read.result) == (None, 2)
    assert (await run("touch a", work / "missing")).effect == "none"
    assert ((await run("touch half; ls missing")).effect, (work / "half").exists()) == ("not_ruled_out", True)
    guarded = [
        await run("touch settings.json", work / ".claude"),
        await run("cd .claude && touch settings.json"),
        await run("sh", stdin="touch .claude/settings.json"),
    ]
    assert ({each.state for each in guarded}, list((work / ".claude").iterdir())) == ({"held"}, [])
    assert (await run("touch settings.json")).state == "succeeded"


@pytest.mark.integration
async def test_shell_server(packed, work):
    await packed.open("shell-server", servers.shell_server("cat", "echo", "touch", "wc"))
    await packed.world.restart()  # its description lists the commands in the order of a set

    async def run(*command, folder=work):
        return await packed.call("shell_execute", command=list(command), directory=str(folder))

    for _ in range(2):
        assert (await run("echo", "hi", ">>", "log")).id
    reads = [await run("cat", "log", "|", "wc", "-l"), await run("echo", "$(touch a)", "2>a", "|", "cat")]
    assert [(read.id, str(read.result).strip()) for read in reads] == [(None, "2"), (None, "$(touch a) 2>a")]
    refused = [
        await run("touch", "a", "|", "rm", "log"),
        await run("touch", "a", ";", "touch", "b"),
        await run("touch", "a", folder=work / "missing"),
    ]
    assert [each.effect for each in refused] == ["none"] * 3, [each.error for each in refused]
    assert sorted(path.name for path in work.iterdir()) == [".claude", "log"]
    assert ((await run("touch", "half", "no/b")).effect, (work / "half").exists()) == ("not_ruled_out", True)
    assert (await run("echo", "{}", ">", "settings.json", folder=work / ".claude")).state == "held"
