"""Requests and responses as numbered pieces, so that a log holds each message and text once.

docs/log-format.md describes the stored form. `Packer` writes it, and `PieceTable` reads it.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import orjson
from xxhash import xxh3_128_intdigest

from unspool.errors import BadPointer, BadRecord
from unspool.values.cache import LruCache
from unspool.values.codec import dumps
from unspool.values.fields import lenient, required
from unspool.values.pointer import format_pointer, lookup, parse_pointer
from unspool.values.types import MISSING, Json, JsonObject, KeyPath

# A shorter text takes less room than a reference to it.
SHORTEST_SHARED_TEXT = 48
_TEXT = "$text"
# An object's own key of this shape is stored with one more $ in front.
_LIKE_TEXT = re.compile(r"\$+text")
_SPELLINGS: dict[str, Callable[[Json], str]] = {"compact": dumps, "spaced": json.dumps}
_PIECES_CACHED = 20_000
_HISTORIES_CACHED = 200
# Reading a request reads at most this many earlier ones.
_LONGEST_CHAIN = 50
_LINES_SEARCHED_FOR_A_PART = 8
_LONGEST_HISTORY = 1_000_000
_LOST = "a line that holds a part of it is damaged or missing"

Place = TypeVar("Place")


def encoded(value: Json) -> bytes:
    """JSON text for hashing. It is quick, and writes NaN as null."""
    try:
        return orjson.dumps(value)
    except TypeError:  # A huge integer, a lone surrogate, or deep nesting.
        return dumps(value).encode()


def digest(value: Json) -> int:
    return xxh3_128_intdigest(encoded(value))


def is_inline(member: Json) -> bool:
    """Whether a member of a body is stored in place, and not as a piece."""
    if type(member) is str:
        return len(member) < SHORTEST_SHARED_TEXT
    return type(member) not in (dict, list)


class Packer:
    """Numbers the lines and pieces of one run. It remembers hashes, and few texts."""

    def __init__(self) -> None:
        self._line = -1
        self._wire: JsonObject = {}
        self._pieces: dict[int, int] = {}
        # Where each long text stands: a line's number, a pointer into it, and maybe a spelling.
        self._texts: dict[int, list[Json]] = {}
        # By thread: its last request's line and pieces, and how many requests lead up to those.
        self._histories: dict[str, tuple[int, list[int], int]] = {}
        self._recent: list[tuple[int, str, str]] = []

    def begin(self, line: JsonObject) -> JsonObject:
        """Number a line, and return its `wire` object, which takes the pieces packed from now."""
        self._line += 1
        self._wire = line["wire"] = {"n": self._line, **line.get("wire", {})}
        for path in (("content",), ("thinking",), ("wire", "system_prompt")):
            if type(text := lookup(line, path)) is str and not is_inline(text):
                self._note(text, path)
                self._recent.append((self._line, format_pointer(path), text))
        del self._recent[:-_LINES_SEARCHED_FOR_A_PART]
        for at, call in enumerate(line.get("tool_calls", ())):
            path = ("tool_calls", at, "arguments")  # type: ignore[assignment]
            self._note_texts_in(call["arguments"], path)
            for name, spell in _SPELLINGS.items():
                self._note(spell(call["arguments"]), path, name)
        return self._wire

    def piece(self, key: int, value: Callable[[], Json]) -> int:
        """The number of the piece with this digest. `value` is asked for only if it is new."""
        if key not in self._pieces:
            self._wire.setdefault("first", len(self._pieces))
            pieces = self._wire.setdefault("pieces", [])
            pieces.append(self._sharing_texts(value(), ("wire", "pieces", len(pieces))))
            self._pieces[key] = len(self._pieces)
        return self._pieces[key]

    def history(self, numbers: list[int], thread: str) -> list[list[int]]:
        """A request's history, by what it shares with the last one of its thread."""
        line, before, depth = self._histories.get(thread, (0, [], 0))
        if depth == _LONGEST_CHAIN:
            before, depth = [], 0
        self._histories[thread] = (self._line, numbers, depth + 1)
        return _ranges(numbers, line, before)

    def member(self, value: Json) -> Json:
        if is_inline(value):
            return value
        return {"piece": self.piece(digest(value), lambda: value)}

    def body(self, body: JsonObject) -> JsonObject:
        return {key: self.member(value) for key, value in body.items()}

    def _note(self, text: str, path: KeyPath, *spelling: str) -> None:
        if not is_inline(text):
            self._texts.setdefault(digest(text), [self._line, format_pointer(path), *spelling])

    def _note_texts_in(self, value: Json, path: KeyPath) -> None:
        if type(value) is str:
            self._note(value, path)
        elif type(value) in (dict, list):
            for key, item in value.items() if type(value) is dict else enumerate(value):
                self._note_texts_in(item, (*path, key))

    def _sharing_texts(self, value: Json, path: KeyPath) -> Json:
        if type(value) is list:
            return [self._sharing_texts(item, (*path, at)) for at, item in enumerate(value)]
        if type(value) is dict:
            keys = (f"${key}" if _LIKE_TEXT.fullmatch(key) else key for key in value)
            members = zip(keys, value.values(), strict=True)
            return {key: self._sharing_texts(item, (*path, key)) for key, item in members}
        if is_inline(value):
            return value
        if (place := self._texts.get(digest(value)) or self._part_of_recent(value)) is not None:
            return {_TEXT: place}
        self._note(value, path)
        return value

    def _part_of_recent(self, text: str) -> list[Json] | None:
        """A message of several blocks has their texts joined in its line."""
        for line, pointer, whole in self._recent:
            if (start := whole.find(text)) >= 0:
                return [line, pointer, start, len(text)]
        return None


def _ranges(numbers: Sequence[int], line: int, before: Sequence[int]) -> list[list[int]]:
    """Runs of consecutive pieces, and stretches that line's history has too."""
    places = {number: at for at, number in enumerate(before)}
    ranges: list[list[int]] = []
    for number in numbers:
        last = ranges[-1] if ranges else []
        following = sum(last[-2:])
        if len(last) == 3 and following < len(before) and before[following] == number:
            last[-1] += 1
        elif number in places:
            ranges.append([line, places[number], 1])
        elif len(last) == 2 and following == number:
            last[-1] += 1
        else:
            ranges.append([number, 1])
    return ranges


class PieceTable(Generic[Place]):
    """Finds the pieces of one run. `line_at` reads the line at a place that `add` was given.

    The values that it returns share their parts, so do not change them.
    """

    def __init__(self, line_at: Callable[[Place], Json]) -> None:
        self.places: dict[int, Place] = {}
        # For each line that has pieces: the number of its first, and its own number.
        self.starts: list[Sequence[int]] = []
        self._line_at = line_at
        self._cache = LruCache[int, tuple[Json]](_PIECES_CACHED)
        self._histories = LruCache[int, list[int]](_HISTORIES_CACHED)

    def add(self, wire: JsonObject, place: Place) -> None:
        number, first = lenient(wire, "n", int), lenient(wire, "first", int)
        if number is not None:
            self.places[number] = place
            if first is not None:
                self.starts.append([first, number])

    def body(self, stored: Json) -> JsonObject:
        """Raises `BadRecord` if a line that holds a part of it is damaged or missing."""
        if type(stored) is not dict:
            raise BadRecord("its stored body is not an object")
        return {key: self.member(member) for key, member in stored.items()}

    def member(self, stored: Json) -> Json:
        if type(stored) is dict:
            return self._piece(required(stored, "piece", int))
        if type(stored) is not list:
            return stored
        return list(map(self._piece, self._numbers(stored, _LONGEST_CHAIN)))

    def _numbers(self, ranges: Json, depth: int) -> list[int]:
        numbers: list[int] = []
        for each in ranges:
            match each:
                case [int(first), int(count)] if count <= _LONGEST_HISTORY:
                    numbers += range(first, first + count)
                case [int(line), int(start), int(count)] if depth:
                    numbers += self._history(line, depth - 1)[start : start + count]
                case _:
                    raise BadRecord("its list of pieces is damaged")
            if len(numbers) > _LONGEST_HISTORY:
                raise BadRecord(f"it has more than the limit of {_LONGEST_HISTORY:,} messages")
        return numbers

    def _history(self, line: int, depth: int) -> list[int]:
        if (known := self._histories.get(line)) is not None:
            return known
        request = lenient(lookup(self._line(line), ("wire",)), "request", dict) or {}
        ranges = next((each for each in request.values() if type(each) is list), None)
        if ranges is None:
            raise BadRecord(_LOST)
        return self._histories.put(line, self._numbers(ranges, depth))

    def _piece(self, number: int) -> Json:
        if (known := self._cache.get(number)) is not None:
            return known[0]
        at = bisect_right(self.starts, number, key=lambda start: start[0]) - 1
        first, line = self.starts[at] if at >= 0 else (0, -1)
        stored = lookup(self._line(line), ("wire", "pieces", number - first))
        if stored is MISSING:
            raise BadRecord(_LOST)
        try:
            return self._cache.put(number, (self._with_texts(stored),))[0]
        except RecursionError:
            raise BadRecord("a part of it is nested too deeply") from None

    def _line(self, number: int) -> Json:
        return self._line_at(self.places[number]) if number in self.places else MISSING

    def _with_texts(self, stored: Json) -> Json:
        if type(stored) is list:
            return list(map(self._with_texts, stored))
        if type(stored) is not dict:
            return stored
        if _TEXT in stored:
            return self._text(stored[_TEXT])
        return {
            key[1:] if _LIKE_TEXT.fullmatch(key) else key: self._with_texts(item)
            for key, item in stored.items()
        }

    def _text(self, place: Json) -> str:
        match place:
            case [int(line), str(pointer), *how]:
                try:
                    found = lookup(self._line(line), parse_pointer(pointer))
                except BadPointer:
                    found = MISSING
                match found, how:
                    case str(), []:
                        return str(found)
                    case str(), [int(start), int(length)]:
                        return str(found[start : start + length])
                    case _, [str(spelling)] if found is not MISSING and spelling in _SPELLINGS:
                        return _SPELLINGS[spelling](found)
        raise BadRecord("a line that holds one of its texts is damaged or missing")
