"""From an agent's own objects to JSON, without ever raising."""

import dataclasses
import math
import zlib
from collections import Counter
from collections.abc import Mapping
from enum import Enum

from unspool.values.types import Json, JsonObject

LABEL_KEY = "$python"
_REPR_KEPT = 500
_DEEPEST = 900
_HARMLESS_MODULES = ("datetime", "decimal", "pathlib", "uuid")


def plain(value: object, *, discreet: bool = False) -> Json:
    """A copy made of JSON alone. What JSON cannot hold becomes a label with its type's name.

    With `discreet`, a label leaves out the object's repr, which may show secrets.
    """
    box: list[Json] = [None]
    pending: list[tuple[Json, Json, object, tuple[int, ...]]] = [(box, 0, value, ())]
    while pending:
        container, key, item, enclosing = pending.pop()
        try:
            converted = _one_level(item, enclosing)
        except Exception:  # Any object can raise anything; the agent must not pay for that.
            container[key] = _label(item, discreet=discreet)
            continue
        container[key] = converted
        if type(converted) in (dict, list):
            inside = (*enclosing, id(item))
            members = converted.items() if type(converted) is dict else enumerate(converted)
            pending += [
                (converted, name, child, inside)
                for name, child in members
                if not (child is None or type(child) in (bool, int, str))
            ]
    return box[0]


def _one_level(value: object, enclosing: tuple[int, ...]) -> Json:
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if id(value) in enclosing or len(enclosing) >= _DEEPEST:
        return {LABEL_KEY: type(value).__qualname__, "repr": "(holds itself, or is too deep)"}
    if isinstance(value, list | tuple):
        return list(value)
    fields = _fields_of(value)
    converted = {_key_text(key): member for key, member in fields.items()}
    if len(converted) < len(fields):
        # Such as 1 and "1": neither value may be lost.
        uses = Counter(map(_key_text, fields))
        return {_distinct_key(key, uses): member for key, member in fields.items()}
    return converted


def _fields_of(value: object) -> Mapping[object, object]:
    if isinstance(value, Mapping):
        return dict(value)  # In one step, since another thread may be adding keys.
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if callable(dump := getattr(value, "model_dump", None)):
        fields = dump()
        return fields if isinstance(fields, Mapping) else {"root": fields}
    if hasattr(value, "__fields__") and callable(dump := getattr(value, "dict", None)):
        return dict(dump())
    raise TypeError


def _key_text(key: object) -> str:
    return str(key.value if isinstance(key, Enum) else key)


def _distinct_key(key: object, uses: Counter[str]) -> str:
    text = _key_text(key)
    return text if type(key) is str or uses[text] == 1 else f"{text} ({type(key).__qualname__})"


def _label(value: object, *, discreet: bool) -> JsonObject:
    try:
        shown = repr(value)
    except Exception:
        shown = "(cannot be shown)"
    label = {LABEL_KEY: type(value).__qualname__}
    harmless = type(value) in (float, complex) or type(value).__module__ in _HARMLESS_MODULES
    if harmless or not discreet:
        label["repr"] = shown[:_REPR_KEPT]
    if label.get("repr") != shown:
        # What is left out must still show up as a change.
        label["checksum"] = f"{zlib.crc32(shown.encode('utf-8', 'backslashreplace')):08x}"
    return label
