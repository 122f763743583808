"""Differences inside long strings, which clipping would hide."""

import re
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Literal, NamedTuple

from unspool.values.preview import preview
from unspool.values.types import Json

_WORDS = re.compile(r"\w+|\s+|.", re.DOTALL)
# The matcher is quadratic, so longer middles are shown as one removal and one addition.
_MOST_TOKENS_MATCHED = 1500
_BLOCK = 4096


class Span(NamedTuple):
    """A stretch of text that was kept, removed or added."""

    side: Literal["same", "removed", "added"]
    text: str


def common_start(first: str, second: str) -> int:
    at = 0
    while at < len(first) and first[at : at + _BLOCK] == second[at : at + _BLOCK]:
        at += _BLOCK
    at = min(at, len(first))
    pairs = zip(first[at : at + _BLOCK], second[at : at + _BLOCK], strict=False)
    return at + sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def differing_parts(before: Json, after: Json, width: int) -> tuple[str, str]:
    """Previews of both sides that show where they first differ."""
    if type(before) is str and type(after) is str:
        start = common_start(before, after) - width // 4
        if start > 0 and max(len(before), len(after)) > width - 2:
            before, after = "…" + before[start : start + width], "…" + after[start : start + width]
    return preview(before, width), preview(after, width)


def text_spans(before: str, after: str) -> list[Span]:
    """Both strings as one sequence of kept, removed and added words."""
    start = common_start(before, after)
    end = common_start(before[start:][::-1], after[start:][::-1])
    # Whole words read better than the letters that happen to differ.
    for _ in range(40):
        start -= start > 0 and before[start - 1].isalnum()
        end -= end > 0 and before[-end].isalnum()
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    spans = [
        Span("same", before[:start]),
        *_middle(old, new),
        Span("same", before[len(before) - end :]),
    ]
    return [span for span in spans if span.text]


def _middle(old: str, new: str) -> list[Span]:
    for split in (_WORDS.findall, lambda text: text.splitlines(keepends=True)):
        if max(len(old), len(new)) > 200 * _MOST_TOKENS_MATCHED:
            break
        left, right = split(old), split(new)
        if max(len(left), len(right)) > _MOST_TOKENS_MATCHED:
            continue
        spans = []
        for tag, a, b, c, d in SequenceMatcher(None, left, right).get_opcodes():
            if tag == "equal":
                spans.append(Span("same", "".join(left[a:b])))
            else:
                spans += [Span("removed", "".join(left[a:b])), Span("added", "".join(right[c:d]))]
        return spans
    return [Span("removed", old), Span("added", new)]
