"""What a report says, before it is laid out as Markdown or HTML. All of its text is masked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import unified_diff
from itertools import pairwise
from typing import NamedTuple

from unspool.analysis.readable import TASK_MARKS, Data, Piece, call_of, pieces_of, seconds_taken
from unspool.model.content import Checklist, Code, Command, Diff, Output, Prose
from unspool.replay.index import facts_at
from unspool.replay.step import description_of
from unspool.reports.excerpt import Excerpt, MaskedStep
from unspool.reports.masker import Masker
from unspool.slices import Sliced
from unspool.values.codec import dumps
from unspool.values.editor import Edit
from unspool.values.pointer import format_pointer
from unspool.values.preview import counted, preview
from unspool.values.text_diff import differing_parts
from unspool.values.types import MISSING

MOST_LINES = 200
MOST_CHARACTERS = 20_000
_VALUE_WIDTH = 400
_MOST_LINES_COMPARED = 2000


class Passage(NamedTuple):
    """Text to show as it is. `style` is prose, thinking, console, text, json or diff."""

    style: str
    text: str
    caption: str = ""


class Remark(NamedTuple):
    """`label` is the report's own word, and `text` may be from the log."""

    label: str
    text: str


@dataclass
class Entry:
    """One step, or a run of streamed pieces."""

    first: int
    last: int
    kind: str
    actor: str
    # The time of day, and how long the step took.
    timing: str
    summary: str
    remarks: list[Remark] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list)

    @property
    def name(self) -> str:
        return (
            f"Step {self.first}" if self.first == self.last else f"Steps {self.first}–{self.last}"
        )


class Item(NamedTuple):
    """A row of a list about steps. `step` is None for one of another thread."""

    step: int | None
    text: str
    remarks: tuple[Remark, ...] = ()


class Section(NamedTuple):
    heading: str
    subject: str
    items: list[Item]
    ending: str = ""


@dataclass
class Report:
    title: str
    facts: list[Remark]
    sections: list[Section]
    entries: list[Entry]
    notice: str = ""


def report_of(excerpt: Excerpt, marks: Mapping[int, str], *, whole: bool) -> Sliced[Report]:
    """With `whole`, bookkeeping steps are listed, and long text is not cut."""
    masker, index = excerpt.masker, excerpt.history.index
    entries = [] if excerpt.first else list(_start(excerpt))
    marked = [Item(0, masker.text(marks[0]) or "(no note)")] if 0 in marks else []
    failed: list[Item] = []
    left_out, stream = 0, None
    # The pieces of the last entry, while it is a run of them.
    run: list[str] = []
    for each in excerpt.steps():
        number = each.step.number
        yield (number - excerpt.first) / (excerpt.last - excerpt.first + 1)
        remarks = list(_remarks(excerpt, each, marks))
        if number in marks:
            marked.append(Item(number, masker.text(marks[number]) or "(no note)"))
        if each.step.error:
            failed.append(Item(number, masker.text(each.step.error)[:_VALUE_WIDTH]))
        is_routine = facts_at(index.bookkeeping, number) or description_of(each.step).only_counts
        if is_routine and not (whole or remarks or each.effects.state):
            left_out += 1
            continue
        named = description_of(each.step).stream
        if run and each.streamed is not None and named in (None, stream):
            run.append(each.streamed)
            entries[-1].last = number
            entries[-1].remarks += remarks
            continue
        _end_run(entries, run, masker)
        entries.append(_entry(excerpt, each, remarks))
        run, stream = [] if each.streamed is None else [each.streamed], named
    _end_run(entries, run, masker)
    _drop_repeated_diffs(entries)
    for entry in () if whole else entries:
        entry.passages = [each._replace(text=_cut(each.text)) for each in entry.passages]
    sections = [Section("Marks", "", marked), Section("Errors", "", failed)]
    title = masker.text(excerpt.timeline.title or excerpt.timeline.id)
    return Report(title, _facts(excerpt, left_out), [it for it in sections if it.items], entries)


def _facts(excerpt: Excerpt, left_out: int) -> list[Remark]:
    timeline, history = excerpt.timeline, excerpt.history
    steps = f"{excerpt.first} to {excerpt.last} of {history.last}"
    steps += f", less {counted(left_out, 'bookkeeping step')}" if left_out else ""
    _, trust, reason = history.index.trust_at(excerpt.last)
    facts = {
        "Source": "a pipe" if timeline.file == "-" else str(timeline.file),
        "Format": timeline.format,
        "Thread": timeline.id,
        "Model": history.snapshot_at(excerpt.last).run.model,
        "First step at": timeline.step(min(excerpt.first or 1, excerpt.last)).time,
        "Steps": steps,
        "State": None if trust == "exact" else f"{trust} at step {excerpt.last}: {reason}",
    }
    return [Remark(label, excerpt.masker.text(text)) for label, text in facts.items() if text]


def _start(excerpt: Excerpt) -> Iterator[Entry]:
    """Step 0, if the thread starts with anything."""
    start, masker = excerpt.history.snapshot_at(0), excerpt.masker
    passages = [
        Passage("prose", masker.text(message.content or message.summary()), message.role)
        for message in start.messages.value
    ]
    if start.state.value not in ({}, None):
        passages.append(Passage("json", dumps(masker.value(start.state.value), 2), "State"))
    if passages:
        yield Entry(0, 0, "start", "", "", "", [], passages)


def _remarks(excerpt: Excerpt, each: MaskedStep, marks: Mapping[int, str]) -> Iterator[Remark]:
    step, text = each.step, excerpt.masker.text
    if step.number in marks:
        yield Remark("Note", text(marks[step.number]) or "(marked, with no note)")
    if step.error:
        yield Remark("Error", text(step.error)[:_VALUE_WIDTH])
    if step.inferred:
        yield Remark("Inferred", text(step.inferred))
    for _, trust, reason in facts_at(excerpt.history.index.trust, step.number):
        yield Remark("State", f"{trust} from here on" + (f": {text(reason)}" if reason else ""))


def _entry(excerpt: Excerpt, each: MaskedStep, remarks: list[Remark]) -> Entry:
    step, history, masker = each.step, excerpt.history, excerpt.masker
    seconds = seconds_taken(history, step)
    timing = [(step.time or "")[11:19], "" if seconds is None else f"took {seconds:,.2f} s"]
    passages = []
    if each.streamed is None:
        call = call_of(history, step)
        pieces = pieces_of(history, step, with_call=call is not None and call.step < excerpt.first)
        passages = [_passage(piece, masker) for piece in pieces]
    summary = "" if passages else each.summary
    edits = [it for it in each.effects.state if each.streamed is None or it.op != "append_text"]
    if edits:
        lines = (line for edit in edits for line in _change_lines(edit))
        passages.append(Passage("diff", "\n".join(lines), "State changes"))
    tools = ", ".join(dict.fromkeys(description_of(step).tools)) if step.kind == "call" else ""
    actor, when = masker.text(tools or step.actor or ""), ", ".join(filter(None, timing))
    return Entry(step.number, step.number, step.kind, actor, when, summary, remarks, passages)


def _end_run(entries: list[Entry], run: list[str], masker: Masker) -> None:
    if text := "".join(run):
        entries[-1].summary = ""
        entries[-1].passages.insert(0, Passage("prose", masker.text(text)))


def _drop_repeated_diffs(entries: list[Entry]) -> None:
    """An edit's result often has the very diff of its call."""
    for call, result in pairwise(entries):
        if (call.kind, result.kind) == ("call", "result") and result.passages:
            new = [it for it in result.passages if it.style != "diff" or it not in call.passages]
            result.summary = result.summary if new else "as in the call"
            result.passages = new


def _passage(piece: Piece, masker: Masker) -> Passage:
    text = masker.text
    match piece:
        case Prose(words, True):
            return Passage("thinking", text(words), "Thinking")
        case Prose(words):
            return Passage("prose", text(words))
        case Command(command):
            return Passage("console", f"$ {text(command)}")
        case Output(printed, status):
            caption = f"Exit status {status}" if status else ""
            return Passage("text", text(printed) or "(no output)", caption)
        case Code(code, _, path, line):
            where = f", from line {line}" if path and line and line > 1 else ""
            return Passage("text", text(code), text(path or "") + where)
        case Diff(path, lines):
            return Passage("diff", text(lines), text(path))
        case Checklist(tasks):
            return Passage("text", "\n".join(f"{TASK_MARKS[it[1]]} {text(it[0])}" for it in tasks))
    assert isinstance(piece, Data)
    value, caption = masker.value(piece.value), text(piece.tool or "")
    if type(value) is str:
        return Passage("text", value, caption)
    return Passage("json", dumps(value, 2), caption)


def _change_lines(edit: Edit) -> Iterator[str]:
    pointer, before, after = format_pointer(edit.path) or "the state", edit.before, edit.after
    if edit.op == "append_text":
        yield f"+ {pointer}: … {preview(after, _VALUE_WIDTH)}"
        return
    if type(before) is str and type(after) is str:
        old, new = before.split("\n"), after.split("\n")
        if before != after and 1 < max(len(old), len(new)) <= _MOST_LINES_COMPARED:
            yield f"@@ {preview(pointer)} @@"
            yield from list(unified_diff(old, new, lineterm="", n=2))[2:]
            return
    sides = zip("-+", (before, after), differing_parts(before, after, _VALUE_WIDTH), strict=True)
    yield from (f"{sign} {pointer}: {shown}" for sign, side, shown in sides if side is not MISSING)


def _cut(text: str) -> str:
    """Both ends stay, since a command's verdict is at the end of its output."""
    lines = text.split("\n")
    if len(lines) <= MOST_LINES and len(text) <= MOST_CHARACTERS:
        return text
    half = MOST_CHARACTERS // 2
    head = "\n".join(lines[: MOST_LINES // 2])[:half]
    tail = "\n".join(lines[-MOST_LINES // 2 :])[-half:]
    gap = len(text) - len(head) - len(tail)
    return f"{head}\n[… {counted(gap, 'character')} left out …]\n{tail}" if gap > 80 else text
