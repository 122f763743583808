"""One version of a thread: its fields, their lines, and what is wrong with them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from unspool.errors import BadRecord
from unspool.formats.tirea import layout
from unspool.formats.tirea.provenance import Provenance
from unspool.formats.tirea.runtime import whole
from unspool.sources.document import Document, read_document
from unspool.values.codec import loads
from unspool.values.fields import lenient, optional, present, required
from unspool.values.types import Json, JsonObject

LISTS = ("messages", "patches")
_REQUIRED: dict[str, type] = {"id": str, "messages": list, "patches": list}
_OPTIONAL: dict[str, type] = {"resource_id": str, "parent_thread_id": str, "metadata": dict}


class Unreadable(NamedTuple):
    """Stands in a list for an item that is not JSON."""

    text: str
    cause: str


class Version:
    """Without `data`, the thread was found inside a record, and all of it counts as on `line`."""

    def __init__(self, fields: JsonObject, line: int | None, data: bytes | None = None) -> None:
        self.fields = fields
        self.faults: list[tuple[int | None, str]] = []
        self._line = line
        self._data = data if data and b"\n" in data.strip() else None
        self._members = layout.members_of(self._data) if self._data else None
        self._document: Document | None = None

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Whatever is whole in `data`. `faults` says what is not."""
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
        return whole(self.fields, "_version") or 0

    @property
    def metadata(self) -> JsonObject:
        return lenient(self.fields, "metadata", dict) or {}

    @property
    def provenance(self) -> Provenance:
        return Provenance.of(self.metadata)

    @property
    def header(self) -> JsonObject:
        return {key: value for key, value in self.fields.items() if key not in LISTS}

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
            if lines := layout.last_item_lines(self._data, self._members[key], length, count):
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
            if key in LISTS and data.startswith(b"[", span.start):
                damage_is_a_step |= self._salvage_items(data, document, key, span, damage[0])
            elif key not in self.fields or span.line <= damage[0]:
                try:
                    self.fields[key] = loads(layout.text_of(data, span))
                except BadRecord:
                    self.fields.pop(key, None)
                    if span.line > damage[0]:
                        self.faults.append((span.line, f"'{key}' is not valid JSON"))
        if not damage_is_a_step:
            self.faults.insert(0, damage)
        elif "state" not in self.fields and not self.faults:
            self.faults.append((data.count(b"\n") + 1, "the file ends before the thread's state"))

    def _salvage_items(
        self, data: bytes, document: Document, key: str, array: layout.Span, damaged_line: int
    ) -> bool:
        """Read each item by itself. Returns whether an unreadable one holds `damaged_line`."""
        items: list[Json] = []
        lines, found = [], False
        for span in layout.items_of(data, array):
            text = layout.text_of(data, span)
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
