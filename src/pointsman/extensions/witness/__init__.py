"""Witnesses, which cosign checkpoints."""
