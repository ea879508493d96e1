"""Putting arguments into a path, which they cannot leave."""

from collections.abc import Mapping
from urllib.parse import quote, unquote

from pointsman.config.openapi.model import ApiRoutes, RequestShape
from pointsman.config.openapi.operations import PARAMETER
from pointsman.upstreams.wire import unsent


def path_of(request: RequestShape, values: Mapping[str, str], routes: ApiRoutes) -> str:
    """Raises Failure. A slash goes as %2F, but many servers decode it, and resolve dots, before routing."""
    for name, value in values.items():
        for spelled in (value, unquote(value)):
            parts = [part.partition(";")[0].strip() for part in spelled.split("/")]
            if "\\" in spelled or {"", ".", ".."} & {*parts}:
                raise unsent(
                    f"`{name}` goes into the path, so no part of it can be empty, `.` or `..`, or hold `\\`."
                )
    own = _segments(request.path)
    decoded = _segments(
        PARAMETER.sub(lambda found: unquote(values[found[1]]), request.path.partition("?")[0])
    )
    # A slash in an earlier argument may also give the same route other values.
    shifted = any("/" in unquote(values[name]) for name in PARAMETER.findall(request.path)[:-1])
    for path, methods in routes.methods.items():
        if (path != request.path or shifted) and _takes(
            _segments(path), own, decoded, request.method in methods
        ):
            raise unsent(f"With these arguments the path could be read as another request's, to {path}.")
    return PARAMETER.sub(lambda found: quote(values[found[1]], safe=""), request.path)


def _segments(path: str) -> list[str]:
    return path.strip("/").split("/")


def _extends(route: list[str], own: list[str]) -> bool:
    return all(part == ours or ("{" in part and "{" in ours) for part, ours in zip(route, own, strict=False))


def _takes(route: list[str], own: list[str], decoded: list[str], same_method: bool) -> bool:
    """Whether a server might give the decoded path to this route. A last parameter may take all the rest."""
    ending = route[len(own) :]
    if len(decoded) > len(route) and ending and decoded[-len(ending) :] == ending and _extends(route, own):
        return True  # a name with a slash in it, followed by that route's last words
    takes_rest = len(route) < len(decoded) and route[-1].endswith("}")
    if not (len(route) == len(decoded) or takes_rest):
        return False
    if not all("{" in part or part == given for part, given in zip(route, decoded, strict=False)):
        return False
    fixed, own_fixed = (sum("{" not in part for part in each) for each in (route, own))
    if len(decoded) == len(own):  # no slash: only a fixed word, as in /users/search, can lead elsewhere
        return same_method and not takes_rest and fixed > own_fixed
    return not takes_rest or fixed >= own_fixed
