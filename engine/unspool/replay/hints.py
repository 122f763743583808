"""Hints as JSON, so that a thread's steps can be stored and folded again without its reader."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

from unspool.replay.fold import Interruption
from unspool.values.types import Json

_SCALARS = (type(None), bool, int, float, str)
_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple}


class HintCodec:
    """Scalars stand as they are. Anything else becomes a list that starts with its type's name."""

    def __init__(self, hint_types: Iterable[type]) -> None:
        self._types: dict[str, Any] = {each.__name__: each for each in (*hint_types, Interruption)}

    def encode(self, hint: Any) -> Json:
        """Raises `TypeError` for a value of a type that the format has not declared."""
        kind = type(hint)
        if kind in _SCALARS:
            return hint
        if kind is dict:
            return ["dict", *([self.encode(k), self.encode(v)] for k, v in hint.items())]
        if self._types.get(kind.__name__) is kind and isinstance(hint, Enum):
            return [kind.__name__, hint.name]
        if kind in (list, tuple) or self._types.get(kind.__name__) is kind:
            return [kind.__name__, *map(self.encode, hint)]
        raise TypeError(f"a hint holds a {kind.__name__}, which is not JSON or in `hint_types`")

    def decode(self, data: Json) -> Any:
        if type(data) is not list:
            return data
        name, *members = data
        if name == "dict":
            return {self.decode(key): self.decode(value) for key, value in members}
        if name in _SEQUENCES:
            return _SEQUENCES[name](map(self.decode, members))
        kind = self._types[name]
        return kind[members[0]] if issubclass(kind, Enum) else kind(*map(self.decode, members))
