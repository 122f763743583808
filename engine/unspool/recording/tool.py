"""`unspool.tool`: a tool that is replayed, where any other is run again."""

import asyncio
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_type_hints

from unspool.errors import Refusal
from unspool.recording.joining import SharedRun, shared_run
from unspool.recording.masking import Mask
from unspool.recording.plain import LABEL_KEY, plain
from unspool.values.codec import dumps
from unspool.values.equality import equal, leaves
from unspool.values.types import MISSING, Json, JsonObject

Function = TypeVar("Function", bound=Callable[..., Any])
# The first argument that frameworks give a tool. It differs in every run.
_CONTEXTS = ("RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime")


def tool(function: Function) -> Function:
    """Under `rerun` and `replay`, return this function's recorded result and do not run it.

    Anywhere else, it is called as it is. It may be sync or async.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (shared := shared_run()) is None:
            return function(*args, **kwargs)
        run = _ToolRun(shared, function, args, kwargs)
        if (result := run.recorded()) is MISSING:
            try:
                result = function(*args, **kwargs)
            finally:
                run.report(result)
        return result

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if (shared := shared_run()) is None:
            return await function(*args, **kwargs)
        run = _ToolRun(shared, function, args, kwargs)
        if (result := await asyncio.to_thread(run.recorded)) is MISSING:
            try:
                result = await function(*args, **kwargs)
            finally:
                await asyncio.to_thread(run.report, result)
        return result

    return cast(Function, call_async if inspect.iscoroutinefunction(function) else call)


class _ToolRun:
    def __init__(
        self, shared: SharedRun, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> None:
        self._shared, self._function = shared, function
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        arguments = {
            name: _argument(value)
            for name, value in given.items()
            if name not in ("self", "cls") and type(value).__name__ not in _CONTEXTS
        }
        self._asked = {"name": function.__name__, "arguments": arguments}

    def recorded(self) -> Any:
        """The result to return, or MISSING if the function is to run."""
        if (answer := self._shared.send("tool/start", self._asked)) is None:
            # It may be a replay, in which a refund must not be paid again.
            raise Refusal(f"{self._asked['name']} was not run: unspool's proxy has gone")
        if "miss" in answer:
            raise Refusal(f"{self._asked['name']} was not run: {answer['miss']}")
        if "result" not in answer:
            return MISSING
        try:
            return self._as_declared(answer["result"])
        except ValueError:  # An edit that is not of the declared type.
            return answer["result"]

    def report(self, result: Any) -> None:
        """Only a result that comes back from JSON as it was is kept; another is run again."""
        outcome: JsonObject = {}
        try:
            stored = None if result is MISSING else plain(result, Mask(()))
            again = self._as_declared(stored)
            if type(again) is type(result) and (equal(again, result) or again == result):
                outcome["result"] = stored
        except Exception:
            pass  # Its type cannot be rebuilt, which must not break the agent.
        self._shared.send("tool/end", self._asked | outcome)

    def _as_declared(self, value: Json) -> Any:
        """A dataclass or model of the function's return type, where pydantic can make it."""
        if type(value) not in (dict, list) or "pydantic" not in sys.modules:
            return value
        try:
            adapter = sys.modules["pydantic"].TypeAdapter(get_type_hints(self._function)["return"])
        except Exception:
            return value
        return adapter.validate_python(value)


def _argument(value: object) -> Json:
    """An object that JSON cannot hold counts by its type, since its repr has an address in it."""
    stored = plain(value, Mask(()))
    is_opaque = any(leaf == LABEL_KEY for leaf in leaves(stored, keys=True))
    has_address = is_opaque and " at 0x" in dumps(stored)
    return {LABEL_KEY: type(value).__name__} if has_address else stored
