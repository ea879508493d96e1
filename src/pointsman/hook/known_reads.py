"""The tools whose every call passes, remembered for as long as the configuration and the store are untouched.

An agent reads in bursts, and loading the engine for each read would take most of the hook's time.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from pointsman.keys.private_files import replace_private
from pointsman.rules.errors import BadInput

_CLOCK_STEP_NS = 2 * 10**9  # of the coarsest file systems, on which a second change can leave no trace


class KnownReads:
    def __init__(self, private: Path, config: Path, *caller: str | None) -> None:
        self._file, self._config, self._began = private / "reads.json", config, time.time_ns()
        self._caller = [str(config.absolute()), os.environ.get("POINTSMAN_TENANT"), *caller]

    def _stamps(self, store: str) -> list[list[int]]:
        """An empty log of writes is the same as none."""
        log = Path(f"{store}-wal")
        files = [self._config, Path(store), *([log] if log.exists() and log.stat().st_size else [])]
        return [[each.st_mtime_ns, each.st_size, each.st_ino] for each in map(Path.stat, files)]

    def has(self, tool: str) -> bool:
        with suppress(OSError, ValueError):
            caller, store, stamps, tools = json.loads(self._file.read_bytes())
            return tool in tools and caller == self._caller and stamps == self._stamps(store)
        return False

    def remember(self, store: Path, tools: list[str]) -> None:
        """Unless something changed while the policy was being read, or just before."""
        with suppress(OSError, BadInput):
            stamps = self._stamps(str(store))
            if all(changed < self._began - _CLOCK_STEP_NS for changed, *_ in stamps):
                replace_private(self._file, json.dumps([self._caller, str(store), stamps, tools]).encode())
