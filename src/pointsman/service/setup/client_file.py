"""A client's list of MCP servers (mcp.json), which `init --from` takes over and can restore."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from pointsman.config.files import read_bytes, read_text
from pointsman.config.upstreams import UpstreamSpec
from pointsman.keys.private_files import replace_private
from pointsman.rules.canonical import parse_json
from pointsman.rules.errors import BadInput
from pointsman.rules.text import suggestion
from pointsman.service.setup.servers import Secrets, literal, upstream_name

PROXY_NAME = "pointsman"  # of the entry that `init` prints
_EDITORS_FOLDERS = (".vscode", ".cursor", ".gemini", ".roo")  # their servers start in the project above


class _ServerEntry(msgspec.Struct):
    type: str = ""
    command: str = ""
    args: list[str | int | float] = []
    env: dict[str, str | int | float | bool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False


def own_command() -> list[str]:
    """Whole paths, because a client starts its servers and hooks with a PATH and a folder of its own."""
    script = shutil.which("pointsman", path=os.path.dirname(sys.executable))
    return [script] if script else [sys.executable, "-m", "pointsman"]


def starts_proxy(command: Any, args: Any) -> bool:
    return isinstance(args, list) and "proxy" in args and any("pointsman" in str(w) for w in (command, *args))


def proxy_entry(config: Path, *options: str) -> dict[str, Any]:
    program = own_command()
    return {
        "command": program[0],
        "args": [*program[1:], "proxy", "--config", str(config.absolute()), *options],
    }


class ClientFile:
    def __init__(self, path: Path) -> None:
        self.path, self.backup = path, path.with_name(path.name + ".before-pointsman")
        self.left_alone: dict[str, str] = {}
        self._names: dict[str, str] = {}  # each upstream's name in the client's file

    def read(self, secrets: Secrets, skip: Sequence[str]) -> dict[str, UpstreamSpec]:
        servers, upstreams = _load(self.path)[1], {}
        for name in skip:
            if name not in servers:
                raise BadInput(f"{self.path} has no server `{name}`. {suggestion(name, servers)}")
        for name, entry in servers.items():
            if name in skip:
                self.left_alone[name] = "you skipped it"
                continue
            try:
                server = msgspec.convert(entry, _ServerEntry)
            except msgspec.ValidationError as error:
                raise BadInput(f"{self.path}: the server `{name}` is not understood: {error}.") from None
            if reason := _why_not(server):
                self.left_alone[name] = reason
            elif (upstream := upstream_name(name)) in upstreams:
                self.left_alone[name] = "its name is too like another's"
            else:
                self._names[upstream], upstreams[upstream] = name, self._spec(upstream, server, secrets)
        return upstreams

    def _spec(self, name: str, server: _ServerEntry, secrets: Secrets) -> UpstreamSpec:
        def kept(values: dict[str, Any]) -> dict[str, Any]:
            return {key: secrets.keep(name, key, _text(value)) for key, value in values.items()}

        if not server.command:
            return UpstreamSpec(url=secrets.url(name, server.url), headers=kept(server.headers))
        folder = self.path.absolute().parent
        folder = folder.parent if folder.name in _EDITORS_FOLDERS else folder
        return UpstreamSpec(
            command=secrets.command(name, [server.command, *map(_text, server.args)]),
            env=kept(server.env),
            cwd=literal(str(folder / server.cwd)),
        )

    def take_over(self, upstreams: list[str], config: Path, secrets: Secrets) -> None:
        replace_private(self.backup, self._restored() if self.backup.exists() else read_bytes(self.path))
        document, servers = _load(self.path)
        for upstream in upstreams:
            entry = servers[self._names[upstream]]
            kept = {key: value for key, value in entry.items() if key not in _ServerEntry.__struct_fields__}
            env = {"env": secrets.templates[upstream]} if upstream in secrets.templates else {}
            kind = {"type": "stdio"} if "type" in entry else {}
            servers[self._names[upstream]] = kind | proxy_entry(config, "--upstream", upstream) | env | kept
        replace_json(self.path, document)

    def restore(self) -> None:
        if not self.backup.exists():
            raise BadInput(f"There is no backup at {self.backup}, so nothing was restored.")
        _replace(self.path, self._restored() if self.path.exists() else read_bytes(self.backup))
        self.backup.unlink()

    def _restored(self) -> bytes:
        """Only the servers go back: whatever else the user or the client has changed since is kept."""
        (earlier, originals), (document, servers) = _load(self.backup), _load(self.path)
        for name, entry in servers.items():
            if name in originals and isinstance(entry, dict) and "--upstream" in entry.get("args", ()):
                servers[name] = originals[name]
        return read_bytes(self.backup) if document == earlier else _dump(document)


def _replace(path: Path, data: bytes) -> None:
    """A link stays a link, and the file keeps its mode."""
    target = path.resolve()
    mode = target.stat().st_mode if target.exists() else 0o600
    replace_private(target, data)
    target.chmod(mode)


def replace_json(path: Path, document: Any) -> None:
    _replace(path, _dump(document))


def load_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return parse_json(text)
    except BadInput as error:
        raise BadInput(f"{path}: {error}. JSON allows no comments or trailing commas.") from None


def _load(path: Path) -> tuple[Any, dict[str, Any]]:
    """The whole file, and its servers."""
    document = load_json(path)
    found = document if isinstance(document, dict) else {}
    if not isinstance(servers := found.get("mcpServers") or found.get("servers"), dict):
        raise BadInput(f"{path} lists no servers under `mcpServers` or `servers`.")
    return document, servers


def _dump(document: Any) -> bytes:
    return (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _why_not(server: _ServerEntry) -> str:
    words = [server.command, server.cwd, server.url, *map(str, server.args)]
    reasons = {
        "it is Pointsman already": starts_proxy(server.command, server.args),
        "it is disabled": server.disabled,
        "it uses the older SSE transport": server.type == "sse",
        "it has neither `command` nor `url`": not server.command and not server.url,
        "only its client can fill in the ${...} in its command": any("${" in word for word in words),
    }
    return next((reason for reason, holds in reasons.items() if holds), "")
