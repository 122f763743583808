"""OpenTelemetry traces in protobuf, turned into the JSON that OTLP also defines."""

import re
from base64 import b64decode
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from unspool.errors import BadRecord, SourceError
from unspool.values import limits
from unspool.values.codec import dumps
from unspool.values.types import Json, JsonObject

# The only key of a line that stands for bytes that could not be decoded. It holds the cause.
DAMAGE_KEY = "protobufDamage"
_TRACE_MODULE = "opentelemetry.proto.trace.v1.trace_pb2"
_ID_KEYS = ("traceId", "spanId", "parentSpanId")
# The collector's file exporter puts a length of this many bytes before each request.
_PREFIX_BYTES = 4
# The tags of length-delimited fields 1, 2 and 3.
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A
# The tag that leads inward from a request, from its resource spans, and from their scope spans.
_WAY_TO_A_SPAN = (_FIRST, _SECOND, _SECOND)
_ID_FIELDS = {(_FIRST, 16), (_SECOND, 8)}
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_PLAIN_JSON = re.compile(rb"\s*[{\[][\s -~]+")


def traces_class() -> Any:
    """The message class of a file of traces, which is also that of an export request."""
    try:
        return import_module(_TRACE_MODULE).TracesData
    except ImportError:
        advice = "install it with: pip install 'unspool[otlp]'"
        raise SourceError(f"OTLP in protobuf needs the otlp extra; {advice}") from None


def request_as_json(data: bytes) -> JsonObject:
    """One export request. Raises `BadRecord`."""
    request = _decode(traces_class(), data)
    for resource in request.get("resourceSpans", ()):
        for scope in resource.get("scopeSpans", ()):
            for span in scope.get("spans", ()):
                _spell_ids_in_hex(span)
    return request


def status_with(message: str) -> bytes:
    """A `google.rpc.Status`. A span's status has its message in the same field."""
    status = import_module(_TRACE_MODULE).Status(message=message.encode(errors="replace"))
    data: bytes = status.SerializeToString()
    return data


def _decode(message_class: Any, data: bytes) -> JsonObject:
    as_dict = import_module("google.protobuf.json_format").MessageToDict
    try:
        message = message_class.FromString(data)
    except (import_module("google.protobuf.message").DecodeError, UnicodeDecodeError):
        raise BadRecord("not valid OTLP protobuf") from None
    decoded: JsonObject = as_dict(message, use_integers_for_enums=True)
    return decoded


def _spell_ids_in_hex(span: JsonObject) -> None:
    """OTLP departs from protobuf's usual JSON, which has base64."""
    for holder in (span, *span.get("links", ())):
        holder |= {key: b64decode(holder[key]).hex() for key in _ID_KEYS if key in holder}


def _varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """A number and where it ends. Raises `IndexError` if the data ends first."""
    value = 0
    for count in range(_LONGEST_VARINT):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value, at + count + 1
    raise BadRecord("a number has no end")


def _field(data: bytes | bytearray, at: int) -> tuple[int, int, int]:
    """The tag of the field at `at`, and where its content starts and ends."""
    tag, start = _varint(data, at)
    wire_type = tag & 7
    if tag < 8 or wire_type not in (0, 2, *_FIXED_SIZES):
        raise BadRecord("no field starts there")
    if wire_type in _FIXED_SIZES:
        return tag, start, start + _FIXED_SIZES[wire_type]
    value, after = _varint(data, start)
    return (tag, after, after + value) if wire_type else (tag, start, after)


def is_traces(head: bytes) -> bool | None:
    """Whether a source that starts like this holds traces. None if more must be seen first.

    There are no magic bytes, so this looks for a first span that has both of its ids.
    """
    try:
        at, limit = _PREFIX_BYTES if _has_prefix(head) else 0, limits.DECOMPRESSED_BYTES
        if head[at] != _FIRST:
            return False
        for inward in _WAY_TO_A_SPAN:
            tag = None
            while tag != inward:
                if head[at] not in (_FIRST, _SECOND, _THIRD):
                    return False
                tag, start, end = _field(head, at)
                # Text may start with line feeds, which are `_FIRST`. It must not be kept waiting.
                if end > limit or (tag == _FIRST and start < end and head[start] >= ord(" ")):
                    return False
                at, limit = (start, end) if tag == inward else (end, limit)
        ids: set[tuple[int, int]] = set()
        while at < limit and not ids >= _ID_FIELDS:
            tag, start, at = _field(head, at)
            ids.add((tag, at - start))
        return ids >= _ID_FIELDS
    except IndexError:
        return (
            None if len(head) < limits.RECORD_BYTES and not _PLAIN_JSON.fullmatch(head) else False
        )
    except BadRecord:
        return False


def _has_prefix(head: bytes) -> bool:
    return head[0] < _FIRST


class SpanLines:
    """Takes export requests in pieces, and gives a line of OTLP JSON for each span.

    So a damaged span costs only itself, and a file that is cut short keeps its earlier spans.
    """

    def __init__(self, head: bytes) -> None:
        traces_class()
        self._span_class = import_module(_TRACE_MODULE).Span
        self._is_prefixed = _has_prefix(head)
        self._held = bytearray()
        # Where in the source `_held` starts, and where each message that is open there ends.
        self._offset = 0
        self._ends: list[int] = []
        self._is_lost = False

    def push(self, data: bytes) -> bytes:
        if self._is_lost:
            return b""
        self._held += data
        return b"".join(map(_line, self._records()))

    def finish(self) -> bytes:
        if self._is_lost or not (self._held or self._ends):
            return b""
        self._is_lost, size = True, self._offset + len(self._held)
        return _line({DAMAGE_KEY: f"the protobuf data ends early, after {size:,} bytes"})

    def _records(self) -> Iterator[Json]:
        while self._held:
            try:
                start, end = self._next_field()
            except IndexError:
                return
            except BadRecord as error:
                self._is_lost = True
                cause = f"the protobuf data cannot be read from byte {self._offset:,} on: {error}"
                yield {DAMAGE_KEY: cause}
                return
            if start is not None:
                yield self._span(bytes(self._held[start:end]))
            del self._held[:end]
            self._offset += end
            while self._ends and self._ends[-1] == self._offset:
                self._ends.pop()

    def _next_field(self) -> tuple[int | None, int]:
        """Where a span starts, if one comes next, and how many bytes to move on by."""
        held, depth = self._held, len(self._ends) - self._is_prefixed
        if depth < 0:
            if len(held) < _PREFIX_BYTES:
                raise IndexError
            self._ends.append(self._offset + _PREFIX_BYTES + int.from_bytes(held[:_PREFIX_BYTES]))
            return None, _PREFIX_BYTES
        tag, start, end = _field(held, 0)
        if self._ends and self._offset + end > self._ends[-1]:
            raise BadRecord("a field is longer than the message that holds it")
        is_inward = tag == _WAY_TO_A_SPAN[depth]
        if is_inward and depth < len(_WAY_TO_A_SPAN) - 1:
            self._ends.append(self._offset + end)
            return None, start
        if end > limits.RECORD_BYTES:
            limit = limits.in_mebibytes(limits.RECORD_BYTES)
            raise BadRecord(f"a field is longer than the limit of {limit}")
        if end > len(held):
            raise IndexError
        return start if is_inward else None, end

    def _span(self, data: bytes) -> Json:
        try:
            span = _decode(self._span_class, data)
        except BadRecord as error:
            return {DAMAGE_KEY: f"the span at byte {self._offset:,} is {error}"}
        _spell_ids_in_hex(span)
        return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def _line(record: Json) -> bytes:
    return f"{dumps(record)}\n".encode()
