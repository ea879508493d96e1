"""Each packed server at its tested version, as the settings of an upstream."""

import json
import sys
from pathlib import Path

from tests.support.outside import conda_program, node_program, program, python_with

_OLD_SDK = "mcp==1.30.0"  # the Python servers do not start on version 2
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]


def _installed(name, version, **options):
    python = python_with(f"{name}-{version}", f"{name}=={version}", _OLD_SDK, **options)
    return str(Path(python).with_name(name))


def filesystem(folder):
    return {"command": [node_program("mcp-server-filesystem"), str(folder)]}


def git(folder):
    return {"command": [str(Path(sys.executable).with_name("mcp-server-git")), "-r", str(folder)]}


def memory(file):
    return {"command": [node_program("mcp-server-memory")], "env": {"MEMORY_FILE_PATH": str(file)}}


def sqlite(file):
    return {"command": [_installed("mcp-server-sqlite", "2025.4.25"), "--db-path", str(file)]}


def postgres(url):
    """It needs Python 3.12, and pins a pglast that not every mirror has."""
    python = sys.executable if sys.version_info >= (3, 12) else conda_program("python=3.12", "python")
    command = _installed("postgres-mcp", "0.3.0", python=python, overrides=["pglast>=7.2,<8"])
    return {"command": [command, "--access-mode=unrestricted"], "env": {"DATABASE_URI": url}}


def server_postgres(url):
    return {"command": [node_program("mcp-server-postgres"), url]}


def server_commands():
    return {"command": [node_program("mcp-server-commands")]}


def shell_server(*allowed):
    return {
        "command": [_installed("mcp-shell-server", "1.1.14")],
        "env": {"ALLOW_COMMANDS": ",".join(allowed)},
    }


def playwright(settings):
    """`settings` is a file for it to write. The browser can reach only this machine."""
    settings.write_text(json.dumps({"browser": {"launchOptions": {"args": _OFFLINE}}}))
    options = ["--headless", "--isolated", "--no-sandbox", "--executable-path", program("chromium")]
    return {"command": [node_program("playwright-mcp"), *options, "--config", str(settings)]}
