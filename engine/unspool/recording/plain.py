"""From an agent's own objects to JSON, with secrets masked and nothing raised."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from enum import Enum

from unspool.errors import BadPointer
from unspool.values.codec import dumps, parse_embedded
from unspool.values.equality import equal
from unspool.values.pointer import parse_pointer
from unspool.values.types import Json, JsonObject

MASKED = "[masked]"
LABEL_KEY = "$python"
_REPR_KEPT = 500
_DEEPEST = 1000


class Converter:
    """`masked` names object keys whose values must never be written, in any letter case."""

    def __init__(self, masked: Iterable[str] = ()) -> None:
        names = [masked] if isinstance(masked, str) else masked
        self.masked = frozenset(name.casefold() for name in names)

    def plain(self, value: object) -> Json:
        """A copy made of JSON alone. What JSON cannot hold becomes a label with its type's name."""
        box: list[Json] = [None]
        pending: list[tuple[Json, Json, object, tuple[int, ...]]] = [(box, 0, value, ())]
        while pending:
            container, key, item, enclosing = pending.pop()
            try:
                converted = self._one_level(item, enclosing)
            except Exception:  # Any object can raise anything; the agent must not pay for that.
                converted = self._label(item)
            container[key] = converted
            if type(converted) in (dict, list):
                inside = (*enclosing, id(item))
                members = converted.items() if type(converted) is dict else enumerate(converted)
                pending += [
                    (converted, name, child, inside)
                    for name, child in members
                    if not (child is None or type(child) in (bool, int))
                    and (type(child) is not str or self.masked)
                ]
        return box[0]

    def plain_op(self, op: object) -> Json:
        converted = self.plain(op)
        if self.masked and type(converted) is dict and "value" in converted:
            try:
                path = parse_pointer(str(converted.get("path")))
            except BadPointer:
                return converted
            for depth, key in enumerate(path, 1):
                if key.casefold() in self.masked:
                    pointer = "/".join(converted["path"].split("/")[: depth + 1])
                    name = (
                        "add" if depth == len(path) and converted.get("op") == "add" else "replace"
                    )
                    return {"op": name, "path": pointer, "value": MASKED}
        return converted

    def _one_level(self, value: object, enclosing: tuple[int, ...]) -> Json:
        if isinstance(value, Enum):
            value = value.value
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self._text(str.__str__(value))
        if isinstance(value, int):
            return int(value)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else self._label(value)
        if id(value) in enclosing or len(enclosing) >= _DEEPEST:
            return {LABEL_KEY: type(value).__qualname__, "repr": "(holds itself, or is too deep)"}
        if isinstance(value, list | tuple):
            return list(value)
        members = as_mapping(value)
        if members is None:
            return self._label(value)
        named = (
            (key if type(key) is str else _key_text(key), each) for key, each in members.items()
        )
        return {key: MASKED if key.casefold() in self.masked else each for key, each in named}

    def _text(self, text: str) -> str:
        """Tools pass JSON around as text, and a secret may be inside."""
        if self.masked and (inner := parse_embedded(text)) is not text:
            hidden = self.plain(inner)
            return text if equal(hidden, inner) else dumps(hidden)
        return text

    def _label(self, value: object) -> JsonObject:
        label = {LABEL_KEY: type(value).__qualname__}
        # An object's repr may show the very fields that are to be masked.
        if not self.masked or type(value).__module__ in _HARMLESS_MODULES:
            try:
                label["repr"] = repr(value)[:_REPR_KEPT]
            except Exception:
                label["repr"] = "(cannot be shown)"
        return label


_HARMLESS_MODULES = ("datetime", "decimal", "pathlib", "uuid")


def as_mapping(value: object) -> Mapping[object, object] | None:
    """The fields of a mapping, dataclass or pydantic model, one level deep."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if callable(dump := getattr(value, "model_dump", None)):
        fields = dump()
        return fields if isinstance(fields, Mapping) else {"root": fields}
    if hasattr(value, "__fields__") and callable(dump := getattr(value, "dict", None)):
        return dict(dump())
    return None


def _key_text(key: object) -> str:
    return str(key.value if isinstance(key, Enum) else key)
