"""An agent makes a mess of a folder through the real filesystem server, and one command takes it back."""

import asyncio
import json
import shutil
from asyncio.subprocess import DEVNULL
from pathlib import Path

from pointsman.config.packs import load_pack
from pointsman.demo.crew import enrol
from pointsman.demo.scene import Scene
from pointsman.rules.errors import BadInput

_SERVER = "mcp-server-filesystem"
_INSTALL_S = 120
RULES = """\
rules:
  - {when: action.undoable, then: allow}
"""
_FILES = {
    "README.md": b"# Atlas\n\nMaps of the old railway.\n",
    "logo.png": b"\x89PNG\r\n\x1a\n" + bytes(range(256)),
    "src/app.py": b"RETRIES = 3\n",
    "src/deploy.sh": b"#!/bin/sh\necho deploying\n",
}
_MESS = (
    ("write_file", {"path": "README.md", "content": "TODO"}),
    ("write_file", {"path": "logo.png", "content": "<svg/>"}),
    ("edit_file", {"path": "src/app.py", "edits": [{"oldText": "3", "newText": "3000"}]}),
    ("create_directory", {"path": "archive/old"}),
    ("move_file", {"source": "src", "destination": "archive/old/src"}),
    ("write_file", {"path": "archive/old/src/deploy.sh", "content": ""}),
    ("write_file", {"path": "app_final_v2.py", "content": "pass\n"}),
)


async def _server(scene: Scene) -> str:
    """The one that is installed, or else the pack's version, put in the scratch folder. Raises BadInput."""
    if installed := shutil.which(_SERVER):
        return installed
    if (npm := shutil.which("npm")) is None:
        raise BadInput("The rewind scenario is skipped: its filesystem server needs Node.js and npm.")
    _, package, version = load_pack("filesystem", scene.folder).server.split()
    scene.say(f"Fetching {package} {version} with npm, into the scratch folder.")
    folder, quietly = scene.folder / "server", ("--no-audit", "--no-fund", "--no-update-notifier")
    words = ("install", "--prefix", str(folder), "--ignore-scripts", *quietly, f"{package}@{version}")
    process = await asyncio.create_subprocess_exec(npm, *words, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
    try:
        await asyncio.wait_for(process.wait(), _INSTALL_S)
    except TimeoutError:
        process.kill()
    if await process.wait() or not (fetched := shutil.which(_SERVER, path=folder / "node_modules/.bin")):
        raise BadInput(f"The rewind scenario is skipped: `npm install {package}@{version}` did not work.")
    return fetched


def _picture(folder: Path) -> dict[str, tuple[bytes, int] | None]:
    """Each file's bytes and mode, and each folder."""
    return {
        path.relative_to(folder).as_posix(): (path.read_bytes(), path.stat().st_mode)
        if path.is_file()
        else None
        for path in sorted(folder.rglob("*"))
    }


def _show(scene: Scene, folder: Path) -> None:
    for name, file in _picture(folder).items():
        if file:
            scene.say(f"{name:<28}{len(file[0]):>4} bytes", 3)


async def scenario(scene: Scene) -> None:
    folder = scene.folder / "atlas"
    upstreams = {"files": {"command": [await _server(scene), str(folder)], "pack": "filesystem"}}
    for name, content in _FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "src/deploy.sh").chmod(0o755)
    start = _picture(folder)
    scene.say("The real filesystem server runs behind the real proxy. The agent and Olga are scripted.")
    scene.say("The policy lets the agent do whatever can be undone:")
    scene.say(RULES, 3)
    await enrol(scene, f"upstreams: {json.dumps(upstreams)}\n{RULES}")
    agent = await scene.agent("tidy", log="server.log")

    scene.step("Olga's project, in a scratch folder.")
    _show(scene, folder)

    scene.step("An agent is asked to tidy it up.")
    for tool, args in _MESS:
        scene.say(f"{agent.name} > {tool} {json.dumps(args)}", 3)
        scene.expect((await agent.call(tool, args, show=False)).state, "succeeded", tool)

    scene.step("Olga has written notes.txt meanwhile. Then she looks at the folder.")
    (folder / "notes.txt").write_bytes(b"Ask about the tunnel.\n")
    notes = {"notes.txt": _picture(folder)["notes.txt"]}
    _show(scene, folder)

    scene.step("One command takes it back.")
    await scene.run("rewind", "--yes")
    scene.expect(_picture(folder), start | notes, "the folder")

    scene.step("Every file is back, byte for byte and with its mode. Her notes are still there.")
    _show(scene, folder)
