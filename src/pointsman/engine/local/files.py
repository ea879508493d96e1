"""Keep the state of local files around a write, and put back what the write changed.

A state has `paths` (what the write names), `entries` (each of those, and what lies in them), `parents`
(folders that are looked at but not walked: those missing above a path, or only "created" again) and `limit`.
Each path is judged alone, and may be as it was before the write or after it. So a restore can be run again.

Every access starts at an allowed folder and follows no link. A file is only ever replaced, never written
to, so neither its contents nor its mode can travel through a hard link.
"""

import difflib
import errno
import hashlib
import os
import re
import stat
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

from pointsman.rules.errors import Changed, PointsmanError, Refused
from pointsman.rules.text import shorten, visible

State = dict[str, Any]
Entry = dict[str, Any]
Blob = Callable[[str], bytes]

MOST_ENTRIES = 10_000  # a folder that holds more counts as past the size limit
MOST_LINES = 200
MOST_COLUMNS = 400
_MOST_DIFFED_LINES = 4000  # difflib's time grows with the square of this
_SAMPLE_BYTES = 65_536
_UNFINISHED_MODE = 0o700  # of a folder that is still being filled
ABSENT: Entry = {"kind": "absent"}
_READ = os.O_RDONLY | sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_UNKEPT = {
    "special": "is a device, a pipe or a socket",
    "unreadable": "cannot be read",
    "outside": "is outside the allowed folders",
}


class Capture(NamedTuple):
    state: State
    blobs: dict[str, bytes]  # by SHA-256
    unkept: str  # why this state could not be restored, or ""


class Obstacle(NamedTuple):
    reason: str
    forceable: bool = True


# Finding a path


def resolve(path: str, folders: Sequence[str], base: str) -> str | None:
    """The real path that the reference filesystem server would use, or None if it would refuse.

    A relative path starts at an allowed folder. Relative folders start at `base`, where the server runs.
    """
    allowed = [
        form
        for folder in (_absolute(_expanded(folder), base) for folder in folders)
        for form in (folder, os.path.realpath(folder))
        if os.path.isdir(form)
    ]
    path = _expanded(re.sub("[\ud800-\udfff]", "\ufffd", path))  # as Node encodes a lone surrogate
    if "\0" in path or (os.name != "nt" and re.match(r"[A-Za-z]:([\\/]|\Z)", path)):
        return None
    for start in allowed:
        absolute = _absolute(path, start)
        if root := _root(absolute, allowed):
            try:
                real = _existing(absolute) or _equivalent(absolute, root, allowed)
            except OSError:
                return None
            return real if real and _root(real, allowed) else None
    return None


def _expanded(path: str) -> str:
    return os.path.expanduser("~") + path[1:] if path == "~" or path.startswith("~/") else path


def _absolute(path: str, start: str) -> str:
    path = os.path.abspath(os.path.join(start, path))
    return path[1:] if path.startswith("//") else path


def _existing(path: str) -> str | None:
    with suppress(FileNotFoundError):
        return os.path.realpath(path, strict=True)
    return None


def _equivalent(path: str, root: str, allowed: Sequence[str]) -> str | None:
    """Follow the names that exist in some Unicode form, and append the rest."""
    current, parts = os.path.realpath(root), _parts(path, root)
    for position, part in enumerate(parts):
        names, wanted = os.listdir(current), unicodedata.normalize("NFC", part)
        found = [part] if part in names else [n for n in names if unicodedata.normalize("NFC", n) == wanted]
        if not found:
            return os.path.join(current, *parts[position:])
        current = os.path.realpath(os.path.join(current, found[0]), strict=True)
        if len(found) > 1 or not _root(current, allowed):
            return None
    return current


def within(path: str, folder: str) -> bool:
    path, folder = os.path.normcase(path), os.path.normcase(folder)
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _root(path: str, roots: Iterable[str]) -> str:
    return max((root for root in roots if within(path, root)), key=len, default="")


def _parts(path: str, root: str) -> list[str]:
    return [part for part in path[len(root) :].split(os.sep) if part]


def above(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


class NameInFolder(NamedTuple):
    """A name in an open folder. Windows cannot open folders, so there the name is the whole path."""

    folder: int | None
    name: str

    def status(self) -> os.stat_result:
        return os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)

    def sync(self) -> None:
        if self.folder is not None:
            os.fsync(self.folder)


def _is_link(status: os.stat_result) -> bool:
    is_junction = getattr(status, "st_reparse_tag", 0) == 0xA0000003
    return stat.S_ISLNK(status.st_mode) or is_junction


class Disk:
    """The allowed folders, and the only way into them."""

    def __init__(self, folders: Iterable[str]) -> None:
        self.roots = [os.path.realpath(folder) for folder in folders]

    @contextmanager
    def opened(self, path: str) -> Iterator[int | None]:
        # From the outermost folder, since an inner one could itself be swapped for a link.
        root = min((root for root in self.roots if within(path, root)), key=len, default="")
        parts = _parts(path, root)
        if not root or os.pardir in parts:
            raise PermissionError(errno.EACCES, "it is outside the allowed folders", path)
        if sys.platform == "win32":
            for part in parts:
                root = os.path.join(root, part)
                if _is_link(os.lstat(root)):
                    raise NotADirectoryError(errno.ENOTDIR, "it is a link", root)
            yield None
        else:
            folder = os.open(root, _READ | os.O_DIRECTORY)
            try:
                for part in parts:
                    outer, folder = folder, os.open(part, _READ | os.O_DIRECTORY, dir_fd=folder)
                    os.close(outer)
                yield folder
            finally:
                os.close(folder)

    @contextmanager
    def at(self, path: str) -> Iterator[NameInFolder]:
        parent, name = (path, os.curdir) if path in self.roots else os.path.split(path)
        with self.opened(parent) as folder:
            yield NameInFolder(folder, path if folder is None else name)

    def status(self, path: str) -> os.stat_result | None:
        """None if nothing is there, or if it could only be reached through a link."""
        try:
            with self.at(path) as place:
                return place.status()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def listing(self, path: str) -> list[tuple[str, os.stat_result]]:
        with self.opened(path) as folder, os.scandir(path if folder is None else folder) as items:
            return sorted((item.name, item.stat(follow_symlinks=False)) for item in items)

    def make_folder(self, path: str) -> None:
        """With those above it, unless something is there."""
        if self.status(path) is None:
            self.make_folder(os.path.dirname(path))
            with self.at(path) as place:
                os.mkdir(place.name, dir_fd=place.folder)
                place.sync()

    def remove(self, path: str) -> bool:
        """False for a folder that is not empty, which stays."""
        if status := self.status(path):
            with self.at(path) as place:
                try:
                    (os.rmdir if _kind(status) == "folder" else os.unlink)(place.name, dir_fd=place.folder)
                except OSError as error:
                    if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                        return False
                    raise
                place.sync()
        return True

    def set_mode(self, path: str, mode: int) -> None:
        """Of a plain file that has no other name."""
        if (status := self.status(path)) and _kind(status) == "file" and status.st_nlink == 1:
            with self.at(path) as place, open(os.open(place.name, _READ, dir_fd=place.folder), "rb") as file:
                os.chmod(path if place.folder is None else file.fileno(), mode)

    def foreseen(self, path: str) -> Entry | None:
        """What a rehearsal has put there."""
        return None

    def walk(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        waiting = [top]
        while waiting:
            path = waiting.pop()
            for name, status in self.listing(path):
                yield os.path.join(path, name), status
                if _kind(status) == "folder":
                    waiting.append(os.path.join(path, name))


def _kind(status: os.stat_result | None) -> str:
    if status is None:
        return "absent"
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}
    return "link" if _is_link(status) else kinds.get(stat.S_IFMT(status.st_mode), "special")


# Capturing


def capture(
    paths: Sequence[str],
    folders: Sequence[str],
    limit_bytes: int,
    earlier: State | None = None,
    *,
    walk: bool = True,
    moving: bool = False,
    disk: Disk | None = None,
) -> Capture:
    """The present state of `paths`, which are absolute. A link that a path ends in is kept as a link.

    With `earlier`, cover what that state covers, under its limit, whatever `paths` and `limit_bytes` say.
    Without `walk`, leave out what an existing folder holds. `moving` says that the write only renames the
    first path to the second, which can be reversed at any size.
    """
    disk = disk or Disk(folders)
    if earlier is None:
        named = [_anchored(path) for path in paths]
        known: State = {"paths": sorted(set(named)), "parents": {}, "entries": {}, "limit": limit_bytes}
    else:
        named, known = [], native(earlier)
    reader = Reader(disk, known["limit"])
    watched = {path: reader.kind(path) for path in known["parents"]}
    entries: dict[str, Entry] = {}
    walked = []
    for path in known["paths"]:
        if not walk and earlier is None and reader.kind(path) == "folder":
            watched[path] = "folder"
            continue
        walked.append(path)
        entries |= reader.tree(path, listed=_is_listed(known["entries"].get(path, ABSENT)))
        for parent in above(path):
            if not _root(parent, disk.roots) or (kind := reader.kind(parent)) == "folder":
                break
            watched[parent] = kind
    unkept = next(filter(None, (_why_unkept(*item) for item in entries.items())), "")
    if reader.room < 0 or any("stamp" in entry for entry in entries.values()):
        limit = f"{MOST_ENTRIES:,} files" if reader.crowded else _size(known["limit"])
        unkept = f"What is there is past the limit of {limit} that can be kept for an undo."
    if moving and len(named) == 2 and entries.get(named[1]) == ABSENT:
        unkept = unkept if entries.get(named[0], ABSENT)["kind"] in ("outside", "unreadable") else ""
    state = {
        "paths": walked,
        "entries": dict(sorted(entries.items())),
        "parents": dict(sorted(watched.items())),
        "limit": known["limit"],
    }
    return Capture(portable(state), reader.blobs if reader.room >= 0 else {}, unkept)


def _anchored(path: str) -> str:
    parent, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(parent), name)


def _is_listed(entry: Entry) -> bool:
    return entry["kind"] == "folder" and "stamp" not in entry


def _why_unkept(path: str, entry: Entry) -> str:
    if "stamp" in entry:
        return f"{visible(path)} is past the size limit for undo."
    return f"{visible(path)} {_UNKEPT[entry['kind']]}." if entry["kind"] in _UNKEPT else ""


class Reader:
    def __init__(self, disk: Disk, limit: int) -> None:
        self.disk, self.limit, self.room, self.crowded = disk, limit, limit, False
        self.blobs: dict[str, bytes] = {}

    def kind(self, path: str) -> str:
        if not _root(path, self.disk.roots):
            return "outside"
        try:
            return _kind(self.disk.status(path))
        except OSError:
            return "unreadable"

    def tree(self, top: str, listed: bool) -> dict[str, Entry]:
        """A folder past the limit gets a single entry, unless it is to be compared with a listed one."""
        if not _root(top, self.disk.roots):
            return {top: {"kind": "outside"}}
        try:
            entry = self.entry(top, self.disk.status(top))
            inside = list(self.disk.walk(top)) if entry["kind"] == "folder" else []
        except OSError:
            return {top: {"kind": "unreadable"}}
        files = [status for _, status in inside if _kind(status) == "file"]
        size = sum(status.st_size for status in files)
        if listed or (size <= self.limit and len(inside) <= MOST_ENTRIES):
            return {top: entry} | {path: self.entry(path, status) for path, status in inside}
        self.crowded |= len(inside) > MOST_ENTRIES
        shape = [(p[len(top) :], s.st_mode, _kind(s) != "folder" and s.st_size) for p, s in inside]
        times = [status.st_mtime_ns for status in files]
        return {top: entry | {"size": size, "shape": _stamp(shape), "stamp": _stamp(times)}}

    def entry(self, path: str, status: os.stat_result | None) -> Entry:
        if foreseen := self.disk.foreseen(path):
            return foreseen
        kind = _kind(status)
        if status is None or kind == "special":
            return {"kind": kind}
        if kind == "folder":
            return {"kind": kind, "mode": stat.S_IMODE(status.st_mode)}
        try:
            with self.disk.at(path) as place:
                if kind == "link":
                    return {"kind": kind, "target": os.readlink(place.name, dir_fd=place.folder)}
                return self.file(place)
        except OSError:
            return {"kind": "unreadable"}

    def file(self, place: NameInFolder) -> Entry:
        with open(os.open(place.name, _READ, dir_fd=place.folder), "rb") as file:
            status = os.fstat(file.fileno())
            if _kind(status) != "file":
                return {"kind": "special"}
            entry: Entry = {"kind": "file", "mode": stat.S_IMODE(status.st_mode), "size": status.st_size}
            if status.st_size > self.limit:
                start = file.read(_SAMPLE_BYTES)
                file.seek(max(status.st_size - _SAMPLE_BYTES, 0))
                return entry | {"stamp": _stamp([status.st_mtime_ns, start, file.read(_SAMPLE_BYTES)])}
            content = file.read(status.st_size)
        name = digest(content)
        if name not in self.blobs:
            self.room -= len(content)
            if self.room >= 0:
                self.blobs[name] = content
        return entry | {"sha256": name}


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _stamp(facts: object) -> str:
    return digest(ascii(facts).encode())


def portable(value: Any) -> Any:
    """Spell names that are not UTF-8 in hexadecimal, so that any JSON encoder takes them."""
    return _each_string(
        value, lambda s: "\ufffd" + os.fsencode(s).hex() if re.search("^\ufffd|[\ud800-\udfff]", s) else s
    )


def native(value: Any) -> Any:
    """The reverse of `portable`."""
    return _each_string(value, lambda s: os.fsdecode(bytes.fromhex(s[1:])) if s[:1] == "\ufffd" else s)


def _each_string(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _each_string(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


# Comparing


class _View:
    def __init__(self, state: State) -> None:
        state = native(state)
        self.paths: list[str] = state["paths"]
        self.entries: dict[str, Entry] = state["entries"]
        self.parents: dict[str, str] = state["parents"]

    def __getitem__(self, path: str) -> Entry:
        return self.entries.get(path, ABSENT)

    def kind(self, path: str) -> str:
        if path in self.entries or any(within(path, top) for top in self.paths):
            return str(self[path]["kind"])
        return self.parents.get(path, "folder")

    def tree(self, top: str) -> dict[str, Entry]:
        return {path[len(top) :]: entry for path, entry in self.entries.items() if within(path, top)}


class _StateChange:
    def __init__(self, before: State, after: State) -> None:
        self.before, self.after = old, new = _View(before), _View(after)
        self.paths = {path for path in {*old.entries, *new.entries} if old[path] != new[path]}
        self.made = [p for p, kind in old.parents.items() if kind == "absent" and new.kind(p) == "folder"]
        self.moves: dict[str, str] = {}
        arrived = [path for path in old.paths if old[path] == ABSENT != new[path]]
        for source in (path for path in old.paths if new[path] == ABSENT != old[path]):
            if destination := next((path for path in arrived if new.tree(path) == old.tree(source)), ""):
                self.moves[source] = destination
                arrived.remove(destination)

    def unmoved(self) -> list[str]:
        ends = [*self.moves, *self.moves.values()]
        return sorted(path for path in self.paths if not any(within(path, end) for end in ends))

    def irreversible(self) -> str:
        for path in self.unmoved():
            old, new = self.before[path], self.after[path]
            unknown = "shape" in new or new["kind"] in ("outside", "unreadable")
            if reason := _why_unkept(path, old) or (unknown and _why_unkept(path, new)):
                return reason
        return ""


def irreversible(before: State, after: State) -> str:
    """Why a write that has happened cannot be undone, or ""."""
    return _StateChange(before, after).irreversible()


def conflicts(before: State, after: State, now: State) -> list[str]:
    """What an undo would destroy or break. Capture `now` with `after` as the earlier state."""
    return reasons(_obstacles(_StateChange(before, after), _View(now)))


def already_back(before: State, after: State, now: State) -> list[str]:
    """The paths that the write changed, and that are as they were before it."""
    change, present = _StateChange(before, after), _View(now)
    return [path for path in change.unmoved() if present[path] == change.before[path]]


def reasons(obstacles: Iterable[Obstacle]) -> list[str]:
    return bounded(dict.fromkeys(obstacle.reason for obstacle in obstacles), 20)


def refuse(obstacles: Collection[Obstacle], force: bool) -> None:
    if firm := [obstacle for obstacle in obstacles if not obstacle.forceable]:
        raise Changed("This cannot be undone as things stand, even by force.", reasons(firm))
    if obstacles and not force:
        raise Changed("What the action left has changed, so nothing was undone.", reasons(obstacles))


def _same(one: Entry, other: Entry) -> bool:
    # A large folder is only ever moved back, which loses nothing, and undoing a write in it alters its times.
    return one == other or ("shape" in one and {**one, "stamp": ""} == {**other, "stamp": ""})


def _obstacles(change: _StateChange, now: _View) -> list[Obstacle]:
    found: list[Obstacle] = []
    for path in sorted(change.paths):
        old, new, present = change.before[path], change.after[path], now[path]
        found += _in_the_way(path, change, now)
        swapped = ABSENT not in (old, new) and (old["kind"] == "folder") != (new["kind"] == "folder")
        unfinished = _is_listed(old) and new["kind"] != "folder" and {**old, "mode": _UNFINISHED_MODE}
        if present["kind"] in ("outside", "unreadable"):
            found.append(Obstacle(f"{path} {_UNKEPT[present['kind']]}", forceable=False))
        elif not (_same(present, old) or _same(present, new) or present in (unfinished, swapped and ABSENT)):
            crushed = "shape" in present and old["kind"] in ("file", "link")
            found.append(Obstacle(f"{path} {_since(new, present)}", forceable=not crushed))
    scratch = {_scratch(path) for path in change.paths}
    for path in now.entries.keys() - change.paths - scratch:
        parent = os.path.dirname(path)
        if now[path] != ABSENT and parent in change.paths and change.before.kind(parent) != "folder":
            found.append(Obstacle(f"{path} has been added since", change.before[parent] == ABSENT))
    # What is at neither end of a move was taken by someone: a restore puts back before it removes.
    for source, destination in change.moves.items():
        for tail in change.before.tree(source):
            if now[source + tail] == now[destination + tail] == ABSENT:
                found.append(Obstacle(f"{destination + tail} has been deleted or moved since"))
    return sorted(found)


def _in_the_way(path: str, change: _StateChange, now: _View) -> Iterator[Obstacle]:
    for parent in above(path):
        if parent in change.paths or (kind := now.kind(parent)) == "folder":
            return
        if kind != "absent":
            yield Obstacle(f"{parent} is no longer a folder that may be written to", forceable=False)
        elif change.before[path] != ABSENT:
            yield Obstacle(f"the folder {parent} has been deleted or moved since")


def _since(left: Entry, present: Entry) -> str:
    if present == ABSENT:
        return "has been deleted or moved since"
    if left == ABSENT:
        return "has been created since"
    if left["kind"] != present["kind"]:
        return f"has been replaced by a {_noun(present)} since"
    if {**left, "mode": 0} == {**present, "mode": 0}:
        return f"has been given the mode {present['mode']:o} since"
    return "has been changed since"


# Restoring


def restore(
    before: State, after: State, blob: Blob, folders: Sequence[str], *, force: bool = False
) -> list[str]:
    """Reverse what changed from `before` to `after`, and say what had to be left.

    `force` overwrites later changes to those paths, but never removes what the action did not make.
    Raises Changed or Refused with nothing touched, or PointsmanError if the disk fails midway.
    """
    disk, now = Disk(folders), capture((), folders, 0, after).state
    if not irreversible(before, after):
        refuse(_obstacles(_StateChange(before, after), _View(now)), force)
    try:
        try:
            return _reverse(reversal(before, after, now, blob), disk)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            now = capture((), folders, 0, after).state
            return _reverse(reversal(before, after, now, blob, renaming=False), disk)
    except OSError as error:
        problem = visible(f"{error.filename or 'a file'}: {error.strerror}")
        raise PointsmanError(
            f"The undo stopped at {problem}. Mend that and undo again.", "unfinished"
        ) from error


def verified(name: str, blob: Blob) -> bytes:
    """The kept contents with this SHA-256. Raises Refused if they are gone or damaged."""
    with suppress(LookupError, FileNotFoundError):
        if digest(content := blob(name)) == name:
            return content
    raise Refused("The kept copy is missing or damaged, so nothing was undone.", "not_kept")


class Reversal(NamedTuple):
    change: _StateChange
    moves: dict[str, str]  # each source, to which its destination is renamed back
    due: list[str]  # the paths that must then be put back, or removed
    contents: dict[str, bytes]  # by path


def reversal(before: State, after: State, state: State, blob: Blob, *, renaming: bool = True) -> Reversal:
    """What a restore has to do from this state. Raises Refused if what it needs was not kept."""
    change, now = _StateChange(before, after), _View(state)
    if reason := change.irreversible():
        raise Refused(f"This cannot be undone. {reason}", "not_kept")
    moves = {
        source: destination
        for source, destination in change.moves.items()
        if renaming and now[source] == ABSENT and now.kind(destination) == change.after.kind(destination)
    }
    old, present = change.before, dict(now.entries)
    for source, destination in moves.items():
        for tail in now.tree(destination):
            present[source + tail] = present.pop(destination + tail)
    due = sorted(path for path in change.paths if not _same(present.get(path, ABSENT), old[path]))
    # A large folder that is forced back keeps what has changed in it.
    due = [p for p in due if not (p in moves and ("stamp" in old[p] or "shape" in present[p]))]
    due = [p for p in due if not any("shape" in present.get(top, ABSENT) for top in moves.keys() & above(p))]
    if reason := next(filter(None, (_why_unkept(path, old[path]) for path in due)), ""):
        raise Refused(f"This can no longer be undone. {reason}", "not_kept")
    contents = {path: verified(old[path]["sha256"], blob) for path in due if old[path]["kind"] == "file"}
    return Reversal(change, moves, due, contents)


def _reverse(work: Reversal, disk: Disk) -> list[str]:
    (change, moves, due, contents), old = work, work.change.before
    for path in change.paths:
        if path not in disk.roots and disk.status(_scratch(path)):
            disk.remove(_scratch(path))
    for source, destination in moves.items():
        disk.make_folder(os.path.dirname(source))
        with disk.at(destination) as here, disk.at(source) as there:
            os.rename(here.name, there.name, src_dir_fd=here.folder, dst_dir_fd=there.folder)
            there.sync()
            here.sync()
    created = [path for path in reversed(due) if old[path] == ABSENT]
    for path in created:
        if any(old[parent]["kind"] in ("file", "link") for parent in above(path)):
            disk.remove(path)
    for path in due:
        if old[path] != ABSENT:
            disk.make_folder(os.path.dirname(path))
            _put(disk, path, old[path], contents.get(path, b""))
    left = [path for path in created if not disk.remove(path)]
    for path in reversed(due):
        if old[path]["kind"] == "folder":
            with disk.opened(path) as folder:
                os.chmod(path if folder is None else folder, old[path]["mode"])
                NameInFolder(folder, path).sync()
    for path in sorted(change.made, reverse=True):
        if _kind(disk.status(path)) == "folder":
            disk.remove(path)
    return bounded(f"The folder {path} stays, because it holds other files." for path in left)


def _scratch(path: str) -> str:
    """Always the same name, so that the next run finds what a kill left."""
    parent, name = os.path.split(path)
    return os.path.join(parent, f".pointsman-{digest(os.fsencode(name))[:16]}.tmp")


def _put(disk: Disk, path: str, entry: Entry, content: bytes) -> None:
    status = disk.status(path)
    if (entry["kind"] == "folder") != (_kind(status) == "folder"):
        disk.remove(path)
    with disk.at(path) as place:
        folder, scratch = place.folder, _scratch(place.name)
        if entry["kind"] == "link":
            os.symlink(entry["target"], scratch, dir_fd=folder)
        elif entry["kind"] == "file":
            with open(os.open(scratch, _CREATE, 0o600, dir_fd=folder), "wb") as file:
                file.write(content)
                file.flush()
                _give_owner(NameInFolder(folder, scratch), status)
                os.chmod(scratch if folder is None else file.fileno(), entry["mode"])
                os.fsync(file.fileno())
        elif _kind(status) != "folder":
            os.mkdir(place.name, _UNFINISHED_MODE, dir_fd=folder)
            _give_owner(place, None)
        if entry["kind"] != "folder":
            os.replace(scratch, place.name, src_dir_fd=folder, dst_dir_fd=folder)
        place.sync()


def _give_owner(place: NameInFolder, replaced: os.stat_result | None) -> None:
    """A gateway that runs as root must not take people's files from them."""
    if sys.platform != "win32" and place.folder is not None and (replaced or os.geteuid() == 0):
        owner = replaced or os.fstat(place.folder)
        with suppress(OSError):
            os.chown(place.name, owner.st_uid, owner.st_gid, dir_fd=place.folder, follow_symlinks=False)


# Describing


def describe(before: State, after: State, blob: Blob, most_lines: int = MOST_LINES) -> list[str]:
    """What changed, in lines that are safe to print. `blob` serves the contents of both states."""
    return bounded(_description(_StateChange(before, after), blob), most_lines)


def bounded(lines: Iterable[str], most_lines: int = MOST_LINES) -> list[str]:
    taken = [visible(line.expandtabs(4)) for line in islice(lines, most_lines + 1)]
    shown = [shorten(line, MOST_COLUMNS) for line in taken[:most_lines]]
    return shown if shown == taken else [*shown, "(Cut short: there is more than is shown here.)"]


def _description(change: _StateChange, blob: Blob) -> Iterator[str]:
    yield from (f"Creates the folder {path}." for path in change.made)
    for source, destination in change.moves.items():
        yield f"Moves the {_noun(change.before[source])} {source} to {destination}."
    for path in change.unmoved():
        old, new = change.before[path], change.after[path]
        if old == ABSENT:
            yield f"Creates the {_noun(new)} {path}{_detail(new)}."
        elif new == ABSENT:
            yield f"Deletes the {_noun(old)} {path}{_detail(old)}."
        elif old["kind"] != new["kind"]:
            yield f"Replaces the {_noun(old)} {path} with a {_noun(new)}{_detail(new)}."
        else:
            if old.get("mode") != new.get("mode"):
                yield f"Changes the mode of {path} from {old['mode']:o} to {new['mode']:o}."
            if {**old, "mode": 0} == {**new, "mode": 0}:
                continue
            yield f"Changes the {_noun(old)} {path} ({_measure(old)} before, {_measure(new)} after)."
        if "file" in (old["kind"], new["kind"]):
            try:
                sides = [
                    verified(e.get("sha256", ""), blob) if e["kind"] == "file" else b"" for e in (old, new)
                ]
            except Refused:
                yield "Its contents were not kept, so they are not shown."
            else:
                yield from diff(path, *sides)


def _noun(entry: Entry) -> str:
    return f"{entry['kind']} file" if entry["kind"] in _UNKEPT else str(entry["kind"])


def _detail(entry: Entry) -> str:
    return f" ({_measure(entry)})" if entry.keys() & {"size", "target"} else ""


def _measure(entry: Entry) -> str:
    if "target" in entry:
        return f"to {entry['target']}"
    return _size(entry["size"]) if "size" in entry else "within the size limit"


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count:,} byte{'s' * (count != 1)}"


def diff(name: str, old: bytes, new: bytes) -> Iterator[str]:
    """A unified diff, or a sentence if either side is not text. Pass it through `bounded` to print it."""
    try:
        one, other = (re.findall(r"[^\n]*\n|[^\n]+", side.decode()) for side in (old, new))
    except UnicodeDecodeError:
        one = other = []
    if b"\0" in old or b"\0" in new or one == other:
        yield from ["It is not UTF-8 text, so its contents are not shown."] * (old != new)
        return
    # Only the part between the first and the last difference is compared.
    start = max(_alike(one, other) - 3, 0)
    end = max(_alike(one[start:][::-1], other[start:][::-1]) - 6, 0)
    one, other = one[start : len(one) - end], other[start : len(other) - end]
    lines = difflib.unified_diff(one[:_MOST_DIFFED_LINES], other[:_MOST_DIFFED_LINES], name, name)
    crlf = all(side.count(b"\n") == side.count(b"\r\n") for side in (old, new))
    for line in lines:
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        yield line.removesuffix("\r\n" if crlf else "").removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"
    if max(len(one), len(other)) > _MOST_DIFFED_LINES:
        yield f"(Cut short: nothing was compared after line {start + _MOST_DIFFED_LINES:,}.)"


def _alike(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((position for position, (a, b) in pairs if a != b), min(len(one), len(other)))
