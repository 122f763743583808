"""Parsing a thread file, with line numbers, and salvaging a damaged one."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

from unspool.adapter import BadRecord
from unspool.adapter.files import Document, read_document, read_start
from unspool.errors import SourceError
from unspool.formats.tirea.records import Provenance, u64_field
from unspool.values import limits
from unspool.values.codec import loads
from unspool.values.fields import lenient, optional, present, required
from unspool.values.types import Json, JsonObject

_LISTS = ("messages", "patches")
_REQUIRED: dict[str, type] = {"id": str, "messages": list, "patches": list}
_OPTIONAL: dict[str, type] = {"resource_id": str, "parent_thread_id": str, "metadata": dict}
_LISTED_KEYS = ("id", "parent_thread_id", "metadata")
_START = re.compile(rb'\{\r?\n  "')
_MEMBER = re.compile(rb'\n  "([^"\\\n]*)": ?')
_ITEM = re.compile(rb"\n    [^ }\]\r\n]")
_OBJECT_ITEM = b"\n    {"
_SEPARATORS = b", \t\r\n"


class Span(NamedTuple):
    """A range of bytes, and the line that it starts on."""

    start: int
    end: int
    line: int


class Unreadable(NamedTuple):
    """A placeholder for a message or patch that is not valid JSON."""

    text: str
    cause: str


class Version:
    """One version of a thread: its fields, their lines, and what is wrong with them.

    Without `data`, the thread was found inside a record, and all of it counts as on `line`.
    """

    def __init__(self, fields: JsonObject, line: int | None, data: bytes | None = None) -> None:
        self.fields = fields
        self.faults: list[tuple[int | None, str]] = []
        self._line = line
        self._data = data if data and b"\n" in data.strip() else None
        self._members = _members_of(self._data) if self._data else None
        self._document: Document | None = None

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Read all that is undamaged in `data`. `faults` lists the rest."""
        try:
            fields = loads(data)
        except BadRecord:
            fields = None
        version = cls(fields if type(fields) is dict else {}, 1, data)
        if type(fields) is not dict:
            version._salvage(data)
        return version

    def check(self) -> None:
        """Add the faults of fields that are missing or mistyped."""
        damaged = bool(self.faults)
        for key in ("state", *_REQUIRED, *_OPTIONAL):
            try:
                if key in _OPTIONAL:
                    optional(self.fields, key, _OPTIONAL[key])
                elif key in self.fields or not damaged:
                    present(self.fields, key)
                    if key in _REQUIRED:
                        required(self.fields, key, _REQUIRED[key])
            except BadRecord as error:
                self.faults.append((self.line_of(key), f"bad thread: {error}"))

    @property
    def number(self) -> int:
        """How many commits the store has made."""
        return u64_field(self.fields, "_version") or 0

    @property
    def metadata(self) -> JsonObject:
        return lenient(self.fields, "metadata", dict) or {}

    @property
    def provenance(self) -> Provenance:
        return Provenance.of(self.metadata)

    @property
    def header(self) -> JsonObject:
        return {key: value for key, value in self.fields.items() if key not in _LISTS}

    def items(self, key: str) -> list[Json]:
        return lenient(self.fields, key, list) or []

    def line_of(self, key: str) -> int | None:
        if self._members and key in self._members:
            return self._members[key].line
        document = self._scanned() if key in self.fields else None
        return document.member_lines.get(key, self._line) if document else self._line

    def last_lines(self, key: str, count: int) -> Sequence[int | None]:
        """The lines of the last `count` items of a list."""
        if not count:
            return ()
        if self._data and self._members and key in self._members and not self._document:
            length = len(self.items(key))
            if lines := _last_item_lines(self._data, self._members[key], length, count):
                return lines
        document = self._scanned()
        known = document.item_lines.get(key, []) if document else []
        return known[-count:] if len(known) >= count else [self._line] * count

    def _scanned(self) -> Document | None:
        if self._data and not self._document:
            self._document = read_document(self._data)
        return self._document

    def _salvage(self, data: bytes) -> None:
        self._document = document = read_document(data)
        damage = document.damage or (1, "not valid JSON")
        self.fields, members = document.value, self._members or {}
        damage_is_a_step = False
        for key, span in members.items() if "extra data" not in damage[1] else ():
            if key in _LISTS and data.startswith(b"[", span.start):
                damage_is_a_step |= self._salvage_items(data, document, key, span, damage[0])
            elif key not in self.fields or span.line <= damage[0]:
                try:
                    self.fields[key] = loads(_text_of(data, span))
                except BadRecord:
                    self.fields.pop(key, None)
                    if span.line > damage[0]:
                        self.faults.append((span.line, f"'{key}' is not valid JSON"))
        if not damage_is_a_step:
            self.faults.insert(0, damage)
        elif "state" not in self.fields and not self.faults:
            self.faults.append((data.count(b"\n") + 1, "the file ends before the thread's state"))

    def _salvage_items(
        self, data: bytes, document: Document, key: str, array: Span, damaged_line: int
    ) -> bool:
        """Read each item by itself. Returns whether an unreadable one holds `damaged_line`."""
        items: list[Json] = []
        lines, found = [], False
        for span in _items_of(data, array):
            text = _text_of(data, span)
            try:
                items.append(loads(text))
                lines.append(span.line)
            except BadRecord as error:
                if span.end == len(data):
                    break
                line, cause = read_document(text).damage or (1, str(error))
                items.append(Unreadable(text.decode(errors="backslashreplace"), cause))
                lines.append(span.line + line - 1)
                found |= span.line <= damaged_line <= span.line + text.count(b"\n") + 1
        if len(items) >= len(self.items(key)):
            self.fields[key], document.item_lines[key] = items, lines
            return found
        return False


def listed_members(path: Path) -> JsonObject:
    """The id, parent and metadata of a thread, found without parsing the messages before them."""
    try:
        data = read_start(path, limits.RECORD_BYTES)
        members = _members_of(data) or {}
        listed = (key for key in _LISTED_KEYS if key in members)
        return {key: loads(_text_of(data, members[key])) for key in listed}
    except (SourceError, BadRecord):
        return {}


# Finding things by indentation, as tirea's store lays a file out. JSON strings hold no raw line
# breaks, so a line's indentation gives its depth. That yields line numbers without a second parse,
# and a way to go on after a damaged item.


def _members_of(data: bytes) -> dict[str, Span] | None:
    """Where the value of each top-level member is; None if the file is laid out another way."""
    if not _START.match(data):
        return None
    found = list(_MEMBER.finditer(data))
    closer = data.rfind(b"\n}", found[-1].end()) if found else -1
    ends = [each.start() for each in found[1:]] + [len(data) if closer < 0 else closer]
    members, line, counted_to = {}, 1, 0
    for member, end in zip(found, ends, strict=False):
        line += data.count(b"\n", counted_to, member.end())
        counted_to = member.end()
        members[member[1].decode(errors="replace")] = Span(member.end(), end, line)
    return members


def _text_of(data: bytes, span: Span) -> bytes:
    return data[span.start : span.end].rstrip(_SEPARATORS)


def _last_item_lines(data: bytes, array: Span, length: int, count: int) -> list[int] | None:
    """The lines of the last `count` items of an array of `length` objects, if it has that many."""
    if data.count(_OBJECT_ITEM, array.start, array.end) != length:
        return None
    lines, at = [], array.end
    line = array.line + data.count(b"\n", array.start, array.end)
    for _ in range(count):
        start = data.rfind(_OBJECT_ITEM, array.start, at)
        line -= data.count(b"\n", start, at)
        lines.append(line + 1)
        at = start
    return lines[::-1]


def _items_of(data: bytes, array: Span) -> list[Span]:
    """The items of an array, whole or not."""
    starts = [each.end() - 1 for each in _ITEM.finditer(data, array.start, array.end)]
    closer = data.rfind(b"\n  ]", starts[-1], array.end) if starts else -1
    items, line, counted_to = [], array.line, array.start
    for start, end in pairwise([*starts, array.end if closer < 0 else closer]):
        line += data.count(b"\n", counted_to, start)
        counted_to = start
        items.append(Span(start, end, line))
    return items
