"""The running clients that have had a proxy or a hook on a store, so that their agents cannot sign.

Each is an empty file, named by its host, process and ledger. It counts for as long as the process lives,
because a hook ends at once, and some clients start a proxy anew for each call.
"""

import os
import socket
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import platformdirs
import psutil

from pointsman.core.errors import BadInput
from pointsman.identity.private_files import private_folder
from pointsman.identity.processes import ancestors, find_client, identity

ANY_LEDGER = ""  # an agent is not told which ledger a server keeps


def _short(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]


class Clients:
    def __init__(self, origin: str = ANY_LEDGER, beside_store: Path | None = None) -> None:
        # A client may hide POINTSMAN_HOME from its proxy, and two configurations may name one store.
        home = os.environ.get("POINTSMAN_HOME") or platformdirs.user_config_dir("pointsman")
        self._folders = [each / "clients" for each in (Path(home).expanduser(), beside_store) if each]
        self._host, self._origin = _short(socket.gethostname()), origin

    def _name(self, process: psutil.Process, origin: str) -> str:
        return f"{self._host}.{identity(process)}.{_short(origin)}"

    def register(self) -> None:
        """Record the client that started this process. A folder that cannot be written is passed over."""
        if os.isatty(0) or (client := find_client()) is None:
            return
        for folder in self._folders:
            with suppress(OSError, BadInput, psutil.Error):
                if not (record := folder / self._name(client, self._origin)).exists():
                    private_folder(folder)
                    record.touch(0o600)
                    self._forget_ended(folder)

    def _forget_ended(self, folder: Path) -> None:
        for record in folder.glob(f"{self._host}.*"):
            pid = record.name.split(".")[1].partition("-")[0]
            if pid.isdecimal() and not psutil.pid_exists(int(pid)):
                record.unlink(missing_ok=True)

    def enclosing(self) -> str | None:
        """Describes the client in whose process tree this process runs, if there is one."""
        for process in (psutil.Process(), *ancestors()):
            with suppress(psutil.Error):
                names = [self._name(process, origin) for origin in (self._origin, ANY_LEDGER)]
                if any(os.path.exists(folder / name) for folder in self._folders for name in names):
                    return f"{process.name()} (process {process.pid})"
        return None
