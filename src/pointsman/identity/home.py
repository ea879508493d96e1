"""A user's own keys, in POINTSMAN_HOME.

A file is named by a digest of what it is about, so one home serves any number of stores. Its ending says
what it holds, and another format would take another ending.

    .key     about a public key: the private one, in OpenSSH's format
    .path    about a public key: where the private one is, if its owner brought it
    .name    about a public key: its owner's name, and the key on a second line
    .person  about a ledger's origin: who signs there by default
"""

import os
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

import platformdirs

from pointsman.identity.private_files import create_private, private_folder, replace_private


def home_folder() -> Path:
    return Path(os.environ.get("POINTSMAN_HOME") or platformdirs.user_config_dir("pointsman")).expanduser()


class Home:
    def __init__(self) -> None:
        self._keys = home_folder() / "keys"

    def _file(self, about: str, ending: str) -> Path:
        return self._keys / f"{sha256(about.encode()).hexdigest()[:16]}.{ending}"

    def _new_file(self, about: str, ending: str) -> Path:
        private_folder(self._keys)
        return self._file(about, ending)

    def _read(self, about: str, ending: str) -> str | None:
        path = self._file(about, ending)
        return path.read_text("utf-8") if path.exists() else None

    def place_for(self, public: str) -> Path:
        return self._new_file(public, "key")

    def remember(self, public: str, private: Path) -> None:
        replace_private(self._new_file(public, "path"), str(private.absolute()).encode())

    def private_key(self, publics: Iterable[str]) -> Path | None:
        paths = (Path(self._read(public, "path") or self._file(public, "key")) for public in publics)
        return next((path for path in paths if path.is_file()), None)

    def name_key(self, name: str, public: str) -> None:
        create_private(self._new_file(public, "name"), f"{name}\n{public}".encode())

    def keys_of(self, name: str | None) -> list[Path]:
        """This person's private keys, or else anyone's: the default people's first, then the newest."""
        defaults = {path.read_text("utf-8") for path in self._keys.glob("*.person")}
        newest_first = sorted(self._keys.glob("*.name"), key=os.path.getmtime, reverse=True)
        owned = [path.read_text("utf-8").split("\n") for path in newest_first]
        owned.sort(key=lambda owner_and_key: owner_and_key[0] not in defaults)
        paths = (self.private_key([public]) for owner, public in owned if name in (None, owner))
        return [path for path in paths if path]

    def default_person(self, origin: str) -> str | None:
        return self._read(origin, "person")

    def set_default_person(self, origin: str, name: str) -> None:
        create_private(self._new_file(origin, "person"), name.encode())
