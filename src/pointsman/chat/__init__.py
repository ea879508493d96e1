"""A Matrix room in which work is announced, and enrolled people vote, halt and take over."""
