"""Trying a contract or a policy out. Nothing here is recorded."""
