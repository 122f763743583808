"""A file's content as lines and gaps, and how reads and edits act on it.

A gap points into an `Original`, which later reads fill in. So what a step reveals also completes
the versions before it, back to the last time that the file may have changed unseen.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple, TypeAlias

from unspool.analysis.files.matching import matching_lines, split_lines
from unspool.model.files import Replacement
from unspool.replay.timeline import Timeline


class Author(NamedTuple):
    """The step that wrote a line or, if the line was already there, the one that showed it."""

    timeline: Timeline
    step: int
    wrote: bool


class Line(NamedTuple):
    # With its line ending.
    text: str
    author: Author


class Original:
    """What has been seen of a file that the log did not write. Lines count from 1."""

    def __init__(self) -> None:
        self.lines: dict[int, Line] = {}
        self.numbers: list[int] = []
        # Lines that were seen without their ending: good to show, but not to edit or diff.
        self.unended: dict[int, Line] = {}
        self.length: int | None = None
        self.is_absent = False


class Gap(NamedTuple):
    """Lines of an original that are not known. With no `stop`, all the rest, if there are any."""

    original: Original
    start: int
    stop: int | None


Row: TypeAlias = Line | Gap
Rows: TypeAlias = tuple[Row, ...]
# None where there is no such file.
Content: TypeAlias = Rows | None


def unknown() -> Rows:
    return (Gap(Original(), 1, None),)


def lines_in(content: Content) -> list[Line]:
    return [row for row in content or () if type(row) is Line]


def gaps_in(content: Content) -> list[Gap]:
    return [row for row in content or () if type(row) is Gap]


def size_of(row: Row) -> int:
    """How many lines it stands for; 0 for the unknown rest."""
    return (row.stop or row.start) - row.start if isinstance(row, Gap) else 1


def numbered(rows: Iterable[Row]) -> Iterator[tuple[int, Row]]:
    number = 1
    for row in rows:
        yield number, row
        number += 1 if type(row) is Line else size_of(row)


def filled(content: Content, *, to_show: bool = False) -> Content:
    """The content with all that has since been learned of its gaps."""
    if content is None or not (gaps := gaps_in(content)):
        return content
    if gaps[0].original.is_absent:
        return None
    rows: list[Row] = []
    for row in content:
        rows += _filling(row, to_show) if isinstance(row, Gap) else (row,)
    return tuple(rows)


def _filling(gap: Gap, to_show: bool) -> Iterator[Row]:
    original, at, stop = gap
    if stop is None and original.length is not None:
        stop = original.length + 1
    known, numbers = original.lines, original.numbers
    if to_show and original.unended:
        known = original.unended | known
        numbers = sorted(known)
    end = len(numbers) if stop is None else bisect_left(numbers, stop)
    for number in numbers[bisect_left(numbers, at) : end]:
        if at < number:
            yield Gap(original, at, number)
        yield known[number]
        at = number + 1
    if stop is None or at < stop:
        yield Gap(original, at, stop)


def detached(rows: Rows) -> Rows:
    """A copy to guess with: what is learned of its gaps reaches no other version."""
    original = Original()
    return tuple(row._replace(original=original) if isinstance(row, Gap) else row for row in rows)


def agrees(guess: Rows, known: Rows) -> bool:
    """Whether the lines that are known leave the guess standing."""
    guessed = {number: row.text for number, row in numbered(guess) if type(row) is Line}
    missing = "" if not gaps_in(guess) else None
    return all(
        guessed.get(number, missing) in (row.text, None)
        for number, row in numbered(known)
        if type(row) is Line
    )


def written(texts: Sequence[str], earlier: Sequence[Line], author: Author) -> list[Line]:
    """Lines by `author`, except for those that `earlier` already had."""
    kept = {y: earlier[x] for x, y in matching_lines([line.text for line in earlier], texts)}
    return [kept.get(position) or Line(text, author) for position, text in enumerate(texts)]


def learn(content: Content, first: int, lines: Sequence[Line], *, ends_file: bool) -> bool:
    """Note that the file has these lines from line `first` on.

    Returns False, and notes nothing, if that contradicts what is known.
    """
    if (rows := filled(content)) is None:
        return False
    stop = first + len(lines)
    found: list[tuple[Original, int, Line]] = []
    rest: tuple[Gap, int] | None = None
    end = 1
    for number, row in numbered(rows):
        end = number + size_of(row)
        if isinstance(row, Gap):
            rest = (row, number) if row.stop is None else None
            for at in range(max(first, number), stop if rest else min(stop, end)):
                found.append((row.original, row.start + at - number, lines[at - first]))
        elif first <= number < stop:
            text = lines[number - first].text
            if row.text != text and (ends_file or row.text != text + "\n"):
                return False
    if (ends_file and end > stop) or (lines and rest is None and end < stop):
        return False
    for original, number, line in found:
        is_ended = ends_file or line.text.endswith("\n")
        (original.lines if is_ended else original.unended)[number] = line
    for original in {each[0] for each in found}:
        original.numbers = sorted(original.lines)
    if ends_file and rest:
        rest[0].original.length = rest[0].start + stop - rest[1] - 1
    return True


def learn_hunks(content: Content, hunks: Sequence[Replacement], author: Author) -> bool:
    """Note the old side of replacements that have line numbers."""
    for hunk in hunks:
        lines = [Line(text, author) for text in split_lines(hunk.old)]
        ends_file = any(side and not side.endswith("\n") for side in (hunk.old, hunk.new))
        if not learn(content, hunk.line or 1, lines, ends_file=ends_file):
            return False
    return True


def with_hunks(rows: Rows, hunks: Sequence[Replacement], author: Author) -> Rows | None:
    """After replacements whose old sides have been learned. None if one has no place."""
    result = list(rows)
    places = {number: place for place, (number, _) in enumerate(numbered(rows))}
    places.setdefault(1 + sum(map(size_of, rows)), len(rows))
    limit = len(rows)
    for hunk in sorted(hunks, key=lambda each: each.line or 1)[::-1]:
        start, count = places.get(hunk.line or 1), len(split_lines(hunk.old))
        if start is None or start + count > limit:
            return None
        old, limit = lines_in(rows[start : start + count]), start
        result[start : start + count] = written(split_lines(hunk.new), old, author)
    return tuple(result)


def with_replacement(rows: Rows, edit: Replacement, author: Author) -> Rows | None:
    """After a replacement that is placed by its text. None if it has no one place."""
    runs = [tuple(run) for _, run in groupby(rows, type)]
    texts = ["".join(line.text for line in lines_in(run)) for run in runs]
    holding = [position for position, text in enumerate(texts) if edit.old in text]
    if not edit.old or len(holding) != 1 or (edit.everywhere and len(runs) > 1):
        return None
    text = texts[at := holding[0]]
    if edit.everywhere or text.find(edit.old) == text.rfind(edit.old):
        text = text.replace(edit.old, edit.new)
    elif edit.old.endswith("\n") and _occurs_once(f"\n{edit.old}", f"\n{text}"):
        # A patch's hunk starts at the start of a line.
        text = f"\n{text}".replace(f"\n{edit.old}", f"\n{edit.new}")[1:]
    else:
        return None
    if text and not text.endswith("\n") and at < len(runs) - 1:
        return None
    runs[at] = tuple(written(split_lines(text), lines_in(runs[at]), author))
    return tuple(row for run in runs for row in run)


def _occurs_once(part: str, text: str) -> bool:
    return 0 <= text.find(part) == text.rfind(part)


def above_any_match(rows: Rows, old: str) -> Rows:
    """What still holds after a replacement with no one place: the first lines, which it misses."""
    head = lines_in(tuple(takewhile(lambda row: type(row) is Line, rows)))
    text = "".join(line.text for line in head)
    count = text.count("\n", 0, text.find(old)) if old in text else len(head)
    return (*head[: max(0, count - old.count("\n"))], *unknown())
