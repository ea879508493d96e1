"""A task's case: evidence, hypotheses, registers, memory and bundles."""
