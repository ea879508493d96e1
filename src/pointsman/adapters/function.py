"""A guarded function: its arguments as JSON, and words for a call that has no result to give."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import pydantic
import pydantic_core

from pointsman.config.load import PYTHON_UPSTREAM
from pointsman.rules.canonical import canonical
from pointsman.rules.errors import BadInput, PointsmanError
from pointsman.rules.text import shorten
from pointsman.rules.tools import Reply, ToolName
from pointsman.service.results import Action, Conflict
from pointsman.upstreams.python import NotRun, PythonTool, reply_to

_AGAIN = "Make exactly the same call again later"
_WORDS = {
    "held": "is held for a person's review, and has not run. {reason} Ask a person to run "
    "`pointsman approve {id}`, then make exactly the same call again. Do not work around the hold.",
    "ready": f"is approved, and has not run yet. {_AGAIN}.",
    "running": f"is still running. {_AGAIN}, for its outcome.",
    "in_doubt": f"may have taken effect. {{reason}} {_AGAIN}, for its outcome. Do not do it another way.",
    "unknown_manual": "may or may not have taken effect. {reason} Do not do it another way. "
    "Ask a person to settle it with `pointsman resolve {id}`.",
    "handed_over": "was started, and how it ended is not recorded. It will not run again. "
    "Do not do it another way. Ask a person to settle it with `pointsman resolve {id}`.",
    "denied": "was denied, and did not run. {reason}",
    "rejected": "was rejected, and did not run. {reason} Do not ask for the same again unless they say so.",
    "expired": "expired, and did not run. {reason}",
    "withdrawn": "was withdrawn, and did not run.",
    "failed": "failed. {reason}",
    "succeeded": "succeeded, but its result is not available. Do not do it again.",
}


class NoResult(PointsmanError):
    """A guarded call was held or refused, or its outcome is not known. `action.state` says which."""

    def __init__(self, action: Action) -> None:
        super().__init__(action_words(action), action.code or action.state)
        self.action = action

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.action,)


def action_words(action: Action) -> str:
    words = _WORDS[action.state].format(id=action.id, reason=action.error or action.reason)
    if action.state == "failed" and action.effect == "not_ruled_out":
        words += " It may have taken effect all the same, so do not do it another way."
    return " ".join((f"Action {action.id}" if action.id else "The call", *words.split()))


def model_words(stop: NoResult | Conflict) -> str:
    if isinstance(stop, NoResult):
        return str(stop)
    first = shorten(json.dumps(stop.action.result, ensure_ascii=False), 20_000)
    return f"This call did not run. {stop}" + f" Its result was: {first}" * (stop.action.result is not None)


class BoundArguments(NamedTuple):
    given: dict[str, Any]  # by name, as the caller passed them
    recorded: dict[str, Any]  # as JSON, without `self` and a framework's context


class Function:
    def __init__(
        self,
        run: Callable[..., Any],
        name: str,
        is_context: Callable[[Any], bool],
        failed_on: type[Exception] | tuple[type[Exception], ...],
    ) -> None:
        self.run, self.name, self.failed_on, self._is_context = run, name, failed_on, is_context
        self.is_async = inspect.iscoroutinefunction(run)
        if inspect.isgeneratorfunction(run) or inspect.isasyncgenfunction(run):
            raise BadInput(f"{name} is a generator, so it has no one outcome. Return a list instead.")
        for each in inspect.signature(run).parameters.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise BadInput(f"{name} cannot be guarded: `{each}` is not passed by name. Name each one.")

    @cached_property
    def _signature(self) -> inspect.Signature:
        """Read at the first call, by when the classes that it names exist."""
        try:
            return inspect.signature(self.run, eval_str=True)
        except NameError as error:
            raise BadInput(f"In the signature of {self.name}, {error}. Import it at run time.") from None

    @cached_property
    def context(self) -> frozenset[str]:
        """The parameters that only a caller can fill."""
        return frozenset(
            name
            for number, (name, each) in enumerate(self._signature.parameters.items())
            if (number == 0 and name in ("self", "cls")) or self._is_context(each.annotation)
        )

    @cached_property
    def tool(self) -> PythonTool:
        """Its schema, and a way to run it with no caller."""
        if not self.context:
            return PythonTool(ToolName(self.name, PYTHON_UPSTREAM), self.run)

        def without_caller(**_: Any) -> None:
            raise NotRun(f"{self.name} takes `{min(self.context)}`, so only a call of it can run it.")

        kept = [each for name, each in self._signature.parameters.items() if name not in self.context]
        vars(without_caller)["__signature__"] = self._signature.replace(parameters=kept)
        return PythonTool(ToolName(self.name, PYTHON_UPSTREAM), without_caller)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> BoundArguments:
        (bound := self._signature.bind(*args, **kwargs)).apply_defaults()
        recorded = {}
        for name in self.tool.adapters:
            try:
                recorded[name] = pydantic_core.to_jsonable_python(bound.arguments[name])
            except ValueError:
                kind = type(bound.arguments[name]).__name__
                raise BadInput(
                    f"The argument `{name}` is a {kind}, which JSON cannot hold.", "invalid_arguments"
                ) from None
        return BoundArguments(bound.arguments, recorded)

    def keywords(self, approved: Mapping[str, Any], caller: BoundArguments) -> dict[str, Any]:
        """What to run it with. An argument that nobody changed is the caller's own object."""
        keywords = {name: caller.given[name] for name in self.context if name in caller.given}
        for name, value in approved.items():
            unchanged = name in caller.recorded and canonical(value) == canonical(caller.recorded[name])
            try:
                adapter = self.tool.adapters[name]
                keywords[name] = caller.given[name] if unchanged else adapter.validate_python(value)
            except (KeyError, pydantic.ValidationError):
                raise BadInput(f"The argument `{name}` does not fit the function {self.name}.") from None
        return keywords

    def reply_to(self, error: BaseException) -> Reply:
        if isinstance(error, self.failed_on):
            return Reply("error", error=str(error) or type(error).__name__, acted="no")
        if isinstance(error, Exception):
            return reply_to(error)
        return Reply("lost", error="The function was interrupted.")

    def recorded_result(self, action: Action) -> Any:
        """An earlier call's result, as the type that the function returns."""
        returns = self._signature.return_annotation
        if returns is None or returns is self._signature.empty:
            return None if returns is None else action.result
        try:
            return pydantic.TypeAdapter(returns).validate_python(action.result)
        except (pydantic.ValidationError, pydantic.PydanticUserError):
            raise NoResult(action) from None
