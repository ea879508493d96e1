"""The parts of `pointsman init`."""
