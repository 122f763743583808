"""From an agent's own objects to JSON, without ever raising."""

import dataclasses
import math
import zlib
from collections import Counter
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from typing import Any

from unspool.recording.masking import MASKED, Mask
from unspool.values.types import Json, JsonObject

LABEL_KEY = "$python"
_REPR_KEPT = 500
_DEEPEST = 900
_HARMLESS_MODULES = ("datetime", "pathlib")
_WRITTEN_AS_TEXT = {("uuid", "UUID"), ("decimal", "Decimal")}


def plain(value: object, mask: Mask, *, wire: bool = False) -> Json:
    """A copy made of JSON alone. What JSON cannot hold becomes a label with its type's name.

    With a mask, a label leaves out the object's repr, which may show secrets. With `wire`, an
    SDK's model becomes what its API would send: aliases for names, and no null that was not given.
    """
    box: list[Json] = [None]
    pending: list[tuple[Json, Json, object, tuple[int, ...]]] = [(box, 0, value, ())]
    while pending:
        container, key, item, enclosing = pending.pop()
        try:
            converted = _one_level(item, enclosing, mask, wire)
        except Exception:  # Any object can raise anything; the agent must not pay for that.
            container[key] = _label(item, discreet=bool(mask.keys))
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


def _one_level(value: object, enclosing: tuple[int, ...], mask: Mask, wire: bool) -> Json:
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
    if type(value) not in (dict, list) and (text := _as_text(value)) is not None:
        return text
    if id(value) in enclosing or len(enclosing) >= _DEEPEST:
        return {LABEL_KEY: type(value).__qualname__, "repr": "(holds itself, or is too deep)"}
    if isinstance(value, list | tuple):
        return _without_named_secrets(value, list(value), mask)
    fields = _fields_of(value, mask, wire)
    converted = {_key_text(key): member for key, member in fields.items()}
    if len(converted) < len(fields):
        # Such as 1 and "1": neither value may be lost.
        uses = Counter(map(_key_text, fields))
        return {_distinct_key(key, uses): member for key, member in fields.items()}
    return converted


def _as_text(value: object) -> str | None:
    """Times, UUIDs and decimals, as pydantic writes them and reads them back."""
    if isinstance(value, date | time):
        text = value.isoformat()
        return text.removesuffix("+00:00") + "Z" if text.endswith("+00:00") else text
    # By name, so that an agent which uses neither does not import them.
    classes = {(each.__module__, each.__name__) for each in type(value).__mro__}
    return None if classes.isdisjoint(_WRITTEN_AS_TEXT) else str(value)


def _without_named_secrets(original: object, items: list[object], mask: Mask) -> list[object]:
    """A named tuple becomes an array, where a mask would no longer find its fields' names."""
    names = getattr(original, "_fields", None) if mask.keys else None
    if not names:
        return items
    return [MASKED if mask.hides(name) else item for name, item in zip(names, items, strict=True)]


def _dumped(model: Any, **options: bool) -> Json:
    try:
        return model.model_dump(mode="json", **options)
    except (TypeError, ValueError):  # It holds something that pydantic cannot write as JSON.
        return model.model_dump()


def _with_given_nulls(whole: Json, given: Json) -> Json:
    """`whole`, which has no nulls, with those of `given`."""
    if type(whole) is type(given) is dict:
        return given | {key: _with_given_nulls(each, given.get(key)) for key, each in whole.items()}
    if type(whole) is type(given) is list and len(whole) == len(given):
        return list(map(_with_given_nulls, whole, given))
    return whole


def _masked_like(original: object, dumped: Json, mask: Mask) -> Json:
    """Hide in a model's dump what only the model names: the fields of its named tuples."""
    if type(dumped) is list and isinstance(original, list | tuple) and len(dumped) == len(original):
        items = [_masked_like(*pair, mask) for pair in zip(original, dumped, strict=True)]
        return _without_named_secrets(original, items, mask)
    if type(dumped) is dict:
        members = original if isinstance(original, Mapping) else getattr(original, "__dict__", {})
        return {key: _masked_like(members.get(key), each, mask) for key, each in dumped.items()}
    return dumped


def _fields_of(value: object, mask: Mask, wire: bool) -> Mapping[object, object]:
    if isinstance(value, Mapping):
        return dict(value)  # In one step, since another thread may be adding keys.
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):
        fields = _dumped(value, by_alias=True, exclude_none=True) if wire else _dumped(value)
        if wire:
            fields = _with_given_nulls(fields, _dumped(value, by_alias=True, exclude_unset=True))
        if mask.keys:
            fields = _masked_like(value, fields, mask)
        return fields if isinstance(fields, Mapping) else {"root": fields}
    if hasattr(value, "__fields__") and callable(dump := getattr(value, "dict", None)):
        return dict(dump())
    raise TypeError


def _key_text(key: object) -> str:
    if type(key) is str:
        return key
    return _as_text(key) or str(key.value if isinstance(key, Enum) else key)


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
