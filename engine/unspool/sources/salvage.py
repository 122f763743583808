"""Finding the whole records in a line that a crashed writer damaged."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from unspool.sources.framing import SKIMMER
from unspool.values.codec import loads
from unspool.values.rfc6902 import looks_like_patch
from unspool.values.types import Json

_RECORD_START = re.compile(r'\{(?=\s*")|\[(?=\s*\{\s*")')
_FILLER = re.compile(r"[\0\s\ufeff]*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_NOT_PLAIN_TEXT = re.compile(r'\0|"\s*[:,\]}]|^[\s\[{,:]*[\[{,:]\s*$')
# Each try may skim the rest of the line, so the tries together get a fixed amount of text.
_SKIM_BUDGET = 8_000_000


class Piece(NamedTuple):
    data: bytes
    whole: bool


def salvage(line: bytes, recognises: Callable[[Json], bool]) -> list[Piece]:
    """Split `line` into whole records and the damage between them.

    A torn record holds whole objects of its own, which must not pass for records. So after damage,
    records count only if they run to the end of the line, and where the first could be a member of
    the torn record, only if the format `recognises` it.
    """
    text = line.decode("utf-8", "surrogateescape")
    pieces, at = _leading_records(text, 0)
    if at == len(text):
        return pieces
    budget = _SKIM_BUDGET if text[at] in "{[" or "\0" in text or pieces else 0
    for start in _RECORD_START.finditer(text, at + 1) if budget else ():
        following, end = _leading_records(text, start.start())
        if end == len(text) and _stands_alone(text[at : start.start()], following, recognises):
            return [*pieces, _piece(text[at : start.start()], whole=False), *following]
        budget -= max(end - start.start(), 1000 + len(text) // 20)
        if budget < 0:
            break
    return [*pieces, _piece(text[at:], whole=False)]


def behind_prefix(line: bytes) -> bytes | None:
    """The record that ends a line of text: a print, a logger's prefix or a container's name.

    Text with a piece of JSON in it is a torn record, and what follows that is left to `salvage`.
    """
    text = _COLOUR.sub("", line.decode("utf-8", "surrogateescape")).rstrip()
    start = _RECORD_START.search(text)
    if start is None or _NOT_PLAIN_TEXT.search(text, 0, start.start()):
        return None
    pieces, end = _leading_records(text, start.start())
    return pieces[0].data if len(pieces) == 1 and end == len(text) else None


def _stands_alone(before: str, pieces: list[Piece], recognises: Callable[[Json], bool]) -> bool:
    if not before.rstrip().endswith((":", ",", "[")):
        return True
    try:
        first = loads(pieces[0].data)
    except ValueError:
        return False
    return not looks_like_patch(first) and recognises(first)


def _leading_records(text: str, at: int) -> tuple[list[Piece], int]:
    pieces: list[Piece] = []
    while True:
        filler = _FILLER.match(text, at)
        assert filler is not None
        if "\0" in filler[0]:
            pieces.append(_piece(filler[0], whole=False))
        at = filler.end()
        if not _RECORD_START.match(text, at):
            return pieces, at
        try:
            end = SKIMMER.raw_decode(text, at)[1]
        except (json.JSONDecodeError, RecursionError):
            return pieces, at
        pieces.append(_piece(text[at:end], whole=True))
        at = end


def _piece(text: str, *, whole: bool) -> Piece:
    return Piece(text.encode("utf-8", "surrogateescape"), whole)
