"""Making log text safe to print: nothing that passes through here can command a terminal."""

import re

from unspool.values.codec import dumps, escape_match
from unspool.values.types import Json

# DEL and C1 controls, direction overrides, line separators, lone surrogates and invisible marks.
_BEYOND_C0 = "\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff"
_UNSAFE = re.compile(f"[\x00-\x1f{_BEYOND_C0}]")
_UNSAFE_IN_JSON = re.compile(f"[{_BEYOND_C0}]")
_CONTROL_PICTURES = 0x2400


def _symbol(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(_CONTROL_PICTURES + code) if code < 0x20 else escape_match(match)


def visible(text: str) -> str:
    """One line, with every control character shown as a symbol or an escape."""
    return _UNSAFE.sub(_symbol, text)


def visible_lines(text: str) -> list[str]:
    """Lines end at line feeds only; tabs become spaces."""
    return [visible(line.removesuffix("\r").expandtabs(4)) for line in text.split("\n")]


def safe_json(value: Json, indent: int | None = None) -> str:
    """JSON that reads back as the same value, and is safe to print."""
    return _UNSAFE_IN_JSON.sub(escape_match, dumps(value, indent))
