"""Experiments under bubblewrap."""

from pointsman.config.extensions import Extension

EXTENSION = Extension(upstreams={"sandbox": "settings:SANDBOX"})
