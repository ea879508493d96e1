"""What the engine needs from a tool, whatever stands behind it."""

from typing import Any, Literal, Protocol

from msgspec import Struct


class ToolName(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    name: str  # as agents see it
    upstream: str
    native: str = ""  # the upstream's own name for it, where a prefix makes that differ

    @classmethod
    def of(cls, upstream: str, native: str, prefix: str = "") -> "ToolName":
        return cls(prefix + native, upstream, native if prefix else "")

    @property
    def bare(self) -> str:
        """Without the prefix."""
        return self.native or self.name

    @property
    def prefix(self) -> str:
        return self.name.removesuffix(self.bare)

    def spellings(self) -> tuple[str, ...]:
        """How a configuration may name the tool, most specific first."""
        native = (f"{self.upstream}/{self.native}",) if self.native else ()
        return (*native, f"{self.upstream}/{self.name}", self.name)

    def __str__(self) -> str:
        return f"{self.upstream}/{self.bare}"


class Reply(Struct, frozen=True, omit_defaults=True, gc=False):
    """`lost` may have had an effect; `unsent` certainly had none."""

    kind: Literal["ok", "error", "lost", "unsent"]
    value: Any = None  # what expressions see as `result`
    error: str = ""
    raw: Any = None  # the upstream's own message, for a door that passes it on unchanged
    acted: Literal["no", "maybe"] | None = None  # for an error, where the upstream's protocol says which
    retry_after_ms: int = 0  # the upstream asked not to be called again for this long


class Tool(Protocol):
    name: ToolName
    definition: dict[str, Any]  # in the shape of an MCP tool
    pinned: bool  # False for the operator's own code, which needs no accepting
    interruptible: bool  # whether cancelling `call` stops this process from sending any more

    async def reachable(self) -> bool:
        """Connect if need be. Work that can wait does so while this is false."""

    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        """Send once, with no retry. `relay` comes from the caller's door, for progress and the like."""


async def read_whole(tool: Tool, args: dict[str, Any]) -> Reply:
    """For a read that is evidence. A tool whose `call` may give only one page has a `read_whole` too."""
    reply: Reply = await getattr(tool, "read_whole", tool.call)(args)
    return reply
