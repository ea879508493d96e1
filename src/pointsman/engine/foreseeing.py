"""What a call with kept state is expected to do, worked out before it runs."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pointsman.engine.local import files, git
from pointsman.rules.expressions import ExpressionError, Variables
from pointsman.rules.spec import Keep

Kept = Mapping[str, Any]  # a `kept.Kept`
Contents = Mapping[str, bytes]  # by SHA-256


def entry_of(kept: Kept, number: int) -> dict[str, Any]:
    paths = kept["paths"]
    return dict(kept["state"]["entries"].get(paths[number], {}) if number < len(paths) else {})


def old_content(before: Kept, contents: Contents) -> bytes | None:
    entry = entry_of(before, 0)
    return b"" if entry.get("kind") == "absent" else contents.get(entry.get("sha256", ""))


def new_content(keep: Keep, variables: Variables, old: bytes | None) -> bytes | None:
    """None where it cannot be foreseen."""
    with suppress(ExpressionError, UnicodeError, AttributeError, LookupError, TypeError):
        if keep.content is not None:
            return str.encode(variables.value(keep.content))
        if keep.edits is None or old is None:
            return None
        text = old.decode().replace("\r\n", "\n") if keep.unix_line_ends else old.decode()
        for edit in variables.value(keep.edits):
            sought, new = (
                edit[side].replace("\r\n", "\n") if keep.unix_line_ends else edit[side]
                for side in ("old", "new")
            )
            if sought not in text:
                return None
            text = text.replace(sought, new, -1 if edit.get("all") else 1)
        return text.encode()
    return None


def preview(keep: Keep, variables: Variables, before: Kept, contents: Contents, most_lines: int) -> list[str]:
    """What the call will change, in lines that are safe to print. Empty where that cannot be foreseen."""
    if keep.git is not None:
        shows_staged = keep.does == "commit" and "unreadable" not in before["state"]
        return git.preview(files.native(before["state"]["repo"]), most_lines) if shows_staged else []
    return files.bounded(_foreseen(keep, variables, before, contents), most_lines)


def _foreseen(keep: Keep, variables: Variables, before: Kept, contents: Contents) -> Iterator[str]:
    paths, kind = files.native(before["paths"]), entry_of(before, 0).get("kind")
    if keep.does == "move" and len(paths) == 2 and kind != "absent":
        yield f"Moves the {kind} {paths[0]} to {paths[1]}."
        yield from [f"{paths[1]} exists already."] * (entry_of(before, 1).get("kind") != "absent")
    elif keep.does == "make_folder" and paths:
        yield f"Creates the folder {paths[0]}." if kind == "absent" else f"{paths[0]} exists already."
    elif paths and (new := new_content(keep, variables, old := old_content(before, contents))) is not None:
        if old is None:
            yield f"What {paths[0]} holds now is not kept, so only its new contents are shown."
        elif kind == "absent" or old == new:
            yield (
                f"Creates the file {paths[0]}."
                if kind == "absent"
                else f"{paths[0]} has these contents already."
            )
        yield from files.diff(paths[0], old or b"", new)
