"""Standard input and output, for the SDK, whose own files cost three hops to a thread for each call."""

import asyncio
import os
import select
import sys
import threading
from contextlib import suppress

import anyio.to_thread


class Input:
    """It takes standard input for itself, so that no tool can read a message away."""

    def __init__(self) -> None:
        self._loop, self._wire = asyncio.get_running_loop(), os.dup(sys.stdin.fileno())
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), sys.stdin.fileno())
        self._reader, self._ended = asyncio.StreamReader(limit=sys.maxsize), False
        self.readline = self._reader.readline
        try:
            self._loop.add_reader(self._wire, lambda: self._take(self._read()))
        except (NotImplementedError, OSError):  # Windows, or a file: neither can be watched
            threading.Thread(target=self._read_all, daemon=True).start()  # a read cannot be cancelled

    def end(self) -> None:
        self._ended = True
        self._reader.feed_eof()
        with suppress(NotImplementedError):
            self._loop.remove_reader(self._wire)

    def _take(self, data: bytes) -> None:
        if not data:
            self.end()
        elif not self._ended:
            self._reader.feed_data(data)

    def _read(self) -> bytes:
        try:
            return os.read(self._wire, 1 << 16)
        except OSError:
            return b""

    def _read_all(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while data := self._read():
                self._loop.call_soon_threadsafe(self._take, data)
            self._loop.call_soon_threadsafe(self.end)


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
