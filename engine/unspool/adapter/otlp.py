"""The JSON of OTLP: batches, and the ids, times, attributes and status of their spans.

Generic protobuf converters write ids in base64, enums by name and perhaps keys in snake case. Those
are read too.
"""

import re
from base64 import b64decode
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.sources.protobuf import DAMAGE_KEY
from unspool.values.codec import dumps
from unspool.values.fields import as_object, lenient, optional, whole_number
from unspool.values.preview import one_line, preview
from unspool.values.times import from_unix
from unspool.values.types import Json, JsonObject, KeyPath

__all__ = [
    "DAMAGE_KEY",
    "Envelope",
    "envelope_of",
    "events_of",
    "is_batch",
    "is_span",
    "one_line",
    "span_attributes",
    "spans_in",
    "time_text",
    "trace_ids_in",
]

# Grafana Tempo says `batches`, and OTLP before 0.15 said `instrumentationLibrarySpans`.
_RESOURCE_KEYS = ("resourceSpans", "resource_spans", "batches")
_SCOPE_KEYS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_OTHER_SIGNALS = ("resourceLogs", "resourceMetrics", "resourceProfiles")
_TRACE_ID = re.compile(r'"trace_?[iI]d":\s*"([0-9a-fA-F]{32}|[0-9a-zA-Z+/]{22}==)"')
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,20}")
_TRACE_ID_BYTES, _SPAN_ID_BYTES = 16, 8
_DEEPEST_VALUE = 200
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"


class Envelope(NamedTuple):
    """What a span says apart from its attributes. Ids are in hex, and times in nanoseconds."""

    trace: str
    id: str
    parent: str | None
    name: str
    start: int
    end: int
    # None unless its status is an error.
    error: str | None
    # How many attributes its writer dropped.
    dropped: int
    # None unless it has both of its times.
    seconds: float | None


def is_batch(record: Json) -> bool:
    """Whether this is an export request, of traces or of another signal."""
    if type(record) is not dict:
        return False
    if first := lenient(record, "batches", list):
        return any(lenient(first[0], key, list) for key in _SCOPE_KEYS)
    return any(type(record.get(key)) is list for key in (*_RESOURCE_KEYS[:2], *_OTHER_SIGNALS))


def spans_in(record: Json) -> list[tuple[KeyPath, Json]] | None:
    """Each span of a batch, with its path; None if the record is no batch of spans."""
    if type(record) is not dict or record.keys().isdisjoint(_RESOURCE_KEYS):
        return None
    return [
        ((*outer, *middle, *inner), span)
        for outer, resource in _items(record, _RESOURCE_KEYS)
        for middle, scope in _items(resource, _SCOPE_KEYS)
        for inner, span in _items(scope, ("spans",))
    ]


def _items(holder: Json, keys: tuple[str, ...]) -> Iterator[tuple[KeyPath, Json]]:
    for key in keys:
        for at, item in enumerate(optional(holder, key, list) or ()):
            yield (key, at), item


def trace_ids_in(damaged: Json) -> list[str]:
    """The traces that a damaged span names, or the text of a damaged line."""
    named = _TRACE_ID.findall(damaged if type(damaged) is str else dumps(damaged))
    found = (_id({"traceId": each}, "traceId", _TRACE_ID_BYTES) for each in named)
    return list(dict.fromkeys(filter(None, found)))


def is_span(record: Json) -> bool:
    return type(record) is dict and _get(record, "spanId") is not None


def envelope_of(span: Json) -> Envelope:
    """Raises `BadRecord`."""
    trace = _id(as_object(span, "a span"), "traceId", _TRACE_ID_BYTES)
    id, parent = _id(span, "spanId", _SPAN_ID_BYTES), _id(span, "parentSpanId", _SPAN_ID_BYTES)
    if trace is None or id is None:
        raise BadRecord(f"a span has no '{'spanId' if trace else 'traceId'}'")
    start, end = _count(span, "startTimeUnixNano"), _count(span, "endTimeUnixNano")
    name, dropped = optional(span, "name", str) or "", _count(span, "droppedAttributesCount")
    seconds = (end - start) / 1e9 if 0 < start <= end else None
    start, end = start or end, max(start, end)
    return Envelope(trace, id, parent, name, start, end, _error(span), dropped, seconds)


@cache
def _snake_case(key: str) -> str:
    return re.sub("([A-Z])", r"_\1", key).lower()


def _get(holder: JsonObject, key: str) -> Json:
    return holder[key] if key in holder else holder.get(_snake_case(key))


def _id(span: JsonObject, key: str, size: int) -> str | None:
    """None for an id that is absent, empty or all zeros."""
    if (text := _get(span, key)) in (None, ""):
        return None
    try:
        data = bytes.fromhex(text) if len(text) == 2 * size else b64decode(text, validate=True)
    except (TypeError, ValueError):
        data = b""
    if len(data) != size:
        raise BadRecord(f"a span's '{key}' must be {2 * size} hex digits, not {preview(text, 40)}")
    return data.hex() if any(data) else None


def _integer(value: Json) -> Json:
    is_digits = type(value) is str and _WHOLE_NUMBER.fullmatch(value)
    return int(value) if is_digits else whole_number(value)


def _count(span: JsonObject, key: str) -> int:
    value = _integer(_get(span, key) or 0)
    if type(value) is not int or not 0 <= value < 2**64:
        raise BadRecord(f"a span's '{key}' must be a whole number, not {preview(value, 40)}")
    return value


def _error(span: JsonObject) -> str | None:
    status = optional(span, "status", dict) or {}
    if status.get("code") not in (2, "2", "STATUS_CODE_ERROR"):
        return None
    raised = [each for name, each in events_of(span) if name == "exception"]
    told = (lenient(e, f"exception.{key}", str) for e in raised[-1:] for key in ("message", "type"))
    return lenient(status, "message", str) or next(filter(None, told), "the span failed")


def events_of(span: Json) -> list[tuple[str, JsonObject]]:
    """The name and attributes of each."""
    events = optional(span, "events", list) or ()
    return [(optional(each, "name", str) or "", _attributes(each)) for each in events]


def span_attributes(span: Json) -> JsonObject:
    """Its own, and those of the event in which GenAI may put a call's messages instead."""
    details = (each for name, each in events_of(span) if name == _DETAILS_EVENT)
    return next(details, {}) | _attributes(span)


def _attributes(holder: Json, key: str = "attributes", depth: int = 0) -> JsonObject:
    """Attributes as plain JSON. Raises `BadRecord`."""
    found = {}
    for pair in optional(holder, key, list) or ():
        if type(pair) is not dict or type(name := pair.get("key", "")) is not str:
            raise BadRecord(f"an attribute must have a key and a value, not {preview(pair, 40)}")
        found[name] = _value(pair.get("value"), depth)
    return found


def _value(value: Json, depth: int) -> Json:
    """One of a type that is not known stays as it is."""
    if type(value) is not dict or len(value) != 1 or depth > _DEEPEST_VALUE:
        return None if value == {} else value
    [(kind, inner)] = value.items()
    match kind.removesuffix("Value").removesuffix("_value"):
        case "string" | "bool" | "double" | "bytes":
            return inner
        case "int":
            return _integer(inner)
        case "array":
            return [_value(each, depth + 1) for each in lenient(inner, "values", list) or ()]
        case "kvlist":
            return _attributes(inner, "values", depth + 1)
    return value


def time_text(nanoseconds: int) -> str | None:
    """RFC 3339; None for a time that was not set."""
    return from_unix(nanoseconds // 1000 / 1e6) if nanoseconds else None
