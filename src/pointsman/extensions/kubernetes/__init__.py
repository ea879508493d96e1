"""A Kubernetes admission webhook: passports for changes, and rules for agents' pods."""

from pointsman.config.extensions import Extension

EXTENSION = Extension(
    heading="For platform engineers",
    commands={"admission": "commands:admission"},
    settings={"admission": "settings:ADMISSION"},
)
