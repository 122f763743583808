"""Exporting a range of steps as Markdown, an HTML page or an unspool log."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from unspool.errors import PositionError, Refusal
from unspool.replay.positions import find_turn, resolve
from unspool.replay.timeline import Timeline
from unspool.reports.evidence import blame_section, why_section
from unspool.reports.excerpt import Excerpt
from unspool.reports.log_copy import log_text
from unspool.reports.markdown import markdown_of
from unspool.reports.masker import Masker
from unspool.reports.page import page_of
from unspool.reports.report import Report, report_of
from unspool.slices import Sliced, as_part
from unspool.values.preview import counted

# By form: the ending of its files.
ENDINGS = {"markdown": ".md", "html": ".html", "unspool": ".jsonl"}


@dataclass(frozen=True)
class ExportRequest:
    """`first` and `last` are both included. `marks` has the notes, by step."""

    form: str
    first: int
    last: int
    marks: Mapping[int, str] = field(default_factory=dict)
    # Paths into the state. The values are those at step `as_of`, or else at the last step.
    blame: Sequence[tuple[str, ...]] = ()
    why: Sequence[tuple[str, ...]] = ()
    as_of: int | None = None
    masks: bool = True
    masked_keys: Sequence[str] = ()
    # With bookkeeping steps, and long text uncut.
    whole: bool = False


class Exported(NamedTuple):
    text: str
    title: str
    # What was masked, and what else its sender should know.
    masking: str
    remarks: list[str]


def steps_between(timeline: Timeline, start: str, end: str) -> tuple[Timeline, int, int]:
    """The range that two ATs name. As a start, a turn means its first step."""
    timeline, last = timeline.locate(end)
    try:
        first = resolve(timeline.history, start, timeline.file)
    except PositionError as error:
        raise PositionError(f"{timeline.file}: thread '{timeline.id}': {error}") from None
    if start.strip().startswith("turn:"):
        first = find_turn(timeline.history, start.strip().removeprefix("turn:")).first
    if first > last:
        raise PositionError(f"the range starts at step {first}, after its end at step {last}")
    return timeline, first, last


def export(timeline: Timeline, request: ExportRequest) -> Sliced[Exported]:
    if request.form == "unspool" and (request.blame or request.why):
        raise Refusal(
            "an unspool log holds no blame or why chain: its reader asks unspool for them"
        )
    masker = Masker(request.masked_keys, guesses=request.masks)
    excerpt = Excerpt(timeline, request.first, request.last, masker)
    marks = {at: note for at, note in request.marks.items() if request.first <= at <= request.last}
    yield from as_part(excerpt.study(), 0, 0.2)
    if masker.is_on:
        # A trial, in which the masker learns the secrets that stand bare at an earlier place.
        yield from as_part(_text(excerpt, request, marks), 0.2, 0.6)
        masker.start_over()
    text = yield from as_part(_text(excerpt, request, marks), 0.6, 1)
    remarks = []
    if outside := len(request.marks) - len(marks):
        remarks.append(f"Outside the range, and left out: {counted(outside, 'mark')}.")
    if request.form == "unspool" and request.first > 1:
        earlier = counted(len(timeline.at(request.first - 1).messages), "earlier message")
        remarks.append(
            f"Step {request.first} is its step 1. It starts with the state and {earlier}."
        )
    return Exported(text, masker.text(timeline.title or timeline.id), masker.account(), remarks)


def free_name(title: str, request: ExportRequest) -> Path:
    """A name that no file in the working folder has."""
    words = "-".join(re.findall(r"[^\W_]+", title.lower())[:5])[:40] or "run"
    stem, ending = f"{words}-steps-{request.first}-{request.last}", ENDINGS[request.form]
    path, number = Path(stem + ending), 1
    while path.is_symlink() or path.exists():
        number += 1
        path = Path(f"{stem}-{number}{ending}")
    return path


def _text(excerpt: Excerpt, request: ExportRequest, marks: Mapping[int, str]) -> Sliced[str]:
    yield from excerpt.mask_streams()
    if request.form == "unspool":
        return (yield from log_text(excerpt, marks))
    report: Report = yield from report_of(excerpt, marks, whole=request.whole)
    step = request.last if request.as_of is None else request.as_of
    for path in request.blame:
        report.sections.append((yield from blame_section(excerpt, path, step)))
    for path in request.why:
        report.sections.append((yield from why_section(excerpt, path, step)))
    report.notice = excerpt.masker.account()
    parts = []
    for part in markdown_of(report) if request.form == "markdown" else page_of(report):
        parts.append(part)
        yield 1.0
    return "".join(parts)
