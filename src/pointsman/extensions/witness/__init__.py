"""Witnesses, which cosign checkpoints."""

from pointsman.config.extensions import Extension

EXTENSION = Extension(
    heading="For auditors",
    commands={"witness": "commands:witness"},
    settings={"ledger.witnesses": "settings:WITNESSES"},
    hooks={"cosigners": "client:witnesses_of"},
)
