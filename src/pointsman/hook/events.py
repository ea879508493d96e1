"""What Claude Code tells its hook, and the calls whose outcome is still to be told.

Most events need no ruling and no record, so this imports nothing that is slow to load.
"""

import json
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from pointsman.keys.private_files import private_folder
from pointsman.rules.errors import BadInput

CWD = "_cwd"  # among the arguments, so that an approval holds only in the folder for which it was given
_FORGOTTEN_AFTER_S = 7 * 86_400


class _HookEvent(msgspec.Struct, tag_field="hook_event_name", kw_only=True):
    session_id: str = ""


class _McpServer(msgspec.Struct):
    name: str


class PreToolUse(_HookEvent, tag=True, kw_only=True):
    tool_name: str
    tool_input: dict[str, Any]
    tool_use_id: str
    cwd: str
    permission_mode: str = ""
    mcp_server: _McpServer | None = None


class PostToolUse(_HookEvent, tag=True, kw_only=True):
    tool_name: str
    tool_use_id: str
    tool_response: Any = None


class PostToolUseFailure(_HookEvent, tag=True, kw_only=True):
    tool_use_id: str
    error: str = ""


class _BatchCall(msgspec.Struct):
    tool_use_id: str


class PostToolBatch(_HookEvent, tag=True, kw_only=True):
    """These calls are over, whether or not they ran."""

    tool_calls: list[_BatchCall]


Outcome = PostToolUse | PostToolUseFailure | PostToolBatch


def read_event(text: bytes) -> PreToolUse | Outcome:
    try:  # a command's output may be cut inside a character, which only this decoder takes
        event: PreToolUse | Outcome = msgspec.convert(json.loads(text), PreToolUse | Outcome)
    except (ValueError, msgspec.ValidationError) as error:
        events = "a PreToolUse, PostToolUse, PostToolUseFailure or PostToolBatch event"
        raise BadInput(f"Standard input is not {events}: {error}.") from None
    if isinstance(event, PreToolUse) and CWD in event.tool_input:
        raise BadInput(f"A tool's input may not have `{CWD}`: the hook fills that in.")
    return event


class OpenCalls:
    """The action of each call that was let through, in a small file that is named after the call's ID."""

    def __init__(self, private: Path) -> None:
        self._folder = private / "hook"

    def _file(self, session: str, use: str) -> Path:
        return self._folder / sha256(json.dumps([session, use]).encode()).hexdigest()[:32]

    def note(self, event: PreToolUse, action_id: str) -> None:
        """Where that cannot be written, the action stays as it was handed over."""
        with suppress(OSError, BadInput):
            private_folder(self._folder)
            self._file(event.session_id, event.tool_use_id).write_text(action_id)
            for file in self._folder.glob("[!.]*"):
                if time.time() - file.stat().st_mtime > _FORGOTTEN_AFTER_S:
                    file.unlink()

    def take(self, event: Outcome) -> list[str]:
        """The actions that it ends. Each is given once."""
        calls = event.tool_calls if isinstance(event, PostToolBatch) else [event]
        actions = []
        for file in (self._file(event.session_id, call.tool_use_id) for call in calls):
            with suppress(FileNotFoundError, NotADirectoryError):
                action_id = file.read_text()
                file.unlink()
                actions.append(action_id)
        return actions
