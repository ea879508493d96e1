"""One exception tree. Holds and denials are results, not errors."""

KeyPath = tuple[str | int, ...]  # the keys and positions that lead to a place in a document


class PointsmanError(Exception):
    """The message names the cause and the next step; `code` is stable."""

    code = "error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class BadInput(PointsmanError):
    """A file, argument or name is wrong, and nothing was done."""

    code = "bad_input"


class Mistake(BadInput):
    """Something wrong at one place in a document. Whoever read the file turns `path` into a line."""

    def __init__(self, path: KeyPath, problem: str) -> None:
        self.path, self.problem = path, problem
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
        super().__init__(f"{place}: {problem}" if place else problem)


def missing_extra(what: str, extra: str) -> BadInput:
    """By a path, since the project's name on a package index may be a stranger's."""
    return BadInput(f"{what} needs the `{extra}` extra. In a checkout of Pointsman: pip install '.[{extra}]'")


class NotFound(BadInput):
    code = "not_found"


class Refused(PointsmanError):
    """The request was understood and is not permitted."""

    code = "refused"


class Changed(Refused):
    """What an action left has changed, so its undo would overwrite later work."""

    code = "changed"

    def __init__(self, message: str, difference: list[str]) -> None:
        super().__init__(
            " ".join([message, *(["The difference:", "; ".join(difference)] if difference else [])])
        )
        self.difference = difference


class StoreUnavailable(PointsmanError):
    """The store is full, locked or out of reach. Nothing unrecorded was sent."""

    code = "store_unavailable"


class LedgerFault(PointsmanError):
    """An entry or a stored value breaks the ledger's rules."""

    code = "ledger_fault"
