"""The keys with which a process signs checkpoints and passports, and the last checkpoint that it saw."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from pointsman.config.extensions import hooks
from pointsman.config.load import Config
from pointsman.ledger.note import Checkpoint, Signer, VerifierKey
from pointsman.rules.canonical import sha256
from pointsman.rules.errors import BadInput

if TYPE_CHECKING:
    from pointsman.keys.keys import Key
    from pointsman.keys.passports import PassportSigner


class ExternalSigner(Signer, Protocol):
    """A key that never enters this process."""

    failing: bool  # whether its last signature failed


class LogKeys:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: dict[str, Key] = {}

    def for_new_ledger(self) -> "Key":
        """The newest, since an older one may have been retired for a reason."""
        from pointsman.keys.keys import Key

        if not (paths := list(self._folder.glob("log*.key"))):
            Key().save(path := self._folder / "log.key")
            paths = [path]
        return Key.load(max(paths, key=lambda path: path.stat().st_mtime_ns))

    def make(self, origin: str) -> tuple[str, Path]:
        """A new key's public half, and its file."""
        from pointsman.keys.keys import Key

        key = Key()
        key.save(path := self._folder / f"log-{key.public[:4].hex()}.key")
        return str(VerifierKey(origin, key.public)), path

    def private(self, verifier_key: str) -> "Key | None":
        if verifier_key not in self._loaded:
            from pointsman.keys.keys import Key

            public = VerifierKey.parse(verifier_key).public
            paths = (self._folder / name for name in (f"log-{public[:4].hex()}.key", "log.key"))
            for key in (Key.load(path) for path in paths if path.exists()):
                if key.public == public:
                    self._loaded[verifier_key] = key
        return self._loaded.get(verifier_key)


class Memory:
    """Without it, a ledger that was cut short together with its checkpoint would look sound."""

    def __init__(self, folder: Path, store: str, tenant: str) -> None:
        """One for each store, however `store:` spells it, and wherever the project's folder is moved."""
        if "://" in store:  # without its password and options
            place, self.store_exists = store.partition("://")[2].partition("?")[0].rpartition("@")[2], True
        else:
            project = folder.parent.resolve()
            file = (project / Path(store).expanduser()).resolve()
            place = (file.relative_to(project) if file.is_relative_to(project) else file).as_posix()
            self.store_exists = file.exists()
        # The tenant is in the digest too, since some disks take `Acme` and `acme` for one name.
        self.path = folder / f"{tenant}-{sha256(f'{tenant} {place}'.encode())[:8]}.checkpoint"

    def recall(self) -> Checkpoint | None:
        try:
            return Checkpoint.parse(self.path.read_bytes().decode())
        except (FileNotFoundError, UnicodeError, BadInput):  # it is not synced, so a crash may leave it empty
            return None

    def set_aside(self) -> None:
        """Once a halt or a fresh start answers for it. It is kept as evidence of the abandoned history."""
        with suppress(OSError):
            self.path.replace(self.path.with_suffix(".abandoned"))

    def remember(self, checkpoint: Checkpoint) -> None:
        draft = self.path.with_suffix(f".{os.urandom(4).hex()}")
        with suppress(OSError):  # an older one is only a weaker guard, and the next checkpoint tries again
            try:
                draft.touch(mode=0o600)
                draft.write_bytes(checkpoint.note.encode())
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)


class Keyring:
    """Each key is loaded on first use."""

    def __init__(self, config: Config) -> None:
        self._config, self._log_keys = config, LogKeys(config.private_folder)
        self._passports: PassportSigner | None = None
        self.outside_signers: dict[str, ExternalSigner | None] = {}

    def for_new_ledger(self) -> Signer:
        return self._outside("log") or self._log_keys.for_new_ledger()

    def log_signer(self, log_key: str) -> Signer | None:
        """None where this process does not have that key."""
        outside = self._outside("log")
        if outside and outside.public == VerifierKey.parse(log_key).public:
            return outside
        return self._log_keys.private(log_key)

    def passport_signer(self) -> "PassportSigner":
        if self._passports is None:
            from pointsman.keys.keys import Key
            from pointsman.keys.passports import PassportSigner

            path = self._config.private_folder / "passport.key"
            if (outside := self._outside("passport")) is None:
                Key().save(path)
            self._passports = PassportSigner(outside or Key.load(path))
        return self._passports

    def _outside(self, use: str) -> ExternalSigner | None:
        if use not in self.outside_signers:
            self.outside_signers[use] = outside_signer(self._config, use)
        return self.outside_signers[use]


def outside_signer(config: Config, use: str) -> ExternalSigner | None:
    """The key for `log` or `passport`, if the file names one outside this process. Raises BadInput."""
    return next(filter(None, (signer_for(config, use) for signer_for in hooks("signer"))), None)
