"""Checking claims against their sources."""
