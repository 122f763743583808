"""The parts of a prompt that differ in every run: UUIDs, and readings of the clock."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from unspool.values.types import Json

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
# "Today" in any time zone is this close to any clock.
_NEAR_SECONDS = 40 * _HOUR
_SLACK_SECONDS = 2 * _MINUTE
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(each.capitalize() for each in _MONTHS)})[a-z]{{0,6}}"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?"
_HEX = "[0-9a-fA-F]"
# With no hyphens, only its version and variant tell a UUID from a checksum.
_BARE_UUID = "[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}"
_UUID = rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}|{_BARE_UUID}"
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
_WRITTEN = (
    rf"{_WEEKDAY}(?:{_MONTH} +\d\d? {_CLOCK} \d{{4}}"
    rf"|(?:{_MONTH} \d\d?,?|\d\d? {_MONTH},?) \d{{4}}(?:,? (?:at )?{_CLOCK})?)"
)
_UNIX = r"[12]\d{9}(?:\.\d+|\d{3})?"
# As Python prints one, and as in the name of a file.
_FIELDS = (
    r"datetime\.date(?:time)?\(\d{4}(?:, \d{1,6}){2,6}"
    r"|\d{4}-\d\d-\d\d[T_]\d\d-\d\d-\d\d|20\d{6}[T_-]\d{6}"
)
_YEAR_LAST = rf"\d\d?[./]\d\d?[./]\d{{4}}(?:,? {_CLOCK})?"
# A rerun's log stores hashes of what this leaves, so a change to it needs a new `RUN_VERSION`.
# It runs over JSON text, where a line feed before a token is the letter n.
_VOLATILE = re.compile(
    rf"(?<![0-9a-fA-F])(?:{_UUID}|{_FIELDS}|{_ISO}|{_WRITTEN}|{_YEAR_LAST}|{_UNIX}|{_CLOCK})"
    "(?![0-9a-fA-F])"
)
_IS_UUID = re.compile(_UUID)


class Clock(NamedTuple):
    """When a run began and when it made a request, in Unix seconds, and its local time zone."""

    began: float
    now: float
    utc_offset: int


def blanked(text: str) -> tuple[str, list[str]]:
    """The text with a mark in place of each volatile token, and those tokens in order."""
    tokens: list[str] = []

    def take(found: re.Match[str]) -> str:
        tokens.append(found[0])
        return "\0"

    return _VOLATILE.sub(take, text), tokens


class Correspondence:
    """Which tokens of the recording stand for which of this run.

    The `typed` ones are in the user's edit. They were chosen, so they stand only for themselves.
    """

    def __init__(self, typed: Iterable[str] = ()) -> None:
        self._typed = frozenset(typed)
        self._new_ids: dict[str, str] = {}
        self._old_ids: dict[str, str] = {}
        self._times: set[tuple[str, str]] = set()

    def pairs(
        self, old: Sequence[str], new: Sequence[str], then: Clock, now: Clock
    ) -> dict[tuple[str, str], bool] | None:
        """What it takes for the tokens to correspond, to `adopt`; None if they cannot.

        Each pair has whether it is one of UUIDs.
        """
        found: dict[tuple[str, str], bool] = {}
        new_ids: dict[str, str] = {}
        old_ids: dict[str, str] = {}
        for pair in dict.fromkeys(zip(old, new, strict=True)):
            was, became = pair
            if pair in self._times or self._new_ids.get(was) == became:
                continue
            if was != became and became in self._typed:
                return None
            found[pair] = are_ids = bool(_IS_UUID.fullmatch(was) and _IS_UUID.fullmatch(became))
            if are_ids:
                is_taken = was in self._new_ids or became in self._old_ids
                if is_taken or was in new_ids or became in old_ids:
                    return None
                new_ids[was], old_ids[became] = became, was
            elif was != became and not _both_read_the_clock(was, then, became, now):
                return None
        return found

    def adopt(self, pairs: dict[tuple[str, str], bool]) -> None:
        for (was, became), are_ids in pairs.items():
            if are_ids:
                self._new_ids[was], self._old_ids[became] = became, was
            else:
                self._times.add((was, became))

    def translated(self, value: Json) -> Json:
        """A recorded answer with this run's UUIDs, or the model would quote the old ones."""
        if type(value) is str:
            return _IS_UUID.sub(lambda found: self._new_ids.get(found[0], found[0]), value)
        if type(value) is list:
            return list(map(self.translated, value))
        if type(value) is dict:
            return {self.translated(key): self.translated(item) for key, item in value.items()}
        return value


class _Reading(NamedTuple):
    # Unix seconds; for a time with no zone, as if that were UTC.
    seconds: float
    # A day, a minute or a second: the smallest unit that is not zero.
    unit: int
    is_exact: bool = False


def _both_read_the_clock(old: str, then: Clock, new: str, now: Clock) -> bool:
    """Whether two times differ only because the clock does. A booking's date never does."""
    was, became = _reading(old, then), _reading(new, now)
    if was is None or became is None:
        return False
    if max(abs(was.seconds - then.now), abs(became.seconds - now.now)) > _NEAR_SECONDS:
        return False
    if was.unit == became.unit == _DAY:
        return _moved_with_the_date(
            int(was.seconds // _DAY), then, int(became.seconds // _DAY), now
        )
    # Such as when a file was written. A time to come, such as a deadline, was not read.
    are_past = _is_past(was, then) and _is_past(became, now)
    if was.unit == became.unit == 1 and not was.is_exact and are_past:
        return True
    # A round time, or a bare number, may well be chosen and not read: 19:00 is not 20:00.
    spread = max(then.now - then.began, now.now - now.began) + _SLACK_SECONDS
    shift = (became.seconds - now.now) - (was.seconds - then.now)
    return any(abs(shift - zone) <= spread for zone in (0, now.utc_offset - then.utc_offset))


def _is_past(reading: _Reading, clock: Clock) -> bool:
    return reading.seconds <= clock.now + max(0, clock.utc_offset) + _SLACK_SECONDS


def _moved_with_the_date(was: int, then: Clock, became: int, now: Clock) -> bool:
    """Whether two dates, as days since 1970, are as far apart as the dates of their runs."""
    usual = [(0, 0), (then.utc_offset, now.utc_offset)]
    others = [(zone, zone) for zone in range(-12 * _HOUR, 14 * _HOUR + 1, _HOUR // 2)]
    for old_moment, new_moment in ((then.now, now.now), (then.began, now.began)):
        for zones in (*usual, *others):
            old_day, new_day = (old_moment + zones[0]) // _DAY, (new_moment + zones[1]) // _DAY
            # It is midnight somewhere every half hour, which must not excuse the next day's date.
            is_credible = zones in usual or was == old_day or became - was > 1
            if new_day - old_day == became - was and is_credible:
                return True
    return False


def _reading(token: str, clock: Clock) -> _Reading | None:
    if re.fullmatch(_UNIX, token):
        return _Reading(
            float(token) / (1000 if len(token) == 13 and "." not in token else 1), 1, True
        )
    if re.fullmatch(_CLOCK, token):
        return _time_of_day(token, clock)
    with suppress(ValueError, OverflowError):
        if re.fullmatch(_ISO, token):
            moment = datetime.fromisoformat(token)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        elif re.fullmatch(_FIELDS, token):
            fields = list(map(int, re.findall(r"^\d{4}|(?<=\()\d+|(?<= )\d+|\d\d", token)))
            year, month_number, day, hour, minute, second = [*fields, 0, 0, 0][:6]
            seconds = datetime(year, month_number, day, hour, minute, second, 0, UTC).timestamp()
            return _Reading(seconds, _DAY if len(fields) == 3 else 1 if second else _MINUTE)
        elif re.fullmatch(_YEAR_LAST, token):
            seconds = _date_nearest(token, clock.now) + _seconds_of_day(token)
        elif month := re.search(_MONTH, token):
            numbers = re.findall(r"\d+", re.sub(_CLOCK, "", token))
            day, year = int(numbers[0]), int(numbers[-1])
            date = datetime(year, _MONTHS.index(month[0][:3].lower()) + 1, day, tzinfo=UTC)
            seconds = date.timestamp() + _seconds_of_day(token)
        else:
            return None
        return _Reading(seconds, _DAY if ":" not in token else 1 if seconds % _MINUTE else _MINUTE)
    return None


def _time_of_day(token: str, clock: Clock) -> _Reading | None:
    """One with no seconds may be a verse or a score, so it counts only if the clock showed it."""
    today = clock.now - clock.now % _DAY
    moments = [today + days * _DAY + _seconds_of_day(token) for days in (-1, 0, 1)]
    ages = (clock.now + zone - each for each in moments for zone in (0, clock.utc_offset))
    oldest = clock.now - clock.began + _SLACK_SECONDS
    if token.count(":") == 1 and not any(-_SLACK_SECONDS <= age <= oldest for age in ages):
        return None
    return _Reading(min(moments, key=lambda each: abs(each - clock.now)), 1, True)


def _date_nearest(token: str, now: float) -> float:
    """Either the day or the month may come first. Raises `ValueError` if it is no date."""
    first, second, year = map(int, re.findall(r"\d+", token)[:3])
    orders = (each for each in ((first, second), (second, first)) if each[0] <= len(_MONTHS))
    dates = [datetime(year, month, day, tzinfo=UTC).timestamp() for month, day in orders]
    return min(dates, key=lambda each: abs(each - now))


def _seconds_of_day(token: str) -> float:
    found = re.search(r"(\d\d?):(\d\d)(?::(\d\d))?[.,\d]* ?([AP]M)?", token)
    if found is None:
        return 0
    hour = int(found[1]) % 12 + 12 * (found[4] == "PM") if found[4] else int(found[1])
    return hour * _HOUR + int(found[2]) * _MINUTE + int(found[3] or 0)
