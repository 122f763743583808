"""Times, kept as RFC 3339 text so that no digit of a log's clock is lost."""

from datetime import UTC, datetime, timedelta

from unspool.values.types import Json

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# As seconds this is the year 5138, so larger numbers count a smaller unit.
_LARGEST_SECONDS = 1e11


def from_unix(seconds: float) -> str | None:
    try:
        moment = _EPOCH + timedelta(seconds=seconds)
    except (OverflowError, ValueError):
        return None
    digits = "microseconds" if moment.microsecond % 1000 else "milliseconds"
    text = moment.isoformat(timespec=digits if moment.microsecond else "seconds")
    return text.replace("+00:00", "Z")


def to_unix(time: str | None) -> float | None:
    """Seconds since 1970. Text without a zone is taken as UTC, never as local time."""
    try:
        moment = datetime.fromisoformat(time.upper()) if time else None
    except ValueError:
        return None
    if moment is None:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds()


def as_time(value: Json) -> str | None:
    """RFC 3339 for a time given as text, or as Unix seconds, milli-, micro- or nanoseconds."""
    if type(value) is str:
        seconds = to_unix(value)
        if seconds is None:
            return None
        return value if value[10:11] == "T" and value.endswith("Z") else from_unix(seconds)
    if type(value) not in (int, float) or not abs(value) < _LARGEST_SECONDS * 1e9:
        return None
    while abs(value) >= _LARGEST_SECONDS:
        value /= 1000
    return from_unix(value)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def duration_text(seconds: float) -> str:
    """A length of time in a few characters: 80ms, 12.4s, 3m05s, 2h10m, 41d."""
    sign, seconds = ("-" if seconds < 0 else ""), abs(seconds)
    if seconds < 1:
        return f"{sign}{seconds * 1000:.0f}ms"
    if seconds < 60:
        return f"{sign}{seconds:.1f}s"
    minutes = int(seconds // 60)
    if minutes < 60:
        return f"{sign}{minutes}m{int(seconds % 60):02}s"
    if minutes < 48 * 60:
        return f"{sign}{minutes // 60}h{minutes % 60:02}m"
    return f"{sign}{minutes // (24 * 60)}d"
