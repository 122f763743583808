"""JSON fields of immutable values: copied on the way in and on the way out."""

from typing import Any, NamedTuple

from unspool.values.equality import clone
from unspool.values.types import Json


class Shared(NamedTuple):
    """Wraps a value that nobody will change, so that a `Detached` field need not copy it."""

    value: Json


class Detached:
    """A dataclass field that a caller cannot change from outside."""

    def __init__(self, default: Json = None) -> None:
        self._default = Shared(default)

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Json:
        # Dataclasses ask the class for the field's default.
        return self._default if instance is None else clone(vars(instance)[self._name])

    def __set__(self, instance: object, value: Json) -> None:
        vars(instance)[self._name] = value.value if type(value) is Shared else clone(value)


def peek(instance: object, field: str) -> Json:
    """A detached field without the copy. The caller must not change it."""
    return vars(instance)[field]


def evolve(instance: Any, **changes: Any) -> Any:
    """Like `dataclasses.replace`, but unchanged fields are shared and nothing is checked again."""
    changed = object.__new__(type(instance))
    vars(changed).update(vars(instance))
    for name, value in changes.items():
        object.__setattr__(changed, name, value)
    return changed
