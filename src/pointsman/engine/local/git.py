"""Keep the state of a git repository around a write, and reverse a commit, staging, a branch or a checkout.

A state holds HEAD, the branches, and how the index differs from HEAD. It leaves out the working tree, which
only the undo of a checkout touches, and then only files that nobody has edited. Each part of an undo is
skipped if it is already done, so a restore can be run again.
"""

import json
import os
import stat
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pointsman.engine.local.files import (
    MOST_LINES,
    Blob,
    Capture,
    Disk,
    Obstacle,
    State,
    bounded,
    digest,
    native,
    portable,
    reasons,
    refuse,
    verified,
)
from pointsman.rules.errors import PointsmanError, Refused
from pointsman.rules.text import shorten, visible

# A path's entry is "MODE OBJECT STAGE", several with commas if it is unmerged, or "" if there is none.
Entries = dict[str, str]
Differences = dict[str, list[str]]  # each path's old and new entry

MOST_LISTED = 200  # more staged paths than this are listed in a blob, and not in the state
INTENT = "intent"  # the entry that `git add --intent-to-add` makes
SUBMODULE = "160000"
HEADS = "refs/heads/"
_REASON = "pointsman: undo"
_TIMEOUT_SECONDS = 120
_LOCK_SECONDS = 2
_MERGE_FILES = ("MERGE_MSG", "MERGE_MODE", "MERGE_HEAD")
_UNDER_WAY = ("rebase-merge", "rebase-apply", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_INHERITED = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would fetch what it lacks
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "core.quotePath": "false",
    "core.fsync": "objects,reference,index",
    "submodule.recurse": "false",
}


class GitFailed(PointsmanError):
    code = "git_failed"


class Git:
    """Runs git in one repository. Arguments are fixed words, object IDs and full refs; paths go by stdin."""

    def __init__(self, repo: str, disk: Disk | None = None) -> None:
        self.repo, self.disk = repo, disk or Disk([repo])

    @contextmanager
    def started(
        self, *words: str, stdin: bytes = b"", index: str = "", settings: Iterable[tuple[str, str]] = ()
    ) -> Iterator["subprocess.Popen[bytes]"]:
        env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k in _INHERITED}
        env |= _ENVIRONMENT | {"GIT_CEILING_DIRECTORIES": os.path.dirname(self.repo)}
        env |= {"GIT_INDEX_FILE": index} if index else {}
        # A filter's name may hold "=", which -c could not express.
        for number, (key, value) in enumerate(settings):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            env["GIT_CONFIG_COUNT"] = str(number + 1)
        fixed = [word for key, value in _SETTINGS.items() for word in ("-c", f"{key}={value}")]
        # With its input in a file and a session of its own, git finishes its step even if we are killed.
        with tempfile.TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            try:
                process = subprocess.Popen(
                    ["git", "--no-pager", "-C", self.repo, *fixed, *words],
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=env,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise GitFailed(f"git could not be started: {error}.") from error
        with process:
            yield process

    def raw(self, *words: str, stdin: bytes = b"", index: str = "", may_fail: bool = False) -> bytes:
        # Whatever writes the index or looks at the working tree may run a filter.
        filtering = words[0] in ("add", "read-tree", "status", "update-index", "write-tree")
        filtering |= "--filters" in words
        off = (("clean", ""), ("smudge", ""), ("process", ""), ("required", "false"))
        settings = [(f"filter.{n}.{k}", v) for n in (self.filters if filtering else ()) for k, v in off]
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            with self.started(*words, stdin=stdin, index=index, settings=settings) as process:
                try:
                    output, errors = process.communicate(timeout=_TIMEOUT_SECONDS)
                except subprocess.TimeoutExpired:
                    process.terminate()
                    raise GitFailed(f"git {words[0]} did not finish in {_TIMEOUT_SECONDS} seconds.") from None
            if process.returncode == 0 or (may_fail and process.returncode == 1):
                return output
            if b".lock': File exists" not in errors or time.monotonic() > deadline:
                said = shorten(visible(" ".join(errors.decode(errors="replace").split())), 600)
                raise GitFailed(f"git {words[0]} failed: {said}")
            time.sleep(0.05)

    def __call__(self, *words: str, stdin: bytes = b"", index: str = "", may_fail: bool = False) -> str:
        return os.fsdecode(self.raw(*words, stdin=stdin, index=index, may_fail=may_fail)).removesuffix("\n")

    @cached_property
    def filters(self) -> set[str]:
        keys = self("config", "-z", "--name-only", "--get-regexp", r"^filter\.", may_fail=True)
        return {key.removeprefix("filter.").rpartition(".")[0] for key in keys.split("\0") if key}

    @cached_property
    def folder(self) -> Path:
        """The repository's .git folder."""
        inside, _, folder = self("rev-parse", "--is-inside-work-tree", "--absolute-git-dir").partition("\n")
        if inside != "true":
            raise GitFailed("It has no working tree.")
        return Path(folder)

    def tree(self, commit: str) -> str:
        return commit or self("hash-object", "-t", "tree", "--stdin")

    def differences(self, command: str, *words: str) -> Differences:
        fields = self(command, "-z", "--raw", "--no-renames", "--ignore-submodules=none", *words, "--").split(
            "\0"
        )
        found = {}
        for facts, path in zip(fields[::2], fields[1::2], strict=False):
            old_mode, new_mode, old, new, status = facts[1:].split()
            found[path] = [_entry(old_mode, old), "unmerged" if status == "U" else _entry(new_mode, new)]
        return found

    def between(self, one: str, other: str) -> Differences:
        return {} if one == other else self.differences("diff-tree", "-r", self.tree(one), self.tree(other))

    def staged(self, commit: str) -> Differences:
        base = self.tree(commit)
        found = self.differences("diff-index", "--cached", base)
        # An intention to add looks like an empty file, whose ID starts so with SHA-1 and with SHA-256.
        if any(new[7:15] in ("e69de29b", "473a0f4c") for _, new in found.values()):
            real = self.differences("diff-index", "--cached", "--ita-invisible-in-index", base)
            found = {p: e if real.get(p) == e else [e[0], INTENT] for p, e in found.items()}
        if any(new == "unmerged" for _, new in found.values()):
            stages: dict[str, list[str]] = {}
            for line in self("ls-files", "-z", "--unmerged").split("\0")[:-1]:
                entry, _, path = line.partition("\t")
                stages.setdefault(path, []).append(entry)
            found |= {path: [found.get(path, [""])[0], ",".join(each)] for path, each in stages.items()}
        return found

    def containing(self, commit: str) -> list[str]:
        places = (HEADS, "refs/tags/", "refs/remotes/")
        listing = self("for-each-ref", "--format=%(refname)", f"--contains={commit}", *places)
        return [ref for ref in listing.split("\n") if ref]

    def open_elsewhere(self, ref: str) -> bool:
        folder = self("for-each-ref", "--format=%(worktreepath)", ref)
        return bool(folder) and os.path.realpath(folder) != self.repo

    def place(self, path: str) -> str:
        return os.path.join(self.repo, *path.split("/"))

    def remove(self, path: str) -> None:
        """With the folders that this empties, as git does."""
        for name in (path, *_folders(path)):
            if not self.disk.remove(self.place(name)):
                return

    def edited(self, paths: Collection[str]) -> set[str]:
        """Those that are not in the working tree as they are in the index."""
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=all")
        lines = self("status", *options).split("\0")
        return {line[3:] for line in lines if line and line[1] != " " and line[3:] in paths}

    def set_entries(self, entries: Entries, index: str = "") -> None:
        width = len(self.tree(""))
        lines = [f"0 {'0' * width} 0\t{path}" for path in entries]  # removes every stage
        lines += [f"{stage}\t{path}" for path, entry in entries.items() for stage in _stages(entry)]
        self("update-index", "-z", "--index-info", stdin=nul_ended(lines), index=index)


def _entry(mode: str, name: str) -> str:
    return f"{mode} {name} 0" if int(mode) else ""


def _stages(entry: str) -> list[str]:
    return [] if entry in ("", INTENT) else entry.split(",")


def _objects(entries: Iterable[str]) -> list[str]:
    stages = (stage.split() for entry in entries for stage in _stages(entry))
    return sorted({name for mode, name, _ in stages if mode != SUBMODULE})


def nul_ended(lines: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(line) + b"\0" for line in lines)


def _opened(repo: str) -> Git:
    parent, name = os.path.split(os.path.abspath(repo))
    return Git(os.path.realpath(parent if name == ".git" else repo) if "\0" not in repo else repo)


# Capturing


def capture(repo: str, limit_bytes: int, *, contents: bool = True, checkout: bool = False) -> Capture:
    """The present state of the repository whose top folder is `repo`.

    What is staged is copied, since git prunes it some time after it is unstaged. A commit, a new branch and a
    checkout unstage nothing, so for those pass `contents=False`, which is quicker and needs no room.
    With `checkout`, also keep what git would forget about the working tree.
    """
    git = _opened(repo)
    try:
        state, staged, blobs = _read(git)
        room = limit_bytes - sum(map(len, blobs.values()))
        names = _objects(new for _, new in staged.values()) if contents else []
        asked = "".join(f"{name}\n" for name in names).encode()
        if names:
            sizes = git("cat-file", "--batch-check=%(objectsize)", stdin=asked).split("\n")
            room -= sum(int(size) for size in sizes if size.isdigit())
        if room < 0:
            unkept = (
                f"What is staged is past the limit of {limit_bytes:,} bytes that can be kept for an undo."
            )
            return Capture(portable(state), {}, unkept)
        if names:
            copies = dict(batch(git.raw("cat-file", "--batch", stdin=asked)))
            kept = {name: _keep(content, blobs) for name, content in copies.items()}
            state["contents"] = _keep(_encoded(kept), blobs)
        if checkout and any(traits := _traits(git)):
            state["traits"] = _keep(_encoded(traits), blobs)
    except (GitFailed, OSError) as error:
        unkept = f"{visible(git.repo)} cannot be read as a git repository. {error}"
        return Capture(portable({"repo": git.repo, "unreadable": True}), {}, unkept)
    return Capture(portable(state), blobs, "")


class Traits(NamedTuple):
    """What a checkout there and back would not give back."""

    modes: dict[str, int]  # of tracked files, where git would give them another
    missing: list[str]  # tracked files that were deleted or moved
    folders: list[str]  # that hold no file


def _traits(git: Git) -> Traits:
    usual, found = {bits & ~umask() for bits in (0o666, 0o777)}, Traits({}, [], [])
    for path in git("ls-files", "-z").split("\0")[:-1]:
        try:
            mode = os.lstat(git.place(path)).st_mode
        except OSError:
            found.missing.append(path)
        else:
            if stat.S_ISREG(mode) and stat.S_IMODE(mode) not in usual:
                found.modes[path] = stat.S_IMODE(mode)
    others = git("ls-files", "-z", "--others", "--directory", "--exclude-standard").split("\0")
    tops = {path.rstrip("/") for path in others if path.endswith("/")}
    for top in sorted(tops | {folder for path in found.missing for folder in _folders(path)}):
        for folder, inner, names in os.walk(git.place(top)):
            if names:
                inner.clear()
            elif (name := Path(folder).relative_to(git.repo).as_posix()) not in found.folders:
                found.folders.append(name)
    found.folders.sort()
    return found


def umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _read(git: Git) -> tuple[State, Differences, dict[str, bytes]]:
    blobs: dict[str, bytes] = {}
    merge = {
        n: _keep((git.folder / n).read_bytes(), blobs) for n in _MERGE_FILES if (git.folder / n).is_file()
    }
    form = "--format=%(HEAD)%00%(refname)%00%(objectname)%00%(if)%(HEAD)%(then)%(parent)%(end)"
    refs = [
        line.split("\0") for line in git("for-each-ref", form, HEADS, "refs/remotes/").split("\n") if line
    ]
    branches = {ref: commit for _, ref, commit, _ in refs if ref.startswith(HEADS)}
    remote = {HEADS + ref.split("/", 3)[-1] for _, ref, _, _ in refs if ref not in branches}
    if current := next((fields for fields in refs if fields[0] == "*"), None):
        head, line = current[1], [current[2], *current[3].split()]
    else:
        head = git("symbolic-ref", "-q", "HEAD", may_fail=True)
        line = [""] if head else git("rev-list", "--parents", "-1", "HEAD", "--").split()
    staged = git.staged(line[0])
    listing = _encoded(staged)
    state = {
        "repo": git.repo,
        "head": head,
        "commit": line[0],
        "parent": "".join(line[1:2]),
        "branches": branches,
        "pushed": sorted(remote & branches.keys()),
        "staged": staged if len(staged) <= MOST_LISTED else None,
        "listing": digest(listing) if len(staged) <= MOST_LISTED else _keep(listing, blobs),
        "contents": "",
        "merge": merge,
        "busy": any((git.folder / name).exists() for name in _UNDER_WAY),
    }
    return state, staged, blobs


def _encoded(value: object) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def _keep(content: bytes, blobs: dict[str, bytes]) -> str:
    blobs[name := digest(content)] = content
    return name


def batch(output: bytes) -> Iterator[tuple[str, bytes]]:
    position = 0
    while position < len(output):
        start = output.index(b"\n", position) + 1
        name, *facts = output[position:start].decode().split()
        position = start
        if facts != ["missing"]:
            position += int(facts[1]) + 1
            yield name, output[start : position - 1]


def happened(before: State, now: State) -> bool:
    """Whether HEAD or the index differs, or a branch is new. Another branch that moved does not count."""
    differs = any(before.get(key) != now.get(key) for key in ("head", "commit", "listing"))
    return differs or bool(now.get("branches", {}).keys() - before.get("branches", {}).keys())


def message(repo: str) -> str:
    """Of the commit at HEAD, or "" if there is none."""
    with suppress(GitFailed):
        return _opened(repo)("cat-file", "commit", "HEAD").partition("\n\n")[2].strip()
    return ""


def has_commit_hooks(repo: str) -> bool:
    """Whether a commit may wait for a program before it is made. True if that cannot be told."""
    with suppress(GitFailed):
        git = _opened(repo)
        # The last of these is the one that `_Git` sets, to switch hooks off.
        chosen = git("config", "--type=path", "--get-all", "core.hooksPath").split("\n")[:-1]
        folder = Path(git.repo, chosen[-1] if chosen else f"{git('rev-parse', '--git-common-dir')}/hooks")
        return any((folder / name).exists() for name in ("pre-commit", "prepare-commit-msg", "commit-msg"))
    return True


class FileVersion(NamedTuple):
    mode: str  # empty where there is no such file
    content: bytes | None  # None for a submodule, a conflict, or what is past the limit


def staged_files(state: State, blob: Blob, limit_bytes: int) -> dict[str, tuple[FileVersion, FileVersion]]:
    """Each path that was staged in that state, as HEAD had it and as the index did.

    Objects are read by their IDs, so this holds whatever has happened since. Raises GitFailed or Refused.
    """
    state = native(state)
    staged = state["staged"] if state["staged"] is not None else json.loads(verified(state["listing"], blob))
    staged = {path: entries for path, entries in staged.items() if entries[1] != INTENT}
    git, names, wanted = _opened(state["repo"]), _objects(e for pair in staged.values() for e in pair), ""
    sizes = git("cat-file", "--batch-check=%(objectsize)", stdin="".join(f"{n}\n" for n in names).encode())
    for name, size in zip(names, sizes.split("\n"), strict=False):
        if size.isdigit() and int(size) <= limit_bytes:
            limit_bytes -= int(size)
            wanted += f"{name}\n"
    contents = dict(batch(git.raw("cat-file", "--batch", stdin=wanted.encode())))

    def version(entry: str) -> FileVersion:
        if not entry:
            return FileVersion("", b"")
        mode, name, stage = entry.split(" ", 2)
        return FileVersion(mode, contents.get(name) if stage == "0" else None)

    return {path: (version(old), version(new)) for path, (old, new) in staged.items()}


# Comparing


class Change:
    """What an action did."""

    def __init__(self, before: State, after: State, blob: Blob | None) -> None:
        self.before, self.after = old, new = native(before), native(after)
        self.blob = blob
        if "unreadable" in old or "unreadable" in new:
            raise Refused(
                "The repository could not be read when this was done, so it has no undo.", "not_kept"
            )
        moved = old["head"] == new["head"] and old["commit"] != new["commit"]
        took_index = old["merge"] or (old["staged"] != {} and new["listing"] != old["listing"])
        self.commit = bool(moved and new["parent"] == old["commit"] and (new["head"] or took_index))
        self.rewrite = bool(moved and new["head"] and not self.commit)
        self.checkout = old["head"] != new["head"] or (moved and not new["head"] and not self.commit)
        self.staging = not moved and not self.checkout and old["listing"] != new["listing"]
        self.branches = sorted(new["branches"].keys() - old["branches"].keys() - {old["head"]})
        self.merge = {n: old["merge"][n] for n in _MERGE_FILES if n in old["merge"] and n not in new["merge"]}

    def staged(self, state: State) -> Differences:
        if state["staged"] is not None:
            return dict(state["staged"])
        if self.blob is None:
            raise Refused(
                f"More than {MOST_LISTED} paths were staged, and their list was not given.", "not_kept"
            )
        return dict(json.loads(verified(state["listing"], self.blob)))

    @cached_property
    def entries(self) -> dict[str, tuple[str, str, str]]:
        """The entry in HEAD, in the index before and in the index after, of what was staged or unstaged."""
        old, new = (self.staged(self.before), self.staged(self.after)) if self.staging else ({}, {})
        return {
            path: (head, old.get(path, [head])[-1], new.get(path, [head])[-1])
            for path, (head, _) in sorted((old | new).items())
            if old.get(path) != new.get(path)
        }


def _short(ref: str) -> str:
    return ref.split("/", 2)[-1]


def _position(state: State) -> str:
    return f"the branch {_short(state['head'])}" if state["head"] else f"the commit {state['commit'][:10]}"


class GitUndo:
    """What is left to do for one change, and what stands in its way."""

    def __init__(self, change: Change, git: Git, now: State, staged: Differences) -> None:
        self.change, self.git, self.now, self.staged = change, git, now, staged
        self.before, self.after = old, new = change.before, change.after
        self.tip = now["branches"].get(new["head"], "") if new["head"] else now["commit"]
        self.uncommit = change.commit and self.tip != old["commit"]
        back = now["head"] == old["head"] and (old["head"] or now["commit"] == old["commit"])
        self.switch = change.checkout and not back
        self.branches = [ref for ref in change.branches if ref in now["branches"]]

    def obstacles(self) -> list[Obstacle]:
        found = [*self._of_staging(), *(each for ref in self.branches for each in self._of_branch(ref))]
        if self.change.rewrite:
            found.append(Obstacle(f"{_position(self.after)} moved by more than one new commit", False))
        if self.uncommit or self.switch:
            merging = self.now["merge"].get("MERGE_HEAD") not in (
                None,
                self.before["merge"].get("MERGE_HEAD"),
            )
            if merging or self.now["busy"] > self.before["busy"]:
                found.append(Obstacle("a merge, rebase or cherry-pick is under way; finish it first", False))
            found += self._of_commit() if self.uncommit else self._of_checkout()
        return found

    def _of_commit(self) -> Iterator[Obstacle]:
        commit, head = self.after["commit"], self.after["head"]
        name, holders = f"the commit {commit[:10]}", self.git.containing(commit)
        for ref in holders:
            if ref.startswith("refs/remotes/"):
                yield Obstacle(f"{name} has been pushed to {_short(ref)}; use git revert", False)
            elif ref != head:
                yield Obstacle(
                    f"the {'branch' if ref.startswith(HEADS) else 'tag'} {_short(ref)} holds {name}"
                )
        if not head and (self.now["head"] or self.tip != commit):
            yield Obstacle(f"HEAD has left {name}", False)
        elif head and head not in holders:
            yield Obstacle(f"{name} is no longer on {_position(self.after)}", False)
        elif self.tip != commit:
            yield Obstacle(f"later commits are built on {name}")
        if head and self.now["head"] != head:
            reason = f"{_position(self.after)} is not checked out here, so what {name} holds would be lost"
            yield Obstacle(reason, not self.git.open_elsewhere(head))

    def _of_branch(self, ref: str) -> Iterator[Obstacle]:
        name, tip = f"the branch {_short(ref)}", self.now["branches"][ref]
        if ref in self.now["pushed"] and ref not in self.after["pushed"]:
            yield Obstacle(f"{name} has been pushed", False)
        if (self.now["head"] == ref and not self.switch) or self.git.open_elsewhere(ref):
            yield Obstacle(f"{name} is checked out; switch to another first", False)
        if tip != self.after["branches"][ref]:
            yield Obstacle(f"{name} has been built on")
        elif list(self.now["branches"].values()).count(tip) == 1 and self.git.containing(tip) == [ref]:
            yield Obstacle(f"{name} is now all that holds the commit {tip[:10]}")

    @cached_property
    def committed(self) -> Differences:
        return self.git.between(self.after["commit"], self.now["commit"]) if self.change.entries else {}

    def _in_index(self, path: str) -> str:
        """A path that is not staged is as HEAD has it."""
        return (self.staged.get(path) or self.committed.get(path) or self.change.entries[path][:1])[-1]

    @cached_property
    def entries(self) -> Entries:
        return {path: old for path, (_, old, _) in self.change.entries.items() if self._in_index(path) != old}

    def _of_staging(self) -> Iterator[Obstacle]:
        for path, old in self.entries.items():
            if path in self.committed:
                yield Obstacle(f"{path} has been committed or checked out since")
            elif self._in_index(path) not in (self.change.entries[path][2], "" if old == INTENT else old):
                yield Obstacle(f"{path} has been staged or unstaged since")
        others = [
            p for p, (_, new) in (self.committed | self.staged).items() if new and p not in self.entries
        ]
        for path in _nested(others, [path for path, old in self.entries.items() if old]):
            yield Obstacle(f"{path} has been staged since")

    @cached_property
    def target(self) -> str:
        """The commit to go back to."""
        return str(self.now["branches"].get(self.before["head"], self.before["commit"]))

    @cached_property
    def absorbed(self) -> Entries:
        """What was staged and then ceased to be, because the other branch has the very same."""
        still = self.change.staged(self.after)
        return {path: new for path, (_, new) in self.change.staged(self.before).items() if path not in still}

    def _of_checkout(self) -> Iterator[Obstacle]:
        old, new, now = self.before, self.after, self.now
        if now["head"] != new["head"]:
            yield Obstacle(f"{_position(now)} has been checked out since")
        elif now["commit"] != new["commit"]:
            yield Obstacle(f"{_position(new)} has been built on since it was checked out")
        if old["head"] and old["commit"] and old["head"] not in now["branches"]:
            yield Obstacle(f"{_position(old)} has been deleted or renamed", False)
        elif old["head"] and self.git.open_elsewhere(old["head"]):
            yield Obstacle(f"{_position(old)} is checked out in another working tree", False)
        else:
            yield from self._of_working_tree()

    @cached_property
    def wanted(self) -> dict[str, tuple[str, str]]:
        """The present and the wanted entry of each path in which the two sides of a checkout differ."""
        return {
            path: (present, self.absorbed.get(path, target))
            for path, (present, target) in self.git.between(self.now["commit"], self.target).items()
        }

    @cached_property
    def due(self) -> dict[str, tuple[str, str]]:
        """Those that the checkout has to write or remove."""
        return {p: e for p, e in self.wanted.items() if e[1] not in (e[0], self.staged.get(p, e[:1])[-1])}

    @cached_property
    def traits(self) -> Traits:
        """Those from before the checkout that its undo disturbs."""
        if not (self.switch and self.change.blob and self.before.get("traits")):
            return Traits({}, [], [])
        modes, missing, folders = json.loads(verified(self.before["traits"], self.change.blob))
        written = {path for path, (_, entry) in self.wanted.items() if entry[:3] in ("100", "120")}
        touched = {folder for path in self.wanted for folder in _folders(path)}
        return Traits(
            {path: mode for path, mode in modes.items() if path in written},
            [path for path in missing if path in written],
            [folder for folder in folders if folder in touched],
        )

    def _of_working_tree(self) -> Iterator[Obstacle]:
        if not (due := self.due):
            return
        edited = self.git.edited(due) | self.staged.keys()
        added = [
            p for p, (present, target) in due.items() if not present and not target.startswith(SUBMODULE)
        ]
        leaving = {path for path, (_, target) in due.items() if not target}
        blocking = edited & due.keys() | set(_nested(self.staged.keys() - self.wanted.keys(), added))
        blocking |= {found for path in added for found in _untracked(self.git, path, leaving)}
        for path in sorted(blocking):
            yield Obstacle(f"{path} has uncommitted changes; commit or stash them first", False)
        if self.git.filters:
            fields = self.git("check-attr", "-z", "--stdin", "filter", stdin=nul_ended(due)).split("\0")
            for path, name in zip(fields[::3], fields[2::3], strict=False):
                if name in self.git.filters:
                    reason = f"{path} needs the filter {name}, so check out {_position(self.before)} yourself"
                    yield Obstacle(reason, False)

    def run(self, blob: Blob) -> list[str]:
        git, old, notes = self.git, self.before, []
        merge = {name: verified(kept, blob) for name, kept in self.change.merge.items()}
        for content in self._pruned(blob):
            git("hash-object", "-w", "--no-filters", "--stdin", stdin=content)
        if self.uncommit or self.switch:  # first, since a finished undo must not start the merge again
            for name, content in merge.items():
                _write(git.folder / name, content)
        if self.entries:
            git.set_entries(self.entries)
            intended = [
                p for p, e in self.entries.items() if e == INTENT and os.path.lexists(f"{git.repo}/{p}")
            ]
            if intended:
                options = ("--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
                git("add", *options, stdin=nul_ended(intended))
        if self.uncommit:
            ref = self.after["head"] or "HEAD"
            words = (ref, old["commit"]) if old["commit"] else ("-d", ref)
            git("update-ref", "-m", _REASON, "--no-deref", *words, self.tip)
            if self.tip != self.after["commit"]:
                notes.append(f"The later commits were taken off too. The last was {self.tip}.")
        if self.switch:
            self._switch()
        for ref in self.branches:
            git("update-ref", "--no-deref", "-d", ref, tip := self.now["branches"][ref])
            if tip != self.after["branches"][ref]:
                notes.append(f"The branch {_short(ref)} was at {tip}.")
        return bounded(notes)

    def _pruned(self, blob: Blob) -> list[bytes]:
        """The kept contents of objects that the index needs again and git no longer has."""
        heads = _objects(head for head, _, _ in self.change.entries.values())
        if not (names := sorted(set(_objects(self.entries.values())) - set(heads))):
            return []
        found = self.git("cat-file", "--batch-check", stdin="\n".join([*names, ""]).encode()).split("\n")
        missing = [line.split()[0] for line in found if line.endswith(" missing")]
        kept = json.loads(verified(self.before["contents"], blob)) if missing else {}
        return [verified(kept.get(name, ""), blob) for name in missing]

    def _switch(self) -> None:
        git, tree, traits = self.git, self.git.tree(self.target), self.traits
        if self.absorbed:
            with tempfile.TemporaryDirectory() as folder:
                git("read-tree", tree, index=(index := os.path.join(folder, "index")))
                git.set_entries(self.absorbed, index)
                tree = git("write-tree", index=index)
        if tree != self.now["commit"]:
            git("update-index", "--ignore-submodules", "--refresh", may_fail=True)
            git("read-tree", "-m", "-u", git.tree(self.now["commit"]), tree)
        edited = git.edited(traits.missing) if traits.missing else ()
        put_back(git, traits._replace(missing=[path for path in traits.missing if path not in edited]))
        if self.before["head"]:
            git("symbolic-ref", "-m", _REASON, "HEAD", self.before["head"])
        else:
            git("update-ref", "-m", _REASON, "--no-deref", "HEAD", self.target)


def put_back(git: Git, traits: Traits) -> None:
    for path, mode in traits.modes.items():
        git.disk.set_mode(git.place(path), mode)
    for path in traits.missing:
        git.remove(path)
    for path in traits.folders:
        git.disk.make_folder(git.place(path))


def _folders(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents][:-1]


def _nested(paths: Iterable[str], others: Iterable[str]) -> list[str]:
    """Those of `paths` that lie under one of `others`, or have one under them."""
    files = set(others)
    folders = {folder for path in files for folder in _folders(path)}
    return [path for path in paths if files and (path in folders or files.intersection(_folders(path)))]


def _untracked(git: Git, path: str, leaving: set[str]) -> list[str]:
    """What a checkout would have to remove to make `path`. Git would do that to ignored files unasked."""
    for name in [*reversed(_folders(path)), path]:
        place = Path(git.repo, name)
        if (status := git.disk.status(str(place))) is None:
            return []
        if not stat.S_ISDIR(status.st_mode):
            # Where letter case is ignored, a file that was renamed is found under both names.
            is_listed = place.name in dict(git.disk.listing(str(place.parent)))
            return [name] if is_listed and name not in leaving else []
    inside = (Path(item) for item, status in git.disk.walk(str(place)) if not stat.S_ISDIR(status.st_mode))
    return [name for item in inside if (name := item.relative_to(git.repo).as_posix()) not in leaving]


def _write(path: Path, content: bytes) -> None:
    scratch = path.with_name(f"{path.name}.pointsman")
    scratch.unlink(missing_ok=True)
    with scratch.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(path)


def passed_over(before: State, after: State) -> list[str]:
    """The absolute paths in which the two sides of a commit or a checkout differ."""
    with suppress(PointsmanError, KeyError):
        git = Git(native(after["repo"]))
        return list(map(git.place, git.between(before["commit"], after["commit"])))
    return []


def already_back(before: State, after: State, now: State, blob: Blob, git: Git | None = None) -> list[str]:
    """The absolute paths that were staged or unstaged, and whose entries are as they were before that."""
    change, now = Change(before, after, blob), native(now)
    if not change.entries or "unreadable" in now:
        return []
    git = git or Git(now["repo"])
    due = GitUndo(
        change, git, now, git.staged(now["commit"]) if now["staged"] is None else now["staged"]
    ).entries
    return [git.place(path) for path in change.entries if path not in due]


def conflicts(
    before: State, after: State, now: State, blob: Blob | None = None, git: Git | None = None
) -> list[str]:
    """What stops an undo. This runs git, to learn what is pushed, built on or edited.

    `blob` is needed if more than MOST_LISTED paths were staged. Raises Refused if that list is gone.
    """
    change, now = Change(before, after, blob), native(now)
    if "unreadable" in now:
        return bounded([f"{now['repo']} can no longer be read as a git repository"])
    git = git or Git(now["repo"])
    staged = git.staged(now["commit"]) if now["staged"] is None else now["staged"]
    return reasons(GitUndo(change, git, now, staged).obstacles())


def restore(before: State, after: State, blob: Blob, *, force: bool = False) -> list[str]:
    """Reverse what changed from `before` to `after`, and say where any commits that were forced off now are.

    `force` never overrides pushed work or edits in the working tree. Raises Changed or Refused with nothing
    touched, or GitFailed, after which it can be run again.
    """
    change = Change(before, after, blob)
    git = Git(change.after["repo"])
    if os.path.realpath(git.repo) != git.repo:
        refuse([Obstacle(f"{git.repo} has been replaced by a link", False)], force)
    try:
        now, staged, _ = _read(git)
        undo = GitUndo(change, git, now, staged)
        refuse(undo.obstacles(), force)
        return undo.run(blob)
    except OSError as error:
        raise GitFailed(f"The undo stopped: {visible(str(error))}. Mend that and undo again.") from error


def describe(before: State, after: State, blob: Blob, most_lines: int = MOST_LINES) -> list[str]:
    """What changed, in lines that are safe to print. It runs no git."""
    return bounded(_description(before, after, blob), most_lines)


def _description(before: State, after: State, blob: Blob) -> Iterator[str]:
    try:
        change = Change(before, after, blob)
        old, new = change.before, change.after
        for ref in change.branches:
            yield f"Creates the branch {_short(ref)} at {new['branches'][ref][:10]}."
        if change.checkout:
            yield f"Switches from {_position(old)} to {_position(new)}."
        if change.rewrite:
            yield f"Moves {_position(new)} from {old['commit'][:10]} to {new['commit'][:10]}."
        if change.commit:
            where = _position(new) if new["head"] else "a detached HEAD"
            yield f"Makes the {'merge ' * bool(change.merge)}commit {new['commit'][:10]} on {where}."
            for path, (head, entry) in change.staged(old).items():
                yield f"Commits {_what(path, head, entry)}."
        for path, (head, was, entry) in change.entries.items():
            yield (
                f"Unstages {_what(path, head, was)}."
                if entry == head
                else f"Stages {_what(path, head, entry)}."
            )
    except Refused:
        yield "The details were not kept, so they are not shown."


def _what(path: str, head: str, entry: str) -> str:
    return f"{'the new file' if not head else 'changes to' if entry else 'the deletion of'} {path}"
