"""Finding the program that a `command:` names."""

import os
import sys
import sysconfig
from pathlib import Path


def search_path() -> str:
    """A program installed beside Pointsman is found even when the client's PATH lacks that folder."""
    folders = (os.environ.get("PATH"), os.path.dirname(sys.executable), sysconfig.get_path("scripts"))
    return os.pathsep.join(dict.fromkeys(filter(None, folders)))


def find_program(name: str, folder: Path, path: str) -> str:
    """Windows starts one from this process's folder and PATH, and knows no `npx` for `npx.cmd`."""
    if sys.platform != "win32":
        return name
    places = [folder] if os.path.dirname(name) else [folder / each for each in path.split(";") if each]
    endings = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
    names = [name] if Path(name).suffix.lower() in endings else [name + ending for ending in endings]
    return next((str(place / each) for place in places for each in names if (place / each).is_file()), name)
