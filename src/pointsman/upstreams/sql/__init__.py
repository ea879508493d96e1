"""A PostgreSQL or SQLite database as an upstream, with previews and undo."""
