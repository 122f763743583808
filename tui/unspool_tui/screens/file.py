"""One file at a step: its content, its latest edit, or its net diff. Each line leads to a step."""

import os
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

from rich.cells import chop_cells

from unspool.analysis.files import content, diffs
from unspool.analysis.files.content import Author, Gap
from unspool.analysis.files.history import FileHistory
from unspool.analysis.files.versions import Edit, TrackedFile
from unspool.errors import Refusal
from unspool.slices import Sliced
from unspool.storage.safe_write import create_file
from unspool.values.preview import counted
from unspool_tui.drawing.file_lines import ColouredLines
from unspool_tui.drawing.lines import Line, clipped_start, wrap_line
from unspool_tui.panes.files import TRUST_ROLES, count_spans
from unspool_tui.panes.view import View
from unspool_tui.sanitise import visible
from unspool_tui.screens.dialog import Dialog, Key
from unspool_tui.screens.lists import copy_value
from unspool_tui.screens.prompt import Prompt
from unspool_tui.session.jobs import Job
from unspool_tui.session.session import Session

_Mode = Literal["file", "edit", "net diff"]
_PATCH_JOB = "patch"
_LONGEST_LINE_SHOWN = 5000
_SIGN_ROLES = {"+": "good", "-": "removed"}


class _Entry(NamedTuple):
    """A line of the file or, with no sign, a remark between lines."""

    text: str
    sign: str = ""
    number: int = 0
    author: Author | None = None


class _FileView(View):
    def __init__(self, history: FileHistory, file: TrackedFile, step: int, base: int) -> None:
        super().__init__()
        self.history, self.file, self.base = history, file, base
        self._width = 0
        self._entries: list[_Entry] = []
        # For each row: its entry, and the stretch of the entry's text that it shows.
        self._rows: list[tuple[int, int, int]] = []
        self.show(step, "file")

    def show(self, step: int, mode: _Mode, focus: Edit | None = None) -> None:
        """The selection goes to where `focus`, or else the latest edit, changes the file."""
        self.step, self.mode = step, mode
        self.edits = self.file.edits_between(0, step)
        self._counts: Line = []
        self._is_stale = False
        entries = {"file": self._content, "edit": self._edit, "net diff": self._net_diff}[mode]()
        self._entries = [each._replace(text=_shown(each.text)) for each in entries]
        texts = [each.text if each.sign in (" ", "*") else "" for each in self._entries]
        self._colours = ColouredLines(self.file.path, texts)
        self._digits = len(str(max((each.number for each in self._entries), default=0)))
        self._rows, self._width = [], 0
        self._wanted = self._entry_of(focus or next(reversed(self.edits), None))

    @property
    def author(self) -> Author | None:
        return self._entries[self._rows[self.selected][0]].author if self._rows else None

    @property
    def text(self) -> str | None:
        """What is shown, if it is whole enough to be copied."""
        if self.mode == "file":
            return self.file.at(self.step).text
        return "".join(f"{each.sign}{each.text}\n" for each in self._entries) or None

    def prepare(self, width: int) -> None:
        if width == self._width:
            return
        if self._rows:
            self._wanted = self._rows[self.selected][0]
        self._width, room = width, max(8, width - self._gutter)
        when = f"step {self.base} → {self.step}" if self.mode == "net diff" else f"step {self.step}"
        name = clipped_start(self.history.name_of(self.file), max(12, width - len(when) - 26))
        self.title = f"{name} · {when}"
        self._rows = []
        for position, entry in enumerate(self._entries):
            if position == self._wanted:
                self.selected = len(self._rows)
            self._rows += [(position, *stretch) for stretch in _stretches(entry.text, room)]
        self.select(self.selected)

    @property
    def count(self) -> int:
        return len(self._rows)

    def note(self) -> Line:
        return self._counts

    def status(self, width: int) -> list[Line]:
        trust, said = self._status
        return list(wrap_line([(trust, TRUST_ROLES[trust]), (f"  {said}", "text")], width, 2))[:3]

    def line(self, row: int, width: int) -> Line:
        position, start, stop = self._rows[row]
        entry = self._entries[position]
        if not entry.sign:
            return [(" " * self._gutter, "text"), (entry.text[start:stop], "guess")]
        if entry.sign in _SIGN_ROLES or self._is_stale:
            spans = [(entry.text[start:stop], _SIGN_ROLES.get(entry.sign, "dim"))]
        else:
            spans = _cut(self._colours.line(position), start, stop)
        label, number = ("", "") if start else (self._label(entry.author), entry.number or "")
        is_new = entry.sign in ("*", "+")
        sign = ("┃", "good") if entry.sign == "*" else (entry.sign.strip() or "│", "rule")
        return [
            (f"{label:>{self._label_width}} ", "actor" if is_new else "dim"),
            (f"{number:>{self._digits + 1}} ", "dim"),
            (f"{sign[0]} ", _SIGN_ROLES.get(entry.sign, sign[1])),
            *spans,
        ]

    @property
    def _label_width(self) -> int:
        return len(f"step {self.history.timeline.last_step}")

    @property
    def _gutter(self) -> int:
        return self._label_width + self._digits + 5

    def _label(self, author: Author | None) -> str:
        if author is None or not author.wrote:
            return ""
        if author.timeline is self.history.timeline:
            return f"step {author.step}"
        return "agent" if author.timeline.parent_thread() else "branch"

    def _entry_of(self, edit: Edit | None) -> int:
        if edit is None or self.mode != "file":
            return next((at for at, it in enumerate(self._entries) if it.sign in _SIGN_ROLES), 0)
        changed = (each for hunk in diffs.hunks_of(edit) for each in hunk if each.sign != " ")
        if (first := next(changed, None)) is None:
            return 0
        number = first.old_number if self.step < edit.step else first.new_number
        numbers = (at for at, each in enumerate(self._entries) if 0 < each.number <= number)
        return max(numbers, default=0)

    def _content(self) -> Iterator[_Entry]:
        state, latest = self.file.at(self.step), self.edits[-1].author if self.edits else None
        lines = content.lines_in(state.content)
        total = len(self.file.edits)
        place = f"After edit {len(self.edits)} of {total}, at step " if self.edits else ""
        place += f"{self.edits[-1].step}." if self.edits else ""
        if total and not self.edits:
            place = f"Before its first edit, at step {self.file.edits[0].step}."
        self._is_stale = state.trust == "unknown"
        stale = " It is shown as last known." if self._is_stale and lines else ""
        said = f"{_sentence(state.reason)}{stale} {place}" if state.reason else place
        self._status = (state.trust, said or "The agent does not edit it.")
        self.empty = "There is no such file here." if state.content is None else "It is empty."
        if state.trust == "exact" and lines:
            self._counts = [(counted(len(lines), "line"), "dim")]
        if self._is_stale and not lines:
            yield from self._logged(self.edits)
            self.empty = "None of its lines is known at this step."
            return
        for number, row in content.numbered(state.content or ()):
            if isinstance(row, Gap):
                size = content.size_of(row)
                what = counted(size, "line") if size else "whatever follows"
                yield _Entry(f"⋯ not in the log: {what}")
            else:
                yield _Entry(row.text, "*" if row.author == latest else " ", number, row.author)

    def _edit(self) -> Iterator[_Entry]:
        self.empty = "The log does not say what changed." if self.edits else "No edit so far."
        self._status = (self.file.at(self.step).trust, "→ goes to its first edit.")
        if self.edits:
            edit, hunks = self.edits[-1], diffs.hunks_of(self.edits[-1])
            is_placed = bool(hunks and hunks[0][0].old_number)
            said = f"Edit {len(self.edits)} of {len(self.file.edits)}, at step {edit.step}"
            said += "." if is_placed or not hunks else ", as logged: its place is not known."
            self._status = (diffs.compare_edit(edit).trust, said)
            yield from _hunk_entries(hunks, edit.author)

    def _net_diff(self) -> Iterator[_Entry]:
        file, base, step = self.file, self.base, self.step
        comparison = diffs.compare_steps(file, base, step)
        self._counts = count_spans(diffs.count_lines(file, base, step, comparison))
        said = f"Net change since {f'the pinned step {base}' if base else 'the start'}."
        if comparison.status != "modified":
            said += f" It is {comparison.status}."
        if comparison.reason:
            said += f" A patch leaves it out: {comparison.reason}."
        self._status = (comparison.trust, said)
        edits = file.edits_between(base, step)
        self.empty = "It cannot be compared." if comparison.hunks is None else "No line differs."
        if comparison.hunks is None:
            yield from self._logged(edits)
        else:
            yield from _hunk_entries(comparison.hunks, None, diffs.removers(edits))

    def _logged(self, edits: Sequence[Edit]) -> Iterator[_Entry]:
        for edit in edits:
            hunks = diffs.hunks_of(edit)
            ending = ":" if hunks else " shows no changed line in the log."
            yield _Entry(f"The edit at step {edit.step}{ending}", author=edit.author)
            yield from _hunk_entries(hunks, edit.author)


def _hunk_entries(
    hunks: Sequence[diffs.Hunk], editor: Author | None, removers: dict[int, Author] | None = None
) -> Iterator[_Entry]:
    """A removed line leads to the step that removed it."""
    for position, hunk in enumerate(hunks):
        if hunk[0].old_number or position:
            yield _Entry(diffs.heading_of(hunk) if hunk[0].old_number else "⋯")
        for sign, line, old_number, new_number in hunk:
            if sign == "-":
                yield _Entry(line.text, sign, old_number, editor or (removers or {}).get(id(line)))
            else:
                is_known = sign == "+" or new_number
                yield _Entry(line.text, sign, new_number, line.author if is_known else None)
            if sign != " " and not line.text.endswith("\n"):
                yield _Entry("no newline at the end of the file")


def _sentence(reason: str) -> str:
    return f"{reason[0].upper()}{reason[1:]}."


def _shown(text: str) -> str:
    text = text.removesuffix("\n").removesuffix("\r")
    if len(text) > _LONGEST_LINE_SHOWN:
        text = f"{text[:_LONGEST_LINE_SHOWN]}… ({len(text) - _LONGEST_LINE_SHOWN:,} more)"
    return visible(text.expandtabs(4))


def _stretches(text: str, width: int) -> Iterator[tuple[int, int]]:
    if text.isascii():
        yield from ((at, at + width) for at in range(0, len(text) or 1, width))
        return
    at = 0
    for piece in chop_cells(text, width):
        yield at, (at := at + len(piece))


def _cut(line: Line, start: int, stop: int) -> Line:
    spans, at = [], 0
    for text, role in line:
        if at < stop and at + len(text) > start:
            spans.append((text[max(0, start - at) : stop - at], role))
        at += len(text)
    return spans


class FileDialog(Dialog):
    """It moves through the file's edits by itself; only Enter moves the cursor."""

    def __init__(
        self,
        session: Session,
        history: FileHistory,
        file: TrackedFile,
        view: _FileView | None = None,
    ) -> None:
        assert session.cursor is not None
        step, base = session.cursor.step, session.cursor.pinned_base or 0
        self._session, self._view = session, view or _FileView(history, file, step, base)
        super().__init__(self._view, self._view.status)
        self.add_class("whole")

    def keys(self) -> Sequence[Key]:
        mode = self._view.mode
        return [
            Key(("enter",), "to step", self._go),
            Key(("left", "h"), "before", self._go_before),
            Key(("right", "l"), "after", self._go_after),
            Key(("e",), "file" if mode == "edit" else "edit", lambda: self._toggle("edit")),
            Key(("d",), "file" if mode == "net diff" else "diff", lambda: self._toggle("net diff")),
            Key(("w",), "save patch", self._make_patch),
            Key(("y",), "", self._copy),
        ]

    def _toggle(self, mode: _Mode) -> None:
        self._view.show(self._view.step, "file" if self._view.mode == mode else mode)

    def _go_before(self) -> None:
        view = self._view
        if not view.edits:
            raise Refusal("There is no earlier edit of this file.")
        view.show(max(0, view.edits[-1].step - 1), view.mode, view.edits[-1])

    def _go_after(self) -> None:
        view = self._view
        if len(view.edits) == len(view.file.edits):
            raise Refusal("There is no later edit of this file.")
        view.show(view.file.edits[len(view.edits)].step, view.mode)

    def _go(self) -> None:
        view, session, app = self._view, self._session, self.app
        if (author := view.author) is None or author.timeline not in session.catalog:
            raise Refusal("No step is known for this line.")

        def reopen() -> None:
            app.push_screen(FileDialog(session, view.history, view.file, view))

        session.jump_from_dialog(author.step, author.timeline, reopen)
        what = "wrote that line" if author.wrote else "shows that line, which was there already"
        what = "made that change" if author.wrote and view.mode != "file" else what
        session.notify(f"Step {author.step} {what}. Ctrl+O returns to the file.")
        self.close()

    def _copy(self) -> None:
        if (text := self._view.text) is None:
            raise Refusal("There is nothing whole to copy.")
        self.message = (copy_value(self.app, text), "good")

    def _make_patch(self) -> None:
        view, jobs = self._view, self._session.jobs
        first, last, found = view.base, view.step, list[diffs.NetDiff]()

        def work() -> Sliced[None]:
            found.extend((yield from diffs.diffs_between(view.history, first, last)))

        def done() -> None:
            if self.app.screen is self:
                self.message = None
                self.attempt(lambda: self._ask_for_a_path(found, first, last))

        self.message = ("Making the patch…", "dim")
        jobs.start(_PATCH_JOB, Job(work(), done))

    def on_unmount(self) -> None:
        self._session.jobs.cancel(_PATCH_JOB)

    def _ask_for_a_path(self, found: Sequence[diffs.NetDiff], first: int, last: int) -> None:
        left_out = [each for each in found if each.left_out]
        span = f"steps {first} and {last}"
        omitted = "; ".join(f"{each.path} ({each.left_out})" for each in left_out)
        omitted = f" Left out, {counted(len(left_out), 'file')}: {omitted}." if left_out else ""
        if not (patch := diffs.patch_of(found)):
            raise Refusal(f"No file is known to differ between {span}.{omitted}")
        files = counted(len(found) - len(left_out), "file")

        def save(typed: str) -> None:
            if not typed.strip() or "\0" in typed:
                raise Refusal("Type the name of a new file.")
            path = Path(os.path.expanduser(typed.strip()))
            create_file(path, patch.encode())
            said = f"Saved a patch of {files} to {path.absolute()}.{omitted}"
            self.message = (said, "warning" if left_out else "good")

        stem = f"steps-{first}-{last}"
        names = (f"{stem}-{number}.patch" if number > 1 else f"{stem}.patch" for number in count(1))
        name = next(each for each in names if not os.path.lexists(each))
        hint = f"{files}, between {span}"
        self.app.push_screen(Prompt("Save the patch as", save, value=name, hint=hint))
