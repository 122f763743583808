"""A fork's history: pointed at in its parent's file, or copied from there."""

import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from unspool.adapter import BadRecord, Context
from unspool.adapter.files import first_records, read_start
from unspool.adapter.reader import Ref, Work
from unspool.errors import SourceError
from unspool.formats.codex import lines, sessions
from unspool.formats.codex.lines import Line
from unspool.values.codec import dumps
from unspool.values.fields import lenient
from unspool.values.preview import clip
from unspool.values.times import to_unix
from unspool.values.types import Json, JsonObject


class Prefix(NamedTuple):
    """The start of an ancestor's file. It ends at an ordinal or, in a file with none, a byte."""

    path: Path
    meta: JsonObject
    end_ordinal: int | None
    end_byte: int | None

    def records(self, context: Context) -> Iterator[tuple[Ref, Json]]:
        """The lines of the prefix. Raises `SourceError` at the end if the file is too short."""
        ordinal = -1
        for ref, record in context.records_in(self.path, self.end_byte):
            known = lenient(record, "ordinal", int)
            ordinal = ordinal + 1 if known is None else known
            if self.end_ordinal is not None and ordinal >= self.end_ordinal:
                return
            yield ref, record
        if self.end_ordinal is not None and ordinal + 1 < self.end_ordinal:
            raise SourceError(f"it ends before ordinal {self.end_ordinal - 1}")


class Dependency(NamedTuple):
    """Another rollout, as it was when a fork's history was worked out from it."""

    path: str
    size: int
    checksum: int
    # Lines that are added to it change nothing for the fork.
    may_grow: bool

    @classmethod
    def on(cls, path: Path, *, may_grow: bool) -> "Dependency":
        data = read_start(path, sys.maxsize)
        return cls(str(path.absolute()), len(data), zlib.crc32(data), may_grow)

    def check(self) -> None:
        try:
            data = read_start(Path(self.path), self.size + (not self.may_grow))
        except SourceError as error:
            raise BadRecord(f"{self.path}, which a fork goes on from: {error}") from None
        if (len(data), zlib.crc32(data)) != (self.size, self.checksum):
            raise BadRecord(f"{self.path}, which a fork goes on from, has changed")


def prefixes_of(meta: JsonObject, path: Path) -> tuple[list[Prefix], str | None]:
    """The prefixes that a fork's `history_base` leads to, oldest first, and why any are missing."""
    prefixes: list[Prefix] = []
    seen = {path.absolute()}
    while (base := lenient(meta, "history_base", dict)) is not None:
        thread_id = lenient(base, "thread_id", str)
        end_ordinal = lenient(base, "end_ordinal_exclusive", int)
        end_byte = lenient(base, "end_byte_offset", int)
        if not thread_id or (end_ordinal is None and (end_byte is None or end_byte < 0)):
            return prefixes, "'history_base' does not say which thread and how much of it"
        found = sessions.find_rollout(thread_id, path, seen)
        if found is None:
            loops = any(sessions.header_of(each).get("id") == thread_id for each in seen)
            trouble = "leads back to this fork in a loop" if loops else "is missing"
            return prefixes, f"the rollout of parent thread {clip(thread_id, 60)} {trouble}"
        # Ordinals outlive a change of line endings or of encoding, which offsets do not.
        if end_ordinal is not None and any("ordinal" in each for each in first_records(found)):
            end_byte = None
        meta = sessions.header_of(found)
        by_ordinal = end_ordinal if end_byte is None else None
        prefixes.insert(0, Prefix(found, meta, by_ordinal, end_byte))
        seen.add(found.absolute())
    return prefixes, None


class CopiedPrefix:
    """Tells the lines that a fork copied from its parent from its own."""

    def __init__(self, header: JsonObject) -> None:
        self._meta = meta = lines.read_line(header).payload
        made = lenient(meta, "timestamp", str) or lenient(header, "timestamp", str)
        self._made_at = to_unix(made)
        self._parent_lines: set[int] = set()
        self.ended = False
        # A sub-agent may have copied nothing, and still write lines just like its parent's.
        self._may_be_fresh = "forked_from_id" not in meta

    @property
    def needs_parent(self) -> bool:
        """Whether later lines may still have to be compared with the parent's."""
        return bool(self._parent_lines) and not self.ended

    def predates_fork(self, record: Json) -> bool:
        written_at = to_unix(lenient(record, "timestamp", str))
        return written_at is not None and self._made_at is not None and written_at < self._made_at

    def read_parent(self, context: Context, path: Path) -> Work:
        """Learn the parent's lines, which shows the copies even where they were given new times."""
        for _, record in context.records_in(path):
            try:
                self._parent_lines.add(_fingerprint(lines.read_line(record)))
            except BadRecord:
                continue
            yield None

    def holds(self, record: Json, line: Line) -> bool:
        """Whether the line is a copy. Call it once for each line, in order."""
        if line.type == "token_usage_record" and "thread_id" in line.payload:
            return bool(line.payload["thread_id"] != self._meta.get("id"))
        if self.ended:
            return False
        known = self._parent_lines
        if self.predates_fork(record) or (known and _fingerprint(line) in known):
            return True
        # A copy may have been edited, or have lines added, without the copying being over.
        self.ended = line.is_event("token_count") and line.payload.get("info") is not None
        is_own_turn = line.is_event("task_started", "turn_started") or line.announces_prompt
        self.ended |= self._may_be_fresh and (is_own_turn or line.is_from_model)
        return False


def _fingerprint(line: Line) -> int:
    return hash(dumps(line.payload))
