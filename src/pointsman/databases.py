"""The database that `store:` names."""

from pathlib import Path

from pointsman.config.load import Config
from pointsman.core.errors import BadInput, missing_extra
from pointsman.identity.private_files import create_private, private_folder
from pointsman.store.database import Database
from pointsman.store.sqlite import Sqlite


def store_file(config: Config) -> Path | None:
    """None for PostgreSQL."""
    location: str = config.expanded("store")
    if location.startswith(("postgresql://", "postgres://")):
        return None
    if "://" in location:
        raise BadInput("`store:` is a file's path, or a URL that begins with postgresql://.")
    return config.path("store")


def open_database(config: Config) -> Database:
    if path := store_file(config):
        if not path.parent.exists():
            private_folder(path.parent)
        elif not path.exists() and path.parent != config.private_folder:
            create_private(path.parent / ".gitignore", f"/{path.name}*\n".encode())
        return Sqlite(path)
    return open_postgres(config.expanded("store"))


def open_postgres(url: str) -> Database:
    try:
        from pointsman.store.postgres import Postgres
    except ImportError:
        raise missing_extra("A PostgreSQL store", "postgres") from None
    return Postgres(url)
