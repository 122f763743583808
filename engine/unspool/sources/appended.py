"""A file that is appended to, and now and then rotated, replaced or overwritten."""

import contextlib
import re
import zlib
from collections import deque
from enum import Enum
from pathlib import Path

from xxhash import xxh3_128

from unspool.errors import SourceError
from unspool.sources.decoding import CHUNK_BYTES, COMPRESSED_ENDINGS, Decoder
from unspool.sources.folder import files_in
from unspool.sources.framing import is_whole_record
from unspool.sources.open_file import OpenFile, identity_of
from unspool.values.types import JsonObject

# Bytes already read are recognised by checksums of the start and by the last few, verbatim. The
# long checksum is tried only when the file has been touched without growing, or replaced.
_CHECKED_STARTS = (1 << 18, 1 << 23)
_CHECKED_END = 1024
_ROTATED_FILES_KNOWN = 32


class Rotation(Enum):
    """Why the bytes that follow do not continue the ones before."""

    ROTATED = "the file was rotated"
    REPLACED = "the file was replaced"
    REWRITTEN = "the file was replaced by another version"
    OVERWRITTEN = "the file was truncated or overwritten"


class AppendedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = self._checked = OpenFile(path, is_log=True)
        self._successors: deque[OpenFile] = deque()
        self._rotated: deque[tuple[OpenFile, int]] = deque(maxlen=_ROTATED_FILES_KNOWN)
        self.offset, self._start_sums = 0, [0, 0]
        self._start = self._end = self._earlier_start = b""
        # Of all the bytes read, for an index to be checked against.
        self.hashed = xxh3_128()
        self._paused = False
        # The file's time when it was last read to its end, with no successor in sight.
        self._written_at = self.file.status().st_mtime_ns

    @property
    def has_successor(self) -> bool:
        return bool(self._successors)

    def read(self) -> bytes | Rotation:
        """The next bytes; none when there is nothing new."""
        self.look_for_successor()
        if not self.file.held and self._successors:
            return self._move_on()
        if self._paused and not self._starts_the_same(self.file):
            return self._start_over()
        data = self.file.read(self.offset - len(self._end), len(self._end) + CHUNK_BYTES)
        if not data.startswith(self._end):
            return self._start_over()
        fresh = data[len(self._end) :]
        self._paused = not fresh
        if not fresh:
            if self._successors:
                return self._move_on()
            self._written_at = self.file.status().st_mtime_ns
            return b""
        for which, size in enumerate(_CHECKED_STARTS):
            if self.offset < size:
                start = fresh[: size - self.offset]
                self._start_sums[which] = zlib.crc32(start, self._start_sums[which])
        self._start += fresh[: _CHECKED_END - len(self._start)]
        self.offset += len(fresh)
        self.hashed.update(fresh)
        self._end = data[-_CHECKED_END:]
        return fresh

    def position(self) -> JsonObject:
        ends = {"start": self._start, "end": self._end, "start_sums": self._start_sums}
        return {"offset": self.offset, "hash": self.hashed.digest(), **ends}

    def go_on_from(self, position: JsonObject, hashed: xxh3_128) -> None:
        self.offset, self._start_sums = position["offset"], position["start_sums"]
        self._start, self._end, self.hashed = position["start"], position["end"], hashed

    def look_for_successor(self) -> None:
        """Hold on to each file that takes the name, so that none is lost while we are behind."""
        newest = self._successors[-1] if self._successors else self.file
        try:
            if identity_of(self.path.stat()) != newest.identity:
                self._successors.append(OpenFile(self.path, is_log=True))
        except (OSError, SourceError):
            return  # The name is absent for now; the old file may still grow.

    def take_late_writes(self) -> list[tuple[int, int]]:
        """For each rotated file that grew after it was drained: how many rotations ago that was,
        and by how many bytes.
        """
        late = []
        for position, (file, drained) in enumerate(list(self._rotated)):
            size = file.status().st_size if file.held else drained
            if size > drained:
                late.append((len(self._rotated) - position, size - drained))
            self._rotated[position] = (file, size)
        return late

    def skipped_file(self) -> Path | None:
        """After a turnover: a file that seems to have had the name in between, unseen."""
        known = {file.identity for file in (*self.held_files(), self.file)}
        stem, name = re.escape(self.path.stem), re.escape(self.path.name)
        rotated_name = re.compile(rf"{name}[._-].+|{stem}[._-]\d.*")
        period = range(self._written_at, self.file.status().st_mtime_ns + 1)
        for path in files_in(self.path.parent, 0):
            with contextlib.suppress(OSError):
                if rotated_name.fullmatch(path.name) and (status := path.stat()).st_size:
                    is_ours = identity_of(status) in known or self._is_compressed_copy(path)
                    if status.st_mtime_ns in period and not is_ours:
                        return path
        return None

    def _is_compressed_copy(self, path: Path) -> bool:
        if path.suffix not in COMPRESSED_ENDINGS or not self._earlier_start:
            return False
        with path.open("rb") as file, contextlib.suppress(SourceError):
            start = next(Decoder().push(file.read(CHUNK_BYTES)), b"")
            return start.startswith(self._earlier_start)
        return False

    def held_files(self) -> list[OpenFile]:
        """This file's past, present and future holders of the name that are still open."""
        rotated = (file for file, _ in self._rotated)
        return [file for file in (*rotated, self.file, *self._successors) if file.held]

    def _move_on(self) -> bytes | Rotation:
        successor = self._successors[0]
        start = successor.read(0, CHUNK_BYTES)
        # Writers often finish with the old file after creating the new one, and what the new one
        # means cannot be told before its first record.
        if len(self._successors) == 1 and not _has_begun(start):
            return b""
        if not start:
            self._successors.popleft().release()
            return self._move_on()
        renamed = self.file.held and self.file.status().st_nlink > 0
        if renamed:
            self._rotated.append((self.file, self.offset))
        self.file = self._successors.popleft()
        same_end = self.file.read(self.offset - len(self._end), len(self._end)) == self._end
        if not renamed and same_end and self._starts_the_same(self.file):
            return self.read()
        # A shorter or edited copy holds records that were shown, so it continues nothing.
        is_copy = bool(self._start) and self._start.startswith(start[: len(self._start)])
        self._rewind()
        if renamed:
            return Rotation.ROTATED
        return Rotation.REWRITTEN if is_copy else Rotation.REPLACED

    def _start_over(self) -> bytes | Rotation:
        if not self.file.status().st_size:
            self._paused = True
            return self._move_on() if self._successors else b""
        self._rewind()
        return Rotation.OVERWRITTEN

    def _starts_the_same(self, file: OpenFile) -> bool:
        thorough = file is not self._checked or file.status().st_size <= self.offset
        self._checked = file
        start = file.read(0, min(self.offset, _CHECKED_STARTS[thorough]))
        return zlib.crc32(start) == self._start_sums[thorough]

    def _rewind(self) -> None:
        self._earlier_start, self.hashed = self._start, xxh3_128()
        self.offset, self._start_sums = 0, [0, 0]
        self._start = self._end = b""
        self._paused = False


def _has_begun(start: bytes) -> bool:
    return b"\n" in start or len(start) == CHUNK_BYTES or is_whole_record(start)
