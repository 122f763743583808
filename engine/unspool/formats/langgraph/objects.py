"""Python objects as plain JSON. Their type names are kept beside the value and never imported."""

import base64
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, time, timedelta
from typing import Any, TypeAlias
from uuid import UUID

from unspool.values.codec import dumps
from unspool.values.fields import without_nulls
from unspool.values.pointer import format_pointer
from unspool.values.types import Json, JsonObject, Key, KeyPath

# The class names of a value's parts, nested like the value. The key None holds a part's own name.
TypeTree: TypeAlias = dict[Key | None, Any]

MASK = "**********"
_OPAQUE = "$opaque"
_TIME_FIELDS = frozenset({"hour", "minute", "second", "microsecond", "fold"})
_SCALARS = frozenset({str, int, float, bool, type(None)})


@dataclass(frozen=True, slots=True)
class Decoded:
    """A value as plain JSON, and the Python classes that its parts had."""

    value: Json
    types: TypeTree

    @property
    def class_name(self) -> str:
        name: str = self.types.get(None, "")
        return name.rpartition(".")[2]

    def part(self, key: Key) -> "Decoded":
        return Decoded(self.value[key], self.types.get(key, {}))


def opaque(what: str, data: bytes = b"") -> JsonObject:
    """A placeholder for a value that cannot be shown. The checksum lets a diff see it change."""
    return {_OPAQUE: what, **({"crc32": f"{zlib.crc32(data):08x}"} if data else {})}


def opaque_label(value: Json) -> str | None:
    return str(value[_OPAQUE]) if type(value) is dict and _OPAQUE in value else None


def typed_object(module: str, name: str, argument: Decoded) -> Decoded:
    """What the constructor `module.name` would make of `argument`, as JSON."""
    if name.startswith("Secret") and type(argument.value) is str:
        return Decoded(MASK, {None: f"{module}.{name}"})
    try:
        value = _well_known(module.partition(".")[0], name, argument.value)
    except (ValueError, OverflowError):
        value = argument.value
    inner = argument.types if value is argument.value else {}
    return Decoded(value, {**inner, None: f"{module}.{name}"})


def _well_known(package: str, name: str, argument: Json) -> Json:
    """The usual JSON form of a standard type. Any other argument is returned as it is."""
    match package, name, argument:
        case "uuid", "UUID", str(text) | [str(text), *_]:
            return str(UUID(text))
        case "datetime", "date", [int(year), int(month), int(day)]:
            return date(year, month, day).isoformat()
        case "datetime", "timedelta", [*parts] if len(parts) <= 3 and _all_are(parts, int, float):
            return timedelta(*parts).total_seconds()
        case "datetime", "time", {"tzinfo": None}:
            fields = without_nulls(argument)
            if fields.keys() <= _TIME_FIELDS and _all_are(fields.values(), int):
                return time(**fields).isoformat()
        case "pathlib", _, [*parts] if _all_are(parts, str):
            root = parts[0] if parts and parts[0].endswith(("/", "\\")) else ""
            return root + "/".join(parts[bool(root) :])
        case _, "SecretBytes", _:
            return MASK
    return argument


def _all_are(values: Iterable[Json], *types: type) -> bool:
    return all(type(value) in types for value in values)


def key_text(key: Any) -> str:
    """A dict key of any type, as the text of a JSON key."""
    if type(key) is str:
        return key
    value = flatten(key).value
    return value if type(value) is str else dumps(value)


def flatten(tree: Any) -> Decoded:
    """Make plain JSON of a freshly parsed tree, in place, and gather the types of its parts."""
    if type(tree) in _SCALARS:
        return Decoded(tree, {})
    box = [tree]
    root: TypeTree = {}
    # A trail is (the parent's trail, a key); most containers never need their place in the types.
    pending: list[tuple[Any, Any]] = [(box, None)]
    while pending:
        container, trail = pending.pop()
        types = None
        for key, child in container.items() if type(container) is dict else enumerate(container):
            kind = type(child)
            if kind in _SCALARS:
                continue
            if kind is dict or kind is list:
                pending.append((child, (trail, key)))
            elif kind is Decoded:
                container[key] = child.value
                types = _subtree_at(root, trail) if types is None else types
                types[key] = child.types
            elif kind is bytes:
                container[key] = {"$bytes": base64.b64encode(child).decode()}
            else:
                container[key] = opaque(kind.__name__)
    return Decoded(box[0], root.get(0, {}))


def _subtree_at(root: TypeTree, trail: Any) -> TypeTree:
    """The part of the type tree for the container at `trail`, created if need be."""
    keys = []
    while trail is not None:
        trail, key = trail
        keys.append(key)
    for key in reversed(keys):
        root = root.setdefault(key, {})
    return root


def type_names(types: TypeTree, path: KeyPath = ()) -> Iterator[tuple[str, str]]:
    """The pointer and class of each object at, above and below `path`, except for messages."""
    found = []
    for depth, key in enumerate(path):
        found.append((path[:depth], types.get(None)))
        types = types.get(key, {})
    pending = [(path, types)]
    while pending:
        place, types = pending.pop()
        found.append((place, types.get(None)))
        pending += [((*place, key), types[key]) for key in reversed(types) if key is not None]
    for place, name in found:
        if name is not None and not name.startswith(
            ("langchain_core.messages", "langchain.schema")
        ):
            yield format_pointer(place), name
