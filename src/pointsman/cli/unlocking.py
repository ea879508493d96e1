"""Loading a person's key, with its passphrase asked for at most once."""

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pointsman.cli.output import at_terminal

if TYPE_CHECKING:
    from pointsman.identity.keys import Key


def _passphrase_for(path: Path) -> str:
    if (given := os.environ.get("POINTSMAN_PASSPHRASE")) or not at_terminal():
        return given or ""
    return str(click.prompt(f"Passphrase for {path}", hide_input=True, err=True))


@cache
def unlocked(path: Path) -> "Key":
    from pointsman.identity.keys import Key

    return Key.load(path, lambda: _passphrase_for(path))
