"""Tasks: the stops that one must pass, and the case file that agents and people add to it."""
