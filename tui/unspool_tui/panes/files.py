"""The files that the agent touched, with the lines added and removed up to the cursor."""

from typing import TYPE_CHECKING

from unspool.replay.timeline import Timeline
from unspool.slices import Sliced
from unspool.values.cache import LruCache
from unspool.values.preview import counted
from unspool_tui.drawing.lines import Line, clipped_start, padded, spread, width_of
from unspool_tui.panes.view import CursorView, Selected
from unspool_tui.session.jobs import Job
from unspool_tui.session.session import Session

if TYPE_CHECKING:
    from unspool.analysis.files.diffs import Counts
    from unspool.analysis.files.history import FileHistory
    from unspool.analysis.files.versions import TrackedFile

TRUST_ROLES = {"exact": "good", "partial": "warning", "unknown": "removed"}
_JOB = "files"
_THREADS_KEPT = 4
_ROWS_KEPT = 1000
_WIDTH_FOR_FOLDERS = 60
_WIDTH_FOR_EDITS = 80


def count_spans(counts: "Counts") -> Line:
    if counts.added is None and counts.removed is None:
        return []
    added, removed = ("?" if each is None else f"{each:,}" for each in counts[:2])
    about = "" if counts.is_net else "≈"
    return [(about, "dim"), (f"+{added}", "good"), (f" -{removed}", "removed")]


class FilesView(CursorView):
    """Every file of the thread, so that rows keep their places as the cursor moves."""

    title = "Files"
    opens_with = "open_file"
    hints = (("Enter", "open"), ("d", "pin a base"), ("y", "copy"))

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._histories: LruCache[Timeline, FileHistory] = LruCache(_THREADS_KEPT)
        self._shown: FileHistory | None = None
        self._files: list[TrackedFile] = []
        self._names: dict[str, str] = {}
        self._facts = LruCache[object, tuple[Line, Line, Line]](_ROWS_KEPT)
        self._read_for: object = None
        self._is_catching_up = False

    @property
    def history(self) -> "FileHistory":
        from unspool.analysis.files.history import FileHistory

        timeline = self.cursor.timeline
        return self._histories.get(timeline) or self._histories.put(timeline, FileHistory(timeline))

    @property
    def selected_file(self) -> "TrackedFile | None":
        return self._files[self.selected] if self._files else None

    def is_blank(self) -> bool:
        timeline = self.cursor.timeline
        return not timeline.history.index.file_events and not any(
            child.is_unread or child.history.index.file_events for child in timeline.children()
        )

    def prepare(self, width: int) -> None:
        cursor, jobs = self.cursor, self.session.jobs
        if self._shown is not self.history:
            self._shown, self._files, self._read_for = self.history, [], None
            self.selected, self.empty = 0, "Reading the files…"
            jobs.cancel(_JOB)
        key = (cursor.history.revision, cursor.last, self.session.workspace.changes)
        if key != self._read_for and _JOB not in jobs and not self._is_catching_up:
            self._read_for = key
            jobs.start(_JOB, Job(self.history.update(), self._list_files))

    def catch_up(self) -> Sliced[None]:
        """For a key that needs the files now. Only one update may run at a time."""
        self.prepare(0)
        self.session.jobs.cancel(_JOB)
        self._read_for, key, self._is_catching_up = None, self._read_for, True
        try:
            yield from self.history.update()
        finally:
            self._is_catching_up = False
        self._read_for = key
        self._list_files()

    @property
    def count(self) -> int:
        return len(self._files)

    def note(self) -> Line:
        if (base := self.cursor.pinned_base) is not None:
            return [(f"Δ{base}→{self.cursor.step}", "accent")]
        touched = sum(file.first_step <= self.cursor.step for file in self._files)
        return [(counted(touched, "file"), "dim")] if self._files else []

    def line(self, row: int, width: int) -> Line:
        file, step = self._files[row], self.cursor.step
        mark, counts, trust = self._facts_of(file)
        right = [*counts, (" ", "text"), *padded(trust, 7)]
        if width >= _WIDTH_FOR_EDITS:
            edits = file.edits_between(self.cursor.pinned_base or 0, step)
            latest = f"  {counted(len(edits), 'edit')}, last at {edits[-1].step}" if edits else ""
            right += padded([(latest, "dim")], 26)
        elif width < _WIDTH_FOR_FOLDERS:
            doubt = [] if trust[0][0] == "exact" else trust
            right = [*doubt, (" " if doubt and counts else "", "text"), *counts]
        room = width - width_of(right) - 3
        short, name = self._names[file.path], self.history.name_of(file)
        is_now = any(file.edits_between(step - 1, step))
        role = "changed" if is_now else "text" if file.first_step <= step else "dim"
        left: Line = [(_clipped_inside(short, max(room, 2)), role)]
        if width >= _WIDTH_FOR_FOLDERS and name.endswith(short) and room - len(short) > 8:
            left.insert(0, (clipped_start(name.removesuffix(short), room - len(short)), "dim"))
        return spread([*mark, *left], right, width)

    def selection(self) -> Selected | None:
        if (file := self.selected_file) is None:
            return None
        name, text = self.history.name_of(file), file.at(self.cursor.step).text
        if text is None:
            return Selected("the path, since the whole file is not known", file.path)
        return Selected(f"{name} at step {self.cursor.step}", text)

    def _list_files(self) -> None:
        from unspool.analysis.files.paths import short_names

        if (history := self._shown) is None:
            return
        chosen = self.selected_file
        files = history.files.values()
        self._files = sorted(files, key=lambda file: (not file.edits, history.name_of(file)))
        self._names = short_names(history.files)
        paths = [file.path for file in self._files]
        self.select(paths.index(chosen.path) if chosen and chosen.path in paths else 0)
        self.empty = "The log shows no file being read or changed."

    def _facts_of(self, file: "TrackedFile") -> tuple[Line, Line, Line]:
        """A letter for what became of it, its counts, and its trust."""
        from unspool.analysis.files.diffs import compare_steps, count_lines

        first, last = self.cursor.pinned_base or 0, self.cursor.step
        if file.first_step > max(first, last):
            return [("  ", "text")], [], [("later", "dim")]
        key = (file, file.revision, id(file.version_at(first)), id(file.version_at(last)))
        if (known := self._facts.get(key)) is not None:
            return known
        comparison, trust = compare_steps(file, first, last), file.at(last).trust
        mark = {"created": ("A ", "good"), "deleted": ("D ", "removed")}.get(comparison.status)
        counts = count_spans(count_lines(file, first, last, comparison))
        if mark is None and not (comparison.hunks or file.edits_between(first, last)):
            mark, counts = ("· ", "dim"), []
        elif trust == "unknown" and mark is not None:
            mark = ("? ", "warning")
        role = "dim" if trust == "exact" else TRUST_ROLES[trust]
        return self._facts.put(key, ([mark or ("M ", "warning")], counts, [(trust, role)]))


def _clipped_inside(name: str, length: int) -> str:
    """A short name's start tells it from the others, and its end says what it is."""
    start = length // 2
    return name if len(name) <= length else name[:start] + clipped_start(name, length - start)
