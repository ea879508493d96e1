"""Finding the client that started this process, behind any wrappers such as `sh -c`, uvx or npx."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

import psutil

_SHELLS = re.compile(r"(a|ba|c|da|fi|k|mk|tc|z)?sh|busybox|cmd|elvish|nu|powershell|pwsh|xonsh")
_LAUNCHERS = re.compile(
    r"bunx|conda|direnv|doas|env|hatch|mise|nix|npm|npx|op|pdm|pipenv|pipx|pixi|pnpm|poetry|pointsman"
    r"|runuser|su|sudo|time|timeout|uv|uvx|yarn"
)
# A person's terminals descend from these too.
_SESSIONS = re.compile(r"cron|explorer|init|launchd|login|screen|sshd(-session)?|systemd|tini|tmux")
_STAYS_OPEN = {"-i", "--interactive", "--init-file", "--rcfile", "-noexit", "/k"}


def identity(process: psutil.Process) -> str:
    """A name that a later process with the same ID does not have."""
    # Linux counts from the boot, whose time moves whenever the clock is set.
    started = process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)
    return f"{process.pid}-{round(started * 100)}"


def ancestors() -> Iterator[psutil.Process]:
    """From this process's parent upwards, as far as this user may see."""
    process = psutil.Process()
    with suppress(psutil.Error):
        while (parent := process.parent()) is not None:
            yield (process := parent)


def find_client() -> psutil.Process | None:
    """None if a person started this by hand, or if the client is out of sight, as it is across ssh."""
    found, child = None, psutil.Process()
    with suppress(psutil.Error, OSError):
        for parent in ancestors():
            if parent.pid == 1 or _is_named(parent, _SESSIONS) or _is_persons_shell(parent, child):
                break
            found = parent
            if not _is_wrapper(parent, child):
                break
            child = parent
    return found


def _is_named(process: psutil.Process, names: re.Pattern[str]) -> bool:
    """By its title, or by the program or script that it runs."""
    words = [process.name()]
    with suppress(psutil.AccessDenied):
        line = process.cmdline()
        words += line[:2] if re.match(r"(?i)python|node", process.name()) else line[:1]
    programs = (re.split(r"[ :]", os.path.basename(word))[0].lower().lstrip("-") for word in words)
    return any(names.fullmatch(re.sub(r"(-cli)?\.(exe|js)$", "", each)) for each in programs)


def _is_persons_shell(process: psutil.Process, child: psutil.Process) -> bool:
    """One that takes typed commands, as opposed to one that runs a given command or script."""
    if not _is_named(process, _SHELLS):
        return False
    words = [word.lower() for word in process.cmdline()[1:]]
    if sys.platform != "win32" and process.terminal() and os.getpgid(child.pid) != os.getpgid(process.pid):
        return True  # it has job control
    given_a_command = any(re.fullmatch(r"-[a-z]*c|/c", word) for word in words)
    return all(w.startswith("-") for w in words) or (
        not given_a_command and not _STAYS_OPEN.isdisjoint(words)
    )


def _is_wrapper(process: psutil.Process, child: psutil.Process) -> bool:
    """A wrapper hands on the pipe that its own parent gave it. Only Linux shows another process's pipes."""
    known = _is_named(process, _SHELLS) or _is_named(process, _LAUNCHERS)
    try:
        its, childs = (os.stat(f"/proc/{each.pid}/fd/0") for each in (process, child))
    except OSError:
        return known or process.cmdline()[1:] == child.cmdline()[1:]  # as Windows starts a venv's Python
    is_piped = stat.S_ISFIFO(its.st_mode) or stat.S_ISSOCK(its.st_mode)
    return is_piped and (known or os.path.samestat(its, childs))
