"""What `pointsman init` does. `project` has the steps; the others each read or write one kind of thing."""
