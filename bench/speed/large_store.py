"""A store that the real engine has filled, kept under .cache between runs."""

import asyncio
import hashlib
import shutil

from bench.speed.rig import CONFIG, Rig, write
from bench.speed.run import ROOT

_AT_ONCE = 250


def _format_digest():
    """Of the code that decides what is stored, so that a store from other code is never measured."""
    sources = [
        f for part in ("store", "ledger", "rules") for f in (ROOT / "src/pointsman" / part).rglob("*.py")
    ]
    return hashlib.sha256(b"".join([CONFIG.encode(), *(f.read_bytes() for f in sorted(sources))])).hexdigest()


async def filled(size):
    """Each run adds a few thousand actions to it."""
    folder = ROOT / ".cache" / f"speed-store-{size}"
    mark, digest = folder / "filled-by", _format_digest()
    if mark.exists() and mark.read_text() == digest:
        return Rig(folder)
    print(f"(filling {folder.relative_to(ROOT)})", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (rig := Rig.made(folder)).enrol_owner()
    async with rig.open() as gateway:
        for done in range(0, size, _AT_ONCE):
            await asyncio.gather(*(write(gateway) for _ in range(min(_AT_ONCE, size - done))))
    mark.write_text(digest)
    return rig
