"""The manual is true: its examples run, and its tables match the code."""
