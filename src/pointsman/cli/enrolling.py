"""The keys with which a person is enrolled."""

import os
from pathlib import Path

import click

from pointsman.cli.options import file_option
from pointsman.cli.output import at_terminal, say, warn
from pointsman.cli.unlocking import unlocked
from pointsman.config.files import read_text
from pointsman.config.server import check_url
from pointsman.core.errors import BadInput, Mistake
from pointsman.identity.home import Home
from pointsman.identity.keys import Key, is_locked, public_line

_WHY = "A passphrase keeps agents from approving with this key. To go without, use --no-passphrase."
OWN_KEY = (
    file_option("--key", "key_file", help="An OpenSSH Ed25519 key, public or private. Default: a new one."),
    click.option(
        "--passphrase/--no-passphrase",
        "protect",
        default=None,
        help="Whether a passphrase protects the new key. Default: at a terminal, it does.",
    ),
)


def personal_key(name: str, key_file: Path | None, protect: bool | None) -> str:
    """Its public half. One is made in this user's home, unless one is brought."""
    if key_file is not None:
        public = _brought(key_file)
    else:
        if protect is None and (protect := _can_protect()) and not _given_passphrase():
            say([_WHY], err=True)
        passphrase, key = new_passphrase(name) if protect else "", Key()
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


def _given_passphrase() -> str:
    return os.environ.get("POINTSMAN_NEW_PASSPHRASE", "")


def _can_protect() -> bool:
    return bool(_given_passphrase()) or at_terminal()


def new_passphrase(name: str) -> str:
    if not _can_protect():
        raise BadInput("A new passphrase needs a terminal, or POINTSMAN_NEW_PASSPHRASE.")
    question = f"New passphrase for the key of {name}"
    return _given_passphrase() or click.prompt(question, hide_input=True, confirmation_prompt=True, err=True)


def warn_if_unprotected(path: Path | None, name: str) -> None:
    if path and not is_locked(path):
        warn(
            "this key has no passphrase. It will not sign inside a guarded client, which stops an eager "
            f"agent but not a determined one. To add one: pointsman people protect --as {name}"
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
