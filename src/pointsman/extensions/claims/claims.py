"""Checking a file of claims against its sources, its hashes and the files that it points into."""

import json
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from pointsman.extensions.claims import figures
from pointsman.rules.canonical import canonical, parse_json, sha256
from pointsman.rules.errors import BadInput

HASH_KEY = "content_sha256"
_COPY = re.compile(r"(.+)_alt\d+")
_CITATION = re.compile(r"(?<![A-Za-z-])source[:：]( ?)([A-Za-z0-9](?:[A-Za-z0-9_.-]*[A-Za-z0-9])?|\w+)")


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


Read = Callable[[Path], bytes]


class ClaimFailure(NamedTuple):
    place: str
    problem: str

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}."


class ClaimsReport(NamedTuple):
    failures: list[ClaimFailure]
    counts: dict[str, int]  # of the numbers, citations, hashes and translations that were compared
    files: dict[Path, str]  # the SHA-256 of each file, as it was read


class _Missing(Exception):
    """A file that the claims name cannot be had. That fails the claim; it is not unreadable input."""


def check_claims(claims: Path, sources: Path, read: Read) -> ClaimsReport:
    """Raises BadInput for a file that cannot be read."""
    return _Check(claims, sources, read).run()


def _walk(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    yield place, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, f"{place}/{key}")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _said(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else isinstance(value, int | float)


class _Files:
    """Each is read once, so that its hash is of what was checked."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self.contents: dict[Path, bytes] = {}

    def content(self, path: Path) -> bytes:
        if path not in self.contents:
            self.contents[path] = self._read(path)
        return self.contents[path]

    def text(self, path: Path) -> str:
        try:
            text = self.content(path).decode("utf-8-sig")
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.")
        return text

    def document(self, path: Path) -> Any:
        text = self.text(path)
        try:
            canonical(document := parse_json(text))
        except BadInput as error:
            raise BadInput(f"{path}: {error}.") from None
        return document

    def mapping(self, path: Path) -> dict[str, Any]:
        if not isinstance(document := self.document(path), dict):
            raise BadInput(f"{path} must hold one JSON object, in braces.")
        return document

    def beside(self, naming: Path, name: Any) -> Path:
        relative = Path(os.path.normpath(name.replace("\\", "/"))) if isinstance(name, str) else None
        if relative is None or relative.anchor or ".." in relative.parts or "\0" in name:
            raise _Missing(f"`{name}` is not a path inside the folder of {naming.name}")
        try:
            self.content(path := naming.parent / relative)
        except BadInput as error:
            if error.code != "not_found":
                raise
            raise _Missing(f"there is no file `{name}`") from None
        return path


class _Check:
    def __init__(self, claims: Path, sources: Path, read: Read) -> None:
        self._claims, self._sources, self._files = claims, sources, _Files(read)
        self._failures: list[ClaimFailure] = []
        self._counts = dict.fromkeys(("numbers", "citations", "hashes", "translations"), 0)
        self._known: dict[str, Any] = {}
        self._cited: set[str] = set()

    def run(self) -> ClaimsReport:
        claims, self._known = self._files.mapping(self._claims), self._files.mapping(self._sources)
        stated = {key: value for key, value in claims.items() if key != HASH_KEY}
        parts = list(_walk(stated, f"{self._claims.name}#"))
        if not any(_said(value) for _, value in parts):
            self._fail(self._claims.name, "it claims nothing")
        for place, value in parts:
            if isinstance(value, str):
                self._citations(place, value)
            elif isinstance(value, dict):
                for key in value:
                    self._citations(place, key)
                self._copies(place, value)
                self._pointers(place, value)
                self._file_hash(place, value, self._claims)
        self._translations(stated.get("translations", []))
        if HASH_KEY in claims:
            content = json.dumps(stated, sort_keys=True, ensure_ascii=False).encode()
            place = f"{self._claims.name}#/{HASH_KEY}"
            self._compare(place, claims[HASH_KEY], content, forms_of_json, "the other claims")
        self._every_source()
        if not self._failures:
            self._something_compared(has_numbers=any(_is_number(value) for _, value in parts))
        digests = {path: sha256(content) for path, content in self._files.contents.items()}
        return ClaimsReport(self._failures, self._counts, digests)

    def _something_compared(self, has_numbers: bool) -> None:
        place = self._claims.name
        if has_numbers and not self._counts["numbers"]:
            self._fail(place, "no number is compared. Add NAME_alt1 and NAME_alt2, or `value` with `in`")
        elif not any(self._counts[kind] for kind in ("numbers", "citations", "translations")):
            self._fail(place, "nothing in it can be checked. Cite a source, as source:ID")

    def _fail(self, place: str, problem: str) -> None:
        self._failures.append(ClaimFailure(place, problem))

    def _citations(self, place: str, text: str) -> set[str]:
        # "source: the report" is prose, and "source: CALL" is a citation as people type it.
        found = [
            name
            for space, name in _CITATION.findall(text)
            if not space or name in self._known or name.isupper()
        ]
        self._counts["citations"] += len(found)
        self._cited.update(found)
        for name in dict.fromkeys(found):
            if name not in self._known:
                self._fail(place, f"it cites `{name}`, which {self._sources.name} does not have")
        return set(found)

    def _every_source(self) -> None:
        for name, description in self._known.items():
            place = f"{self._sources.name}#/{name}"
            if name not in self._cited:
                self._fail(place, "nothing cites this source")
            if not any(_said(value) for _, value in _walk(description, "")):
                self._fail(place, "this source has no description")
            if isinstance(description, dict):
                self._file_hash(place, description, self._sources)

    def _copies(self, place: str, claims: dict[str, Any]) -> None:
        copies: dict[str, list[str]] = {}
        for match in filter(None, map(_COPY.fullmatch, claims)):
            copies.setdefault(match[1], [match[1], f"{match[1]}_alt1", f"{match[1]}_alt2"]).append(match[0])
        for name, spellings in copies.items():
            keys = list(dict.fromkeys(spellings))
            self._counts["numbers"] += 1
            for key in keys:
                if not _is_number(claims.get(key)):
                    self._fail(
                        f"{place}/{key}", "this is not a number" if key in claims else "this is missing"
                    )
            if len({claims[key] for key in keys if _is_number(claims.get(key))}) > 1:
                told = ", ".join(f"{key} is {claims[key]}" for key in keys if key in claims)
                self._fail(f"{place}/{name}", f"its places disagree: {told}")

    def _pointers(self, place: str, claim: dict[str, Any]) -> None:
        if "in" not in claim:
            return
        pointers = claim["in"] if isinstance(claim["in"], list) else [claim["in"]]
        are_places = bool(pointers) and all(isinstance(pointer, str) for pointer in pointers)
        if not _is_number(claim.get("value")) or not are_places:
            self._fail(place, 'a claim that points needs a number as `value`, and "FILE#PLACE" as `in`')
            return
        self._counts["numbers"] += 1
        for pointer in pointers:
            try:
                held = self._figure(pointer)
                if Decimal(str(claim["value"])) not in held:
                    self._fail(place, f"it claims {claim['value']}, but {pointer} holds {held[0]}")
            except (figures.NotThere, _Missing) as error:
                self._fail(place, f"{pointer}: {error}")

    def _figure(self, pointer: str) -> list[Decimal]:
        name, _, where = pointer.partition("#")
        match (path := self._files.beside(self._claims, name)).suffix.lower():
            case ".json":
                return figures.in_json(self._files.document(path), where)
            case ".csv" | ".tsv":
                return figures.in_csv(self._files.text(path), where)
            case ".md" | ".markdown" | ".txt":
                return figures.in_markdown(self._files.text(path), where)
        raise figures.NotThere("only .json, .csv and .md files can be pointed into")

    def _file_hash(self, place: str, claim: dict[str, Any], naming: Path) -> None:
        if "sha256" not in claim:
            return
        try:
            if (name := claim.get("file", claim.get("path"))) is None:
                raise _Missing("a `sha256` needs the `file` that it is of")
            content = self._files.content(self._files.beside(naming, name))
        except _Missing as error:
            self._fail(place, str(error))
            return
        self._compare(place, claim["sha256"], content, forms_of_file, name)

    def _compare(self, place: str, claimed: Any, content: bytes, forms: Forms, what: str) -> None:
        self._counts["hashes"] += 1
        if cause := mismatch(str(claimed), content, forms):
            self._fail(place, f"the SHA-256 of {what} does not match: {cause}")

    def _translations(self, listed: Any) -> None:
        place = f"{self._claims.name}#/translations"
        groups = listed if isinstance(listed, list) and all(isinstance(g, list) for g in listed) else [listed]
        for group in groups:
            try:
                if not isinstance(group, list) or len(group) < 2:
                    raise _Missing('list the versions of a document, such as ["a.md", "a.zh.md"]')
                texts = {
                    name: self._files.text(self._files.beside(self._claims, name)) for name in map(str, group)
                }
            except _Missing as error:
                self._fail(place, str(error))
                continue
            self._counts["translations"] += 1
            self._same_facts(texts)

    def _same_facts(self, texts: dict[str, str]) -> None:
        cited = {name: self._citations(name, text) for name, text in texts.items()}
        numbers = {
            name: figures.figures_of(_CITATION.sub(_unless_prose, text)) for name, text in texts.items()
        }
        for one, other in ((a, b) for a in texts for b in texts if a != b):
            for number, line in numbers[one].items():
                if number not in numbers[other]:
                    self._fail(f"{one}, line {line}", f"the number {number:f} is not in {other}")
            for name in sorted(cited[one] - cited[other]):
                self._fail(one, f"it cites `{name}`, and {other} does not")


def _unless_prose(citation: re.Match[str]) -> str:
    """The digits in a source's ID are no figure."""
    return citation[0] if citation[1] and not citation[2].isupper() else " "
