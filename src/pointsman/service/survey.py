"""Starting upstreams to learn their tools, without their chatter on a person's terminal."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, cast

from pointsman.config.upstreams import UpstreamSpec
from pointsman.rules.errors import BadInput
from pointsman.rules.text import shorten
from pointsman.rules.tools import Tool
from pointsman.service.runtime import Runtime
from pointsman.upstreams.registry import make_upstream


@contextmanager
def _quiet() -> Iterator[TextIO]:
    """Yield a file for what upstreams write to standard error, which is shown only if one does not start."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors:
        try:
            yield cast(TextIO, errors)
        except BadInput as error:
            errors.seek(0)
            if error.code == "upstream_failed" and (lines := errors.read().strip().splitlines()):
                raise BadInput(f"{error} Its last words: {shorten(lines[-1], 400)}", error.code) from None
            raise


async def connect(runtime: Runtime, names: Sequence[str] | None = None) -> None:
    """Start upstreams, all by default, and pin new ones' tools. Raises BadInput if one does not start."""
    with _quiet() as errors:
        await runtime.connect(names, errors)


async def list_tools(name: str, spec: UpstreamSpec, folder: Path) -> list[Tool]:
    """Start one upstream, ask for its tools, and stop it. Raises BadInput if it does not start."""
    offered: list[Tool] = []

    async def offer(_upstream: str, tools: Sequence[Tool]) -> None:
        offered[:] = tools

    with _quiet() as errors:
        upstream = make_upstream(name, spec, folder, offer, errors)
        try:
            await upstream.start()
        finally:
            await upstream.close()
    return offered
