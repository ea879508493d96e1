"""Signing keys that never enter this process."""

from pointsman.config.extensions import Extension

EXTENSION = Extension(
    heading="For platform engineers",
    commands={"signer": "commands:signer"},
    settings={"keys": "settings:KEYS"},
    hooks={"signer": "keys:signer_for"},
)
