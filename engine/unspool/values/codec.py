"""JSON in and out without loss: big integers, NaN and lone surrogates all survive."""

import json
import re
from collections.abc import Callable, Iterator

import orjson

from unspool.errors import BadRecord
from unspool.values import limits
from unspool.values.types import Json

_DIGITS_AS_ZERO = bytes(48 if 48 <= byte <= 57 else 32 for byte in range(256))
# orjson turns integers beyond 64 bits into floats, and those have at least 19 digits.
_LONG_NUMBER = b"0" * 19
# Python's int() and str() refuse more than 4,300 digits; Decimal has no such limit.
_DIRECT_DIGITS = 4000
_DIRECT_BITS = 13_000
_SURROGATE = re.compile("[\ud800-\udfff]")
TOO_DEEP = f"nested deeper than the limit of {limits.NESTING_LEVELS:,} levels"


def _parse_integer(digits: str) -> int:
    if len(digits) < _DIRECT_DIGITS:
        return int(digits)
    if len(digits) > limits.NUMBER_DIGITS:
        raise BadRecord(f"a number is longer than the limit of {limits.NUMBER_DIGITS:,} digits")
    from decimal import Decimal

    return int(Decimal(digits))


EXACT_DECODER = json.JSONDecoder(parse_int=_parse_integer)
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


def loads(data: bytes | str) -> Json:
    """Parse one JSON value, or raise `BadRecord` with the cause."""
    if isinstance(data, bytes):
        try:
            return quick_parser(data)(data)
        except orjson.JSONDecodeError:
            pass
    return _loads_exactly(data)


def quick_parser(data: bytes) -> Callable[[bytes], Json]:
    """The fastest exact parser for records inside `data`. When it raises, ask `loads`."""
    return _loads_exactly if _LONG_NUMBER in data.translate(_DIGITS_AS_ZERO) else orjson.loads


def _loads_exactly(data: bytes | str) -> Json:
    try:
        return EXACT_DECODER.decode(data if isinstance(data, str) else data.decode())
    except UnicodeDecodeError as error:
        raise BadRecord(f"not UTF-8 at byte {error.start + 1}") from None
    except RecursionError:
        raise BadRecord(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise BadRecord(explain(error)) from None


def explain(error: json.JSONDecodeError) -> str:
    line = f"line {error.lineno}, " if error.lineno > 1 else ""
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"not valid JSON ({cause[0].lower()}{cause[1:]} at {line}column {error.colno})"


def dumps(value: Json, indent: int | None = None) -> str:
    """JSON text that `loads` reads back as the same value, and that encodes as UTF-8."""
    try:
        if indent is None:
            text = _COMPACT.encode(value)
        elif indent == 2 and _is_spelled_alike_by_orjson(value):
            text = orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
        else:
            text = json.dumps(value, ensure_ascii=False, indent=indent, check_circular=False)
    except (ValueError, RecursionError):
        text = "".join(pieces(value, indent))
    return text if text.isascii() else _SURROGATE.sub(escape_match, text)


def _is_spelled_alike_by_orjson(value: Json) -> bool:
    """It indents many times quicker than `json`, but spells some floats otherwise, NaN as null."""
    try:
        return orjson.dumps(value).decode() == _COMPACT.encode(value)
    except TypeError:  # A huge integer, a lone surrogate, or deep nesting.
        return False


def escape_match(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def scalar_text(value: Json) -> str:
    if type(value) is not int:
        return _COMPACT.encode(value)
    if value.bit_length() <= _DIRECT_BITS:
        return str(value)
    from decimal import Decimal

    return format(Decimal(value), "f")


def pieces(
    value: Json,
    indent: int | None = None,
    *,
    spaced: bool = False,
    scalar: Callable[[Json], str] = scalar_text,
) -> Iterator[str]:
    """JSON text a piece at a time, at any depth, so that a caller may stop early."""
    colon = ": " if spaced or indent is not None else ":"
    comma = ", " if spaced else ","
    open_containers: list[tuple[Iterator[Json], str]] = []
    while True:
        just_opened = isinstance(value, dict | list | tuple) and len(value) > 0
        if not just_opened:
            yield scalar(value)
        elif isinstance(value, dict):
            yield "{"
            open_containers.append((iter(value.items()), "}"))
        else:
            yield "["
            open_containers.append((enumerate(value), "]"))
        while open_containers:
            members, closer = open_containers[-1]
            member = next(members, None)
            if member is not None:
                break
            open_containers.pop()
            yield _line_break(indent, len(open_containers)) + closer
        else:
            return
        key, value = member
        yield ("" if just_opened else comma) + _line_break(indent, len(open_containers))
        if closer == "}":
            yield scalar(key) + colon


def _line_break(indent: int | None, depth: int) -> str:
    return "" if indent is None else "\n" + " " * (indent * depth)


def parse_embedded(text: str) -> Json:
    """The object or array that `text` spells, or `text` itself: tools often return JSON as text."""
    if text.lstrip()[:1] in ("{", "["):
        try:
            return loads(text)
        except BadRecord:
            pass
    return text
