"""One command under bubblewrap, within limits. There is no other way to run one."""

# `Jail.open` refuses on the systems whose `os` lacks what is used here.
# mypy: disable-error-code="attr-defined"

import asyncio
import json
import math
import os
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pointsman.extensions.sandbox.settings import SandboxSpec
from pointsman.rules.errors import Refused
from pointsman.rules.text import shorten

_NOBODY = 65534
_WATCH_EVERY_S = 0.2
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"}
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session"),
    *("--uid", str(_NOBODY), "--gid", str(_NOBODY), "--cap-drop", "ALL", "--hostname", "sandbox"),
)


class Ending(NamedTuple):
    status: int
    limit: str  # the one that ended it, if one did
    seconds: float
    last_words: str

    @property
    def problem(self) -> str:
        if self.limit:
            return f"It went over its limit of {self.limit}."
        return f"It ended with status {self.status}. {self.last_words}".strip() if self.status else ""


def plain_files(folder: Path) -> Iterator[tuple[str, int, os.stat_result]]:
    """The path, open descriptor and status of each. A link that a command leaves is never followed."""
    for parent, _, names, parent_fd in os.fwalk(folder):
        for name in sorted(names):
            try:
                fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_fd)
            except OSError:
                continue
            try:
                if stat.S_ISREG((status := os.fstat(fd)).st_mode):
                    yield Path(parent, name).relative_to(folder).as_posix(), fd, status
            finally:
                os.close(fd)


def _size(folder: Path) -> float:
    """Each name counts as a block. A folder that was made unreadable could hold any amount."""
    total, errors = 0, list[OSError]()
    for _, folders, names, fd in os.fwalk(folder, onerror=errors.append):
        for name in (*folders, *names):
            with suppress(FileNotFoundError):
                total += max(os.stat(name, dir_fd=fd, follow_symlinks=False).st_size, 4096)
    return math.inf if any(isinstance(error, PermissionError) for error in errors) else total


class Jail:
    """A scratch folder that holds inputs/, work/ and out/, and then a command's stdout and stderr."""

    def __init__(self, spec: SandboxSpec, folder: Path) -> None:
        self._spec, self.folder = spec, folder
        # The kernel does not hold root to a limit on processes, even inside a user namespace.
        self._as: dict[str, Any] = (
            {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        )

    @classmethod
    @asynccontextmanager
    async def open(
        cls, spec: SandboxSpec, inputs: Path, change: dict[str, Any], out: Path | None = None
    ) -> AsyncIterator["Jail"]:
        """Raises Refused where it cannot isolate."""
        if not all(map(shutil.which, ("bwrap", "prlimit"))):
            raise Refused("Nothing was run: the sandbox needs Linux, with bubblewrap and prlimit installed.")
        with tempfile.TemporaryDirectory(prefix="pointsman-run-", ignore_cleanup_errors=True) as scratch:
            jail = cls(spec, Path(scratch))
            await asyncio.to_thread(jail._furnish, inputs, change, out)
            await jail._test_isolation()
            yield jail

    def _furnish(self, inputs: Path, change: dict[str, Any], out: Path | None) -> None:
        shutil.copytree(inputs, self.folder / "inputs")
        shutil.copytree(self.folder / "inputs", self.folder / "work")
        (self.folder / "out").mkdir()
        if out and out.is_dir():
            shutil.copytree(out, self.folder / "out", dirs_exist_ok=True)
        (self.folder / "change.json").write_text(json.dumps(change), "utf-8")
        for path in (self.folder, *self.folder.rglob("*")):
            path.chmod(path.stat().st_mode & 0o700 | 0o600)
            if self._as:
                os.chown(path, _NOBODY, _NOBODY)

    async def _test_isolation(self) -> None:
        ending = await self.run(["cat", "/proc/self/status"], 60)
        status = (self.folder / "stdout").read_text("utf-8", "replace")
        if ending.problem or f"Uid:\t{_NOBODY}\t" not in status or f"CapEff:\t{0:016}" not in status:
            cause = ending.last_words or "it would keep its privileges"
            raise Refused(f"Nothing was run: the sandbox cannot isolate a command here ({cause}).")

    def _command(self, command: Sequence[object]) -> list[str]:
        spec, output = self._spec, str(self._spec.output_mib << 20)
        words = ["bwrap", *_ISOLATION, "--clearenv"]
        for name, value in _ENVIRONMENT.items():
            words += ["--setenv", name, value]
        for path in _SYSTEM:
            words += ["--ro-bind-try", path, path]
        words += ["--proc", "/proc", "--dev", "/dev", "--size", output, "--tmpfs", "/tmp"]
        words += ["--size", output, "--tmpfs", "/dev/shm"]
        for path in spec.mounts:
            words += ["--ro-bind", path, path]
        for name in ("inputs", "change.json", "work", "out"):
            bind = "--bind" if name in ("work", "out") else "--ro-bind"
            words += [bind, str(self.folder / name), f"/{name}"]
        words += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/work", "--", "prlimit"]
        words += [f"--as={spec.memory_mib << 20}", f"--nproc={spec.processes + 1}", f"--fsize={output}"]
        return [*words, "--core=0", "--nofile=256", "--", *map(str, command)]

    async def run(self, command: Sequence[object], seconds: float) -> Ending:
        clock = asyncio.get_running_loop().time
        with (self.folder / "stdout").open("wb") as stdout, (self.folder / "stderr").open("wb") as stderr:
            room = await asyncio.to_thread(_size, self.folder) + (self._spec.output_mib << 20) - 8192
            began, limit = clock(), ""
            process = await asyncio.create_subprocess_exec(
                *self._command(command),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd="/",
                env={"PATH": os.environ.get("PATH", os.defpath)},  # its own is readable from inside
                **self._as,
            )
        try:
            ended = False
            while not ended and not limit:
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), _WATCH_EVERY_S)
                ended = process.returncode is not None
                if await asyncio.to_thread(_size, self.folder) >= room:
                    limit = f"{self._spec.output_mib} MiB of output"
                elif clock() - began >= seconds:
                    limit = f"{seconds:g}s"
        finally:
            with suppress(ProcessLookupError):
                process.kill()  # all that it started dies with it
            status = await process.wait()
        lines = (self.folder / "stderr").read_bytes()[-2000:].decode(errors="replace").strip().splitlines()
        return Ending(status, limit, round(clock() - began, 3), shorten(lines[-1], 300) if lines else "")
