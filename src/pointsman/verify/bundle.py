"""A task's bundle: a ZIP of its proof, evidence and postmortem. The proof's last `bundled` entry lists it."""

import io
import re
import stat
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from pointsman.ledger import entries as e
from pointsman.ledger.proof import read_proof
from pointsman.rules.canonical import sha256
from pointsman.rules.errors import BadInput, LedgerFault

PROOF, POSTMORTEM = "proof.jsonl", "postmortem.md"
LARGEST_FILE = 256 * 2**20
_SAFE_PATH = re.compile(r"(?:[\w-][\w.-]*/)*[\w-][\w.-]*")


class Bundle(NamedTuple):
    proof: bytes  # which the verifier must still check: the rest is only as good as that
    task: str
    members: int
    problems: list[str]


def artifact_path(index: int, name: str) -> str:
    """A name is an agent's text, and the path must be safe to unpack on any system."""
    return f"artifacts/K{index}-" + re.sub(r"[^\w.-]", "_", name)[-60:].rstrip(".")


def write_bundle(members: dict[str, bytes]) -> bytes:
    """The same members give the same bytes: no time, order or compressor has a say."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in sorted(members.items()):
            info = zipfile.ZipInfo(name, (1980, 1, 1, 0, 0, 0))
            info.create_system, info.external_attr = 3, (stat.S_IFREG | 0o644) << 16
            archive.writestr(info, content)
    return buffer.getvalue()


def is_bundle(path: Path) -> bool:
    try:
        if not path.is_file():  # a pipe can be opened only once
            return False
        with path.open("rb") as file:
            return file.read(2) == b"PK"
    except OSError:
        return False


def read_bundle(path: Path) -> Bundle:
    """Unpacks nothing. Raises BadInput for what is not a bundle."""
    try:
        with zipfile.ZipFile(path) as archive:
            if PROOF not in archive.namelist():
                raise BadInput(f"{path} holds no {PROOF}, so it is not a bundle.")
            if any(info.file_size > LARGEST_FILE for info in archive.infolist()):
                raise BadInput(f"A member of {path} is over the limit of {LARGEST_FILE >> 20} MiB.")
            proof = archive.read(PROOF)
            task, listed, problems = _listing(proof)
            return Bundle(proof, task, len(archive.namelist()), problems + _differences(archive, listed))
    except (zipfile.BadZipFile, zlib.error, OSError, RuntimeError, EOFError, ValueError) as error:
        raise BadInput(f"{path} cannot be read as a ZIP file ({error}). Ask for a fresh copy.") from None


def _listing(proof: bytes) -> tuple[str, dict[str, str], list[str]]:
    attached: dict[int, e.Attached] = {}
    bundled = None
    for line in read_proof(io.BytesIO(proof))[1]:
        try:
            entry = e.decode(line.entry) if line.entry is not None else None
        except LedgerFault:
            continue  # the verifier reports it
        if isinstance(entry, e.Attached):
            attached[line.index or 0] = entry
        elif isinstance(entry, e.Bundled):
            bundled = entry
    if bundled is None:
        return "", {}, ["Its proof has no `bundled` entry, so nothing ties its files to the ledger."]
    problems = [
        f"The evidence K{index} of {bundled.subject} is not listed with the hash that it was attached by."
        for index, each in attached.items()
        if each.subject == bundled.subject
        and bundled.files.get(artifact_path(index, each.name)) != each.sha256
    ]
    return bundled.subject, bundled.files, problems


def _differences(archive: zipfile.ZipFile, listed: dict[str, str]) -> list[str]:
    names = Counter(info.orig_filename for info in archive.infolist())
    problems = [f"{name} is missing." for name in listed if name not in names]
    problems += [f"{name} is in it {count} times." for name, count in names.items() if count > 1]
    for info in archive.infolist():
        name = info.orig_filename
        if not _SAFE_PATH.fullmatch(name) or stat.S_IFMT(info.external_attr >> 16) not in (0, stat.S_IFREG):
            problems.append(f"{name} is not a plain file at a safe path.")
        elif name != PROOF and name not in listed:
            problems.append(f"{name} is not listed in the ledger.")
        elif name != PROOF and sha256(archive.read(info)) != listed[name]:
            problems.append(f"{name} does not have the hash that the ledger lists.")
    return problems
