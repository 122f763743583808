"""When two values are the same thing, and how much that proves."""

import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from enum import IntEnum
from itertools import chain

import orjson

from unspool.analysis.why.hops import Path
from unspool.values.printed import opened
from unspool.values.types import Json

# Not the digits of an id, a date, a version or a time of day.
_NUMBER = re.compile(
    r"(?<![\w.])(?<!\w-)(?<!\d[/:#,])-?(?:\d{1,3}(?:,\d{3})+|0|[1-9]\d*)(?:\.\d+)?"
    r"(?![-/:.,]?\d)(?!-\w)(?:(?!\w)|(?=[A-Za-z]{1,3}\b))",
    re.ASCII,  # Chinese and Japanese have no space around a number.
)
# Numbers with commas between them: fields of a table, or one number with a decimal comma.
_WITH_COMMAS = re.compile(r"(?<![\w.])(?<!\w-)-?\d[\d.]*+(?:,-?\d[\d.]*+)++", re.ASCII)
_FIELD = re.compile(r"(?<![^,\s])-?\d+(?:\.\d+)?(?![^,\s])", re.ASCII)
_DECIMAL_COMMA = re.compile(r"-?(?:\d{1,3}(?:\.\d{3})+|\d+),\d\d?", re.ASCII)
# Numbers that touch other characters, and are numbers all the same.
_AMOUNT = r"(?:[1-9]\d*|0)(?:\.\d+)?"
_TOUCHING = re.compile(
    "|".join(
        (
            rf"\b(?:USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR)({_AMOUNT})(?![\w-]|[.,]\d)",
            rf"(?<=\\[nt])({_AMOUNT})(?![\w-]|[.,]\d)",  # In quoted text, after an escape.
            rf"(?<![\w.,-])({_AMOUNT})(?![a-f]+\b)[a-z]{{4,10}}\b",  # Before a unit.
            rf"(?<![\w./])({_AMOUNT})/10+(?![\w/])",  # A score.
            r"(?:\b\d{1,3}(?:\.\d{1,3}){3}|\blocalhost):(\d{2,5})\b",
            r"(?<![\w.-])([1-9]\d+)-([1-9]\d+)(?![\w-]|\.\d)",  # A range.
        )
    ),
    re.ASCII,
)
_GROUPED_BY_SPACES = re.compile(
    r"(?<![\w.,])\d{1,3}(?:(?:[\u00a0\u202f]\d{3})+(?:,\d\d?)?"
    r"|(?: \d{3})+(?:,\d\d?|(?= ?€)))(?![\d.])"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ID = re.compile(
    r"(?<![\w@./-])(?=[\w@./-]*[\d@_])(?=[\w@./-]*[A-Za-z-])\w[\w@./-]{2,80}(?<![./-])"
)
_ORDINARY_WORDS = frozenset(
    [
        "false",
        "error",
        "failed",
        "failure",
        "success",
        "successful",
        "pending",
        "active",
        "inactive",
        "unknown",
        "default",
        "completed",
        "complete",
        "running",
        "started",
        "waiting",
        "approved",
        "rejected",
        "cancelled",
        "ready",
        "empty",
        "other",
        "normal",
        "assistant",
        "system",
        "function",
        "string",
        "message",
    ]
)
_SHORTEST_TELLING_WORD = 5
_LONGEST_NUMBER = 40
_ITEMS_TESTED_TOGETHER = 256


class Rarity(IntEnum):
    """What it proves to find a value again."""

    # Nothing, without a link in the log: 0, 1, true, "ok".
    COMMON = 0
    # Something, if it is under the same key or has only one possible source: 12, 100.
    MODEST = 1
    TELLING = 2


def as_number(value: Json) -> float | int | None:
    """A number, also one that is written as text."""
    if type(value) is str and len(value) <= _LONGEST_NUMBER and _NUMBER.fullmatch(value.strip()):
        return _parsed(value.strip())
    is_number = type(value) in (int, float) and abs(value) < 10**_LONGEST_NUMBER
    return value if is_number and math.isfinite(value) else None


def _parsed(text: str) -> float | int:
    return float(text.replace(",", "")) if "." in text else int(text.replace(",", ""))


def decimal_of(number: float | int) -> Decimal:
    """Without the noise that binary fractions leave after arithmetic."""
    return Decimal(number if type(number) is int else f"{number:.14g}")


def significant_digits(number: float | int) -> int:
    return len("".join(map(str, decimal_of(number).as_tuple().digits)).strip("0"))


def number_text(number: float | int) -> str:
    return f"{decimal_of(number):f}"


def rarity(value: Json) -> Rarity:
    if (number := as_number(value)) is not None:
        digits = significant_digits(number)
        if number == int(number) and abs(number) <= 10:
            return Rarity.COMMON
        is_telling = digits >= 3 or (digits == 2 and abs(number) >= 100)
        return Rarity.TELLING if is_telling else Rarity.MODEST
    if type(value) is not str or value.strip().casefold() in _ORDINARY_WORDS:
        return Rarity.COMMON
    text = value.strip()
    is_id = len(text) >= 3 and any(map(str.isdigit, text))
    # A word of a script without spaces says more in fewer characters.
    is_long = len(text.encode("utf-8", "replace")) >= _SHORTEST_TELLING_WORD
    return Rarity.TELLING if is_id or is_long else Rarity.COMMON


def numbers_in(text: str) -> Iterator[tuple[float | int, re.Match[str]]]:
    found = (each for each in _NUMBER.finditer(text) if len(each[0]) <= _LONGEST_NUMBER)
    return ((_parsed(each[0]), each) for each in found)


def _comma_readings(text: str) -> Iterator[tuple[float | int, tuple[int, int]]]:
    """The numbers in `17,4990` and in `49,99`, with their spans. `4,990` is only one number."""
    for run in _WITH_COMMAS.finditer(text):
        digits, start = run[0].rstrip("."), run.start()
        if len(digits) <= _LONGEST_NUMBER and _DECIMAL_COMMA.fullmatch(digits):
            yield float(digits.replace(".", "").replace(",", ".")), (start, start + len(digits))
        if text[start - 1 : start] == "," or not _NUMBER.fullmatch(digits):
            for field in _FIELD.finditer(digits):
                if len(field[0]) <= _LONGEST_NUMBER:
                    yield _parsed(field[0]), (start + field.start(), start + field.end())


def _touching_readings(text: str) -> Iterator[tuple[float | int, tuple[int, int]]]:
    """The numbers in `USD49.99`, `1200-1850` or `4 990,50`, with their spans."""
    for found in _TOUCHING.finditer(text):
        groups = [
            at for at, it in enumerate(found.groups(), 1) if it and len(it) <= _LONGEST_NUMBER
        ]
        numbers = [_parsed(found[at]) for at in groups]
        if numbers == sorted(numbers):
            yield from zip(numbers, map(found.span, groups), strict=True)
    for found in _GROUPED_BY_SPACES.finditer(text):
        if len(found[0]) <= _LONGEST_NUMBER:
            yield _parsed("".join(found[0].split()).replace(",", ".")), found.span()


def tokens_in(text: str) -> list[Json]:
    """The numbers and ids in prose, in their order."""
    numbers = [(found.start(), number) for number, found in numbers_in(text)]
    taken = {start for start, _ in numbers}
    ids = [(each.start(), each[0]) for each in _ID.finditer(text) if each.start() not in taken]
    return list(dict.fromkeys(it for _, it in sorted([*numbers, *ids], key=lambda each: each[0])))


class Wanted:
    """Finds a value: as itself, as text or a float, in prose, and in text that spells JSON."""

    def __init__(self, value: Json) -> None:
        self.value, self.number, self.rarity = value, as_number(value), rarity(value)
        self._decimal = None if self.number is None else decimal_of(self.number)
        self._pattern = None
        words: list[str] = []
        if self.number is not None:
            # 1,234.5 and 1234.5 have only their last group in common.
            words = [number_text(abs(self.number)).partition(".")[0][-3:]]
        elif type(value) is str and value.strip():
            text = value.strip()
            # In a repr, a line feed before a word is the letter n.
            before = r"(?:(?<![A-Za-z0-9_])(?<![A-Za-z0-9]-)|(?<=\\[nt]))" * text[0].isalnum()
            is_date = _DATE.fullmatch(text)
            after = r"(?!\d)" if is_date else r"(?![A-Za-z0-9_]|-[A-Za-z0-9])" * text[-1].isalnum()
            # Prose may quote it as JSON, with escapes.
            quoted = (json.dumps(text, ensure_ascii=each)[1:-1] for each in (False, True))
            spelled = "|".join(map(re.escape, dict.fromkeys([text, *quoted])))
            self._pattern = re.compile(f"{before}(?:{spelled}){after}", re.IGNORECASE)
            words = re.findall(r"[a-z0-9]+", text.lower()[:200])
        # Bytes that the lower-case JSON of anything that holds the value must have.
        self.needle = max(words, key=len, default="").encode()

    def is_same(self, leaf: Json) -> bool:
        if self._decimal is not None:
            return (number := as_number(leaf)) is not None and decimal_of(number) == self._decimal
        return type(leaf) is type(self.value) and bool(leaf == self.value)

    def span_in(self, text: str) -> tuple[int, int] | None:
        if self._decimal is not None and self.needle.decode() in text:
            plain = ((number, found.span()) for number, found in numbers_in(text))
            readings = chain(plain, _comma_readings(text), _touching_readings(text))
            return next((span for it, span in readings if decimal_of(it) == self._decimal), None)
        found = self._pattern.search(text) if self._pattern else None
        return found.span() if found else None

    def find(self, holder: Json, *, keys: bool = False) -> Iterator[tuple[Path, Json] | None]:
        """Each leaf that is the value or holds it, with its path. None is a moment to pause.

        With `keys`, so is each key of an object, as in a result that lists things by their ids.
        """
        keys = keys and self.rarity == Rarity.TELLING
        pending: list[tuple[Path, Json]] = [((), holder)]
        while pending:
            path, item = pending.pop()
            if self.is_same(item):
                yield path, item
            elif type(item := opened(item)) in (dict, list):
                members = list(item.items() if type(item) is dict else enumerate(item))
                kept: list[tuple[Path, Json]] = []
                for at in range(0, len(members), _ITEMS_TESTED_TOGETHER):
                    some = members[at : at + _ITEMS_TESTED_TOGETHER]
                    if len(members) < 16 or self._may_hold(some):
                        if keys and type(item) is dict:
                            names = (str(key) for key, _ in some if self.is_same(key))
                            yield from (((*path, name), name) for name in names)
                        kept += [((*path, str(key)), member) for key, member in some]
                    if at:
                        yield None
                pending += reversed(kept)
            elif type(item) is str and self.rarity and self.span_in(item):
                yield path, item

    def found_in(self, holder: Json, *, keys: bool = False) -> list[tuple[Path, Json]]:
        return list(filter(None, self.find(holder, keys=keys)))

    def _may_hold(self, value: Json) -> bool:
        try:
            return self.needle in orjson.dumps(value).lower()
        except TypeError:
            return True


def leaves_of(holder: Json, most: int) -> list[tuple[Path, Json]]:
    """The first leaves in their order, also those in text that spells JSON."""
    found: list[tuple[Path, Json]] = []
    pending: list[Iterator[tuple[Path, Json]]] = [iter([((), holder)])]
    while pending and len(found) < most:
        if (entry := next(pending[-1], None)) is None:
            pending.pop()
        elif type(item := opened(entry[1])) in (dict, list):
            pending.append(_members(entry[0], item))
        else:
            found.append(entry)
    return found


def _members(path: Path, container: Json) -> Iterator[tuple[Path, Json]]:
    members = container.items() if type(container) is dict else enumerate(container)
    return (((*path, str(key)), member) for key, member in members)
