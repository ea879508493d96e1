"""Features that only some teams need. Each is one folder, which the core does not import."""
