"""Why a claimed SHA-256 is not that of its content. Editors and git change line ends without asking."""

from codecs import BOM_UTF8
from collections.abc import Callable

from pointsman.core.canonical import sha256

Forms = Callable[[bytes], list[bytes]]  # the same content with other line ends


def forms_of_file(content: bytes) -> list[bytes]:
    unix = content.replace(b"\r\n", b"\n")
    forms = [unix, unix.replace(b"\n", b"\r\n")]
    return [*forms, *(form.rstrip(b"\r\n") + end for form in forms for end in (b"", b"\n", b"\r\n"))]


def forms_of_json(content: bytes) -> list[bytes]:
    unix = content.replace(rb"\r\n", rb"\n")
    return [unix, unix.replace(rb"\n", rb"\r\n")]


def mismatch(claimed: str, content: bytes, forms: Forms) -> str | None:
    claimed, bare = claimed.strip().lower(), content.removeprefix(BOM_UTF8)
    if claimed == sha256(content):
        return None
    if claimed in map(sha256, forms(content)):
        return "only the line ends differ (CRLF and LF). Save it as it was, or hash it again"
    if claimed in map(sha256, [bare, BOM_UTF8 + bare, *forms(bare)]):
        return "only a byte-order mark, and perhaps the line ends, differ. Save it as it was"
    return f"it is {sha256(content)}"
