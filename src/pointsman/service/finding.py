"""Finding the configuration that a person means, when the current folder has none."""

import os
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pointsman.keys.private_files import create_private, home_folder, private_folder
from pointsman.rules.errors import BadInput

_FILE_NAME = "pointsman.yaml"
_SIGNS_OF_A_PROJECT = (_FILE_NAME, "pointsman.yml", ".pointsman/store.db")


def _register() -> Path:
    """A folder with a small file for each configuration, so that processes need no lock."""
    return home_folder() / "configurations"


def remember(config: Path) -> None:
    """Note that this user works with it. A home that cannot be written blocks nothing."""
    with suppress(OSError, RuntimeError, BadInput):
        spelled = os.fsencode(config.absolute().parent.resolve() / config.name)
        if not (note := _register() / sha256(spelled).hexdigest()[:16]).exists():
            private_folder(home_folder())
            note.parent.mkdir(0o700, exist_ok=True)
            create_private(note, spelled)


def remembered() -> list[Path]:
    """Those that are still there."""
    try:
        paths = {Path(os.fsdecode(note.read_bytes())) for note in _register().glob("?" * 16)}
    except (OSError, RuntimeError):
        return []
    return sorted(filter(os.path.isfile, paths))


def find_elsewhere() -> Path | None:
    """The nearest above the current folder, or else this user's only one. None where the usual one applies.

    Raises BadInput where it would be a guess.
    """
    here = Path.cwd()
    if os.environ.get("POINTSMAN_CONFIG") or _is_project(here):
        return None
    known = remembered()
    if above := next(filter(_is_project, here.parents), None):
        path = above / _FILE_NAME
        # A configuration starts programs, and anyone can put one in a shared folder such as /tmp.
        if path not in known and _is_anothers(path):
            raise BadInput(f"{path} belongs to another user. If you mean it, name it with --config.")
        return path
    if len(known) > 1:
        listed = ", ".join(map(str, known[:10])) + ", …" * (len(known) > 10)
        raise BadInput(
            f"There is no {_FILE_NAME} here, and you have several: {listed}. "
            "Go to the folder of one, or name it with --config."
        )
    return known[0] if known else None


def _is_project(folder: Path) -> bool:
    """Also one whose file is missing or misnamed, so that another project's does not stand in."""
    return any(os.path.lexists(folder / name) for name in _SIGNS_OF_A_PROJECT)


def _is_anothers(path: Path) -> bool:
    return sys.platform != "win32" and path.exists() and path.lstat().st_uid != os.getuid()
