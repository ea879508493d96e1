"""All that an agent or a person can do, typed views of it, and one process's wiring."""
