"""States that change a top-level key at a time, and what formats of such states need with them."""

from collections.abc import Iterable

from unspool.adapter.patches import write_summary
from unspool.model.origin import Origin
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.values.equality import equal
from unspool.values.fields import as_object
from unspool.values.pointer import format_pointer
from unspool.values.preview import clip, one_line
from unspool.values.times import from_unix, to_unix
from unspool.values.types import MISSING, JsonObject

__all__ = [
    "Origin",
    "apply_delta",
    "as_object",
    "clip",
    "delta_between",
    "describe_delta",
    "equal",
    "from_unix",
    "one_line",
    "to_unix",
]


def apply_delta(doc: Doc, delta: JsonObject, removed: Iterable[str] = ()) -> None:
    for key, value in delta.items():
        doc.state.set((key,), value)
    for key in removed:
        if key in doc.state.value:
            doc.state.delete((key,))


def delta_between(before: JsonObject, after: JsonObject) -> tuple[JsonObject, list[str]]:
    """The keys to set, with their values, and the keys to remove."""
    delta = {k: v for k, v in after.items() if k not in before or not equal(before[k], v)}
    return delta, [key for key in before if key not in after]


def describe_delta(delta: JsonObject, removed: Iterable[str] = ()) -> Description:
    writes = [("set", format_pointer([key]), value) for key, value in delta.items()]
    summary = write_summary(writes + [("remove", format_pointer([k]), MISSING) for k in removed])
    overwrites = any(type(value) in (dict, list) for value in delta.values())
    return Description(
        summary, content=list(delta.values()), overwrite=summary if overwrites else None
    )
