"""From `keys:` to a signer. A file that names none pays nothing for the libraries that reach one."""

from pointsman.audit.keyring import ExternalSigner
from pointsman.config.load import Config


def signer_for(config: Config, use: str) -> ExternalSigner | None:
    if config.setting("keys", use) is None:
        return None
    from pointsman.extensions.signer.outside import OutsideSigner

    spec = config.expanded("keys", use)
    with config.file.located():
        return OutsideSigner(use, spec, config.folder)
