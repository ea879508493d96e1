"""Ed25519 keys, in OpenSSH's file formats."""

from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec.structs import replace

from pointsman.core.errors import BadInput, Refused
from pointsman.core.reviews import Vote
from pointsman.identity.private_files import create_private
from pointsman.ledger.note import b64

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
