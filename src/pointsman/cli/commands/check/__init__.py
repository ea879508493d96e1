"""The parts of `pointsman check`."""
