"""A guarded function's signature: from Python's arguments to JSON, and back."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import pydantic
import pydantic_core

from pointsman.action import Action
from pointsman.config.load import PYTHON_UPSTREAM
from pointsman.core.errors import BadInput
from pointsman.core.tools import Reply, ToolName
from pointsman.doors.adapters.outcomes import NoResult
from pointsman.engine.results import same_json
from pointsman.upstreams.python import NotRun, PythonTool, reply_to


class Arguments(NamedTuple):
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

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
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
        return Arguments(bound.arguments, recorded)

    def keywords(self, approved: Mapping[str, Any], caller: Arguments) -> dict[str, Any]:
        """What to run it with. An argument that nobody changed is the caller's own object."""
        keywords = {name: caller.given[name] for name in self.context if name in caller.given}
        for name, value in approved.items():
            unchanged = name in caller.recorded and same_json(value, caller.recorded[name])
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
