"""Ed25519 keys in OpenSSH's file formats, and a user's own, in POINTSMAN_HOME.

A file is named by a digest of what it is about, so one home serves any number of stores. Its ending says
what it holds, and another format would take another ending.

    .key     about a public key: the private one, in OpenSSH's format
    .path    about a public key: where the private one is, if its owner brought it
    .name    about a public key: its owner's name, and the key on a second line
    .person  about a ledger's origin: who signs there by default
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec.structs import replace

from pointsman.keys.private_files import create_private, home_folder, private_folder, replace_private
from pointsman.ledger.note import b64
from pointsman.rules.canonical import sha256
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.reviews import Vote

_WRONG_KIND = "is not an Ed25519 key in OpenSSH's format. `ssh-keygen -t ed25519` makes one."


class Key:
    def __init__(self, private: Ed25519PrivateKey | None = None) -> None:
        self.private = private or Ed25519PrivateKey.generate()

    @property
    def public(self) -> bytes:
        return self.private.public_key().public_bytes_raw()

    @property
    def line(self) -> str:
        return line_of(self.private.public_key())

    def sign(self, message: bytes) -> bytes:
        return self.private.sign(message)

    def signed(self, vote: Vote, origin: str) -> Vote:
        return replace(vote, signature=b64(self.sign(vote.statement(origin))))

    def save(self, path: Path, passphrase: str = "") -> bool:
        """Never replaces a file."""
        return create_private(path, self.exported(passphrase))

    def exported(self, passphrase: str) -> bytes:
        lock: serialization.KeySerializationEncryption = serialization.NoEncryption()
        if passphrase:
            lock = serialization.BestAvailableEncryption(passphrase.encode())
        return self.private.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, lock
        )

    @classmethod
    def load(cls, path: Path, passphrase: Callable[[], str] = lambda: "") -> "Key":
        data = _read(path)
        password = passphrase().encode() if is_locked(path) else None
        if password == b"":
            raise Refused(f"{path} needs its passphrase. Its owner types that at a terminal.")
        try:
            private = serialization.load_ssh_private_key(data, password)
        except (ValueError, UnsupportedAlgorithm):
            if password:
                raise Refused(f"That is not the passphrase of {path}. Try again.") from None
            if b"ssh-ed25519 " in data:
                raise BadInput(f"{path} is a public key. Name the private one, which has no .pub.") from None
            raise BadInput(f"{path} {_WRONG_KIND}") from None
        if not isinstance(private, Ed25519PrivateKey):
            raise BadInput(f"{path} {_WRONG_KIND}")
        return cls(private)


def is_locked(path: Path) -> bool:
    try:
        serialization.load_ssh_private_key(_read(path), None)
    except TypeError:  # the library's word for "a password is needed"
        return True
    except (ValueError, UnsupportedAlgorithm):
        pass
    return False


def public_line(text: str, source: str) -> str:
    """A line of OpenSSH's public format, without its comment."""
    try:
        public = serialization.load_ssh_public_key(text.strip().encode())
    except (ValueError, UnsupportedAlgorithm):
        raise BadInput(f"{source} {_WRONG_KIND}") from None
    if not isinstance(public, Ed25519PublicKey) or text.strip().startswith("sk-"):
        raise BadInput(f"{source} {_WRONG_KIND}")
    return line_of(public)


def line_of(public: Ed25519PublicKey) -> str:
    return public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"The key {path} cannot be read: {error.strerror}.") from None


class Home:
    def __init__(self) -> None:
        self._keys = home_folder() / "keys"

    def _file(self, about: str, ending: str) -> Path:
        return self._keys / f"{sha256(about.encode())[:16]}.{ending}"

    def _new_file(self, about: str, ending: str) -> Path:
        private_folder(self._keys)
        return self._file(about, ending)

    def _read(self, about: str, ending: str) -> str | None:
        path = self._file(about, ending)
        return path.read_text("utf-8") if path.exists() else None

    def place_for(self, public: str) -> Path:
        return self._new_file(public, "key")

    def remember(self, public: str, private: Path) -> None:
        replace_private(self._new_file(public, "path"), str(private.absolute()).encode())

    def private_key(self, publics: Iterable[str]) -> Path | None:
        paths = (Path(self._read(public, "path") or self._file(public, "key")) for public in publics)
        return next((path for path in paths if path.is_file()), None)

    def name_key(self, name: str, public: str) -> None:
        create_private(self._new_file(public, "name"), f"{name}\n{public}".encode())

    def keys_of(self, name: str | None) -> list[Path]:
        """This person's private keys, or else anyone's: the default people's first, then the newest."""
        defaults = {path.read_text("utf-8") for path in self._keys.glob("*.person")}
        newest_first = sorted(self._keys.glob("*.name"), key=os.path.getmtime, reverse=True)
        owned = [path.read_text("utf-8").split("\n") for path in newest_first]
        owned.sort(key=lambda owner_and_key: owner_and_key[0] not in defaults)
        paths = (self.private_key([public]) for owner, public in owned if name in (None, owner))
        return [path for path in paths if path]

    def default_person(self, origin: str) -> str | None:
        return self._read(origin, "person")

    def set_default_person(self, origin: str, name: str) -> None:
        create_private(self._new_file(origin, "person"), name.encode())
