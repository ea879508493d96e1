"""The keys with which a process signs checkpoints and passports, here or in an outside signer."""

from typing import TYPE_CHECKING

from pointsman.config.load import Config
from pointsman.custody.local import LogKeys
from pointsman.ledger.note import Signer, VerifierKey

if TYPE_CHECKING:
    from pointsman.identity.passports import PassportSigner
    from pointsman.identity.signers.outside import OutsideSigner


class Keyring:
    """Each key is loaded on first use."""

    def __init__(self, config: Config) -> None:
        self._config, self._log_keys = config, LogKeys(config.private_folder)
        self._passports: PassportSigner | None = None
        self.outside_signers: dict[str, OutsideSigner | None] = {}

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
            from pointsman.identity.keys import Key
            from pointsman.identity.passports import PassportSigner

            path = self._config.private_folder / "passport.key"
            if (outside := self._outside("passport")) is None:
                Key().save(path)
            self._passports = PassportSigner(outside or Key.load(path))
        return self._passports

    def _outside(self, use: str) -> "OutsideSigner | None":
        if use not in self.outside_signers:
            self.outside_signers[use] = outside_signer(self._config, use)
        return self.outside_signers[use]


def outside_signer(config: Config, use: str) -> "OutsideSigner | None":
    """What `keys:` says for `log` or `passport`, if anything."""
    if getattr(config.spec.keys, use) is None:
        return None
    from pointsman.identity.signers.outside import OutsideSigner

    spec = config.expanded("keys", use)
    with config.file.located():
        return OutsideSigner(use, spec, config.folder)
