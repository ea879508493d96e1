"""`guard`: a function stays where it is, and each call of it goes through the gateway."""
