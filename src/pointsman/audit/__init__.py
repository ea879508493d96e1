"""Checkpoints, proofs and erasure, and what is kept out of the database administrator's reach."""
