"""A terminal that a command takes over: single keys in, whole frames out, and all put back afterwards."""

import asyncio
import codecs
import os
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

# The second screen, and marks around what is pasted.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?2004h", "\x1b[?2004l\x1b[0m\x1b[?1049l"
_PASTE_BEGINS, _PASTE_ENDS = "\x1b[200~", "\x1b[201~"
_KEY = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|.", re.DOTALL)
_TOGETHER_S = 0.03  # no hand types two keys so quickly
_LONGEST_BURST_S = 0.5
ESCAPE, UP, DOWN, PAGE_UP, PAGE_DOWN = "\x1b", "\x1b[A", "\x1b[B", "\x1b[5~", "\x1b[6~"

if sys.platform == "win32":
    import ctypes
    import msvcrt

    _SPECIAL = {"H": UP, "P": DOWN, "I": PAGE_UP, "Q": PAGE_DOWN}

    @contextmanager
    def _single_keys() -> Iterator[None]:
        kernel, mode = ctypes.windll.kernel32, ctypes.c_ulong()
        output = ctypes.c_void_p(msvcrt.get_osfhandle(sys.stdout.fileno()))
        kernel.GetConsoleMode(output, ctypes.byref(mode))
        kernel.SetConsoleMode(output, mode.value | 4)  # take escape sequences
        try:
            yield
        finally:
            kernel.SetConsoleMode(output, mode.value)

    def _read(wait_s: float) -> bytes:
        until = time.monotonic() + wait_s
        while not msvcrt.kbhit():
            if time.monotonic() >= until:
                return b""
            time.sleep(0.01)
        key = msvcrt.getwch()
        is_special = key in "\0\xe0" and msvcrt.kbhit()
        return (_SPECIAL.get(msvcrt.getwch(), "\0") if is_special else key).encode(errors="replace")

else:
    import select
    import termios

    @contextmanager
    def _single_keys() -> Iterator[None]:
        before, mode = termios.tcgetattr(0), termios.tcgetattr(0)
        mode[3] &= ~(termios.ECHO | termios.ICANON)
        mode[6][termios.VMIN], mode[6][termios.VTIME] = 1, 0
        mode[6][termios.VSUSP] = os.fpathconf(0, "PC_VDISABLE")  # Ctrl-Z would leave the shell in this mode
        loop, task, stops = asyncio.get_running_loop(), asyncio.current_task(), list[int]()

        def stop(number: int) -> None:
            stops.append(number)
            if task:
                task.cancel()

        for number in (signals := (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)):
            loop.add_signal_handler(number, stop, number)
        try:
            termios.tcsetattr(0, termios.TCSAFLUSH, mode)
            yield
        except asyncio.CancelledError:
            if stops:
                raise KeyboardInterrupt from None
            raise
        finally:
            with suppress(termios.error):  # its window may be closed
                termios.tcsetattr(0, termios.TCSAFLUSH, before)
            for number in signals:
                loop.remove_signal_handler(number)

    def _read(wait_s: float) -> bytes:
        if not select.select([0], [], [], wait_s)[0]:
            return b""
        if not (data := os.read(0, 4096)):
            raise EOFError
        return data


class Typed(NamedTuple):
    """The keys that arrived together."""

    keys: list[str]
    pasted: bool  # as the terminal has marked it


class Screen:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pasting = False
        self._drawn: object = None

    def draw(self, rows: Sequence[str]) -> None:
        """The rows must be escaped already, and fit."""
        if (frame := (rows, os.get_terminal_size())) != self._drawn:
            self._drawn = frame
            _write("\x1b[H\x1b[J" + "\r\n".join(rows))

    async def read(self, wait_s: float) -> Typed:
        """Raises EOFError once the terminal is gone."""
        keys, pasted = [], self._pasting
        for key in _KEY.findall(self._decoder.decode(await asyncio.to_thread(_burst, wait_s))):
            if key in (_PASTE_BEGINS, _PASTE_ENDS):
                self._pasting, pasted = key == _PASTE_BEGINS, True
            else:
                keys.append(key.replace("\x1bO", "\x1b["))
        return Typed(keys, pasted)


def _burst(wait_s: float) -> bytes:
    data = more = _read(wait_s)
    until = time.monotonic() + _LONGEST_BURST_S
    while more and time.monotonic() < until:
        data += (more := _read(_TOGETHER_S))
    return data


def _write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


@contextmanager
def taken_over() -> Iterator[Screen]:
    """What was typed before it, or is unread after it, is thrown away."""
    with _single_keys():
        try:
            _write(_ENTER)
            yield Screen()
        finally:
            with suppress(OSError):
                _write(_LEAVE)
