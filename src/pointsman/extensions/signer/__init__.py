"""Signing keys that never enter this process."""
