"""The keys with which a person is enrolled."""

import os
from pathlib import Path

import click

from pointsman.cli.options import file_option, flag
from pointsman.cli.output import at_terminal
from pointsman.cli.unlocking import unlocked
from pointsman.config.files import read_text
from pointsman.config.server import check_url
from pointsman.core.errors import BadInput, Mistake
from pointsman.identity.home import Home
from pointsman.identity.keys import Key, is_locked, public_line

OWN_KEY = (
    file_option("--key", "key_file", help="An OpenSSH Ed25519 key, public or private. Default: a new one."),
    flag("--passphrase", "protect", help="Protect the new key with a passphrase."),
)


def personal_key(name: str, key_file: Path | None, protect: bool) -> str:
    """Its public half. One is made in this user's home, unless one is brought."""
    if key_file is not None:
        public = _brought(key_file)
    else:
        passphrase, key = _new_passphrase() if protect else "", Key()
        key.save(Home().place_for(public := key.line), passphrase)
    Home().name_key(name, public)
    return public


def _brought(path: Path) -> str:
    text, beside = read_text(path), Path(f"{path}.pub")
    if "PRIVATE KEY" not in text:
        public, private = public_line(text, str(path)), path.with_suffix("")
    elif is_locked(path) and beside.exists():
        public, private = public_line(read_text(beside), str(beside)), path
    else:
        public, private = unlocked(path).line, path
    if private.is_file() and "PRIVATE KEY" in read_text(private):
        Home().remember(public, private)
    return public


def _new_passphrase() -> str:
    if given := os.environ.get("POINTSMAN_NEW_PASSPHRASE"):
        return given
    if not at_terminal():
        raise BadInput("--passphrase needs a terminal, or POINTSMAN_NEW_PASSPHRASE.")
    return str(
        click.prompt("Passphrase for the new key", hide_input=True, confirmation_prompt=True, err=True)
    )


async def issuers_keys(url: str, subject: str) -> list[str]:
    """They are enrolled with the person, so that a proof can check their votes offline."""
    from pointsman.identity.oidc import Issuer

    try:
        check_url((), url, secure=True)
    except Mistake as mistake:
        raise BadInput(f"--issuer: {mistake}") from None
    return [
        f"oidc {url} {subject}",
        *(f"jws {url} {subject} {key}" for key in await Issuer(url).public_keys()),
    ]
