"""Checking claims against their sources."""

from pointsman.config.extensions import Extension

EXTENSION = Extension(
    needs=("cases",),
    commands={"evidence check": "commands:check"},
    hooks={"submission_check": "submissions:check_submission"},
)
