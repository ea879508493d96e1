"""Experiments under bubblewrap."""
