"""Standard input and output, for the SDK, whose own files cost three hops to a thread for each call."""

import asyncio
import os
import select
import sys
import threading
from contextlib import suppress

import anyio.to_thread


def read_lines(lines: asyncio.Queue[bytes]) -> None:
    """Into the queue, and then an empty one. A daemon thread does it, because a read cannot be cancelled."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError), open(sys.stdin.fileno(), "rb", closefd=False) as stdin:
                for line in stdin:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()


class Output:
    """It takes standard output for itself, so that what a tool prints goes to standard error."""

    def __init__(self) -> None:
        self._wire = os.dup(sys.stdout.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    async def write(self, text: str) -> None:
        """A client that is slow to read must not stop the loop, on which leases are renewed."""
        data = text.encode()
        if self._takes_at_once(len(data)):
            self._write_all(data)
        else:
            await anyio.to_thread.run_sync(self._write_all, data)

    async def flush(self) -> None:
        pass

    def _takes_at_once(self, size: int) -> bool:
        if sys.platform == "win32":
            return False
        return size <= select.PIPE_BUF and bool(select.select([], [self._wire], [], 0)[1])

    def _write_all(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._wire, data) :]
