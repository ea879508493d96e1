"""A gateway that makes an AI agent's writes approved, once-only, stoppable and provable.

These names are the public Python interface. Every module beneath is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pointsman.action import Action, Conflict, Task
    from pointsman.case import Case
    from pointsman.client import Client
    from pointsman.core.errors import PointsmanError
    from pointsman.doors.adapters.guard import guard
    from pointsman.doors.adapters.outcomes import NoResult
    from pointsman.gateway import Gateway
    from pointsman.identity.passports import verify_passport

__all__ = [
    "Action",
    "Case",
    "Client",
    "Conflict",
    "Gateway",
    "NoResult",
    "PointsmanError",
    "Task",
    "guard",
    "verify_passport",
]

# Loaded on first use, so that the command line and the verifier start without the engine.
_HOMES = {
    "Action": "action",
    "Case": "case",
    "Client": "client",
    "Conflict": "action",
    "Gateway": "gateway",
    "NoResult": "doors.adapters.outcomes",
    "PointsmanError": "core.errors",
    "Task": "action",
    "guard": "doors.adapters.guard",
    "verify_passport": "identity.passports",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pointsman' has no attribute {name!r}")
    return getattr(import_module(f"pointsman.{_HOMES[name]}"), name)
