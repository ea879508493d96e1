"""HubSpot's tickets as an upstream."""

from pointsman.config.extensions import Extension

EXTENSION = Extension(upstreams={"hubspot": "settings:HUBSPOT"})
