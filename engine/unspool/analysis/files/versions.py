"""Every version of one file, and how far each can be trusted."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Literal, NamedTuple

from unspool.analysis.files import content as contents
from unspool.analysis.files.content import Author, Content, Line, Rows, filled, gaps_in, lines_in
from unspool.analysis.files.matching import split_lines
from unspool.model.files import Deleted, Edited, Read, Replacement, Wrote

FileTrust = Literal["exact", "partial", "unknown"]


class Version(NamedTuple):
    """The file from `step` on."""

    step: int
    content: Content
    # Why it has gaps, other than that it was not read.
    reason: str | None = None
    # What it would hold if the doubts about it came to nothing.
    guess: Rows | None = None


class FileState(NamedTuple):
    """A file at one step. If its trust is `unknown`, any lines are only the last known."""

    content: Content
    trust: FileTrust
    reason: str | None

    @property
    def text(self) -> str | None:
        """All of the file, if it exists and is known exactly."""
        if self.content is None or self.trust != "exact":
            return None
        return "".join(line.text for line in lines_in(self.content))


class Edit(NamedTuple):
    """A change that the log records."""

    step: int
    author: Author
    before: Version
    after: Version
    event: Wrote | Edited | Deleted


def state_of(version: Version, *, to_show: bool = True) -> FileState:
    rows = filled(version.content, to_show=to_show)
    if rows is None or not gaps_in(rows):
        return FileState(rows, "exact", None)
    known, guess = len(lines_in(rows)), filled(version.guess)
    if guess is not None and len(lines_in(guess)) > known and contents.agrees(guess, rows):
        return FileState(guess, "unknown", version.reason)
    if known:
        return FileState(rows, "partial", version.reason or "the log shows only part of it")
    return FileState(rows, "unknown", version.reason or "the log does not show its content")


class TrackedFile:
    """One file through a thread. Events must come in the order of their steps."""

    def __init__(self, path: str, first_step: int) -> None:
        self.path = path
        self.first_step = first_step
        self.versions = [Version(0, contents.unknown())]
        self.edits: list[Edit] = []
        # Rises with each event, since one may also tell more of earlier versions.
        self.revision = 0
        self._last_seen = 0

    def version_at(self, step: int) -> Version:
        return self.versions[bisect_right(self.versions, step, key=lambda each: each.step) - 1]

    def at(self, step: int) -> FileState:
        return state_of(self.version_at(step))

    def edits_between(self, first: int, last: int) -> list[Edit]:
        """Those after the earlier step, up to the later one."""
        start, stop = (
            bisect_right(self.edits, step, key=lambda each: each.step)
            for step in sorted((first, last))
        )
        return self.edits[start:stop]

    def doubt(self, step: int, reason: str) -> None:
        """The file may have changed in any way at this step."""
        now = self.versions[-1]
        guess = now.guess
        if (rows := filled(now.content)) is None or lines_in(rows) or not gaps_in(rows):
            shown = state_of(now, to_show=False).content
            guess = None if shown is None else contents.detached(shown)
        self._add(Version(step, contents.unknown(), reason, guess))

    def read(self, step: int, author: Author, event: Read) -> None:
        if event.text or event.is_whole:
            self._see(step, author, event.text, event.first_line, is_whole=event.is_whole)
            self._last_seen = step
        self.revision += 1

    def change(self, step: int, author: Author, event: Wrote | Edited | Deleted) -> None:
        if event.before is not None:
            self._see(step, author._replace(wrote=False), event.before, 1, is_whole=True)
        elif isinstance(event, Wrote) and event.is_new:
            self._see_absent(step)
        if isinstance(event, Edited):
            after = self._edited(step, author, event.replacements)
        elif isinstance(event, Wrote):
            earlier = lines_in(state_of(self.versions[-1]).content)
            after = Version(step, tuple(contents.written(split_lines(event.text), earlier, author)))
        else:
            after = Version(step, None)
        self.edits.append(Edit(step, author, self.versions[-1], after, event))
        self._add(after)

    def move_to(self, other: "TrackedFile", step: int, author: Author) -> None:
        moved = self.versions[-1]
        if not other.revision:
            other._see_absent(step)
        other.edits.append(Edit(step, author, other.versions[-1], moved, Edited(other.path)))
        other._add(moved)
        self.change(step, author, Deleted(self.path))

    def _add(self, version: Version) -> None:
        self.versions.append(version)
        self._last_seen = version.step
        self.revision += 1

    def _see(self, step: int, author: Author, text: str, first: int, *, is_whole: bool) -> None:
        texts, now = split_lines(text), self.versions[-1]
        # Lines that come through a doubt unchanged keep the step that wrote them.
        earlier = [
            row
            for number, row in contents.numbered(state_of(now).content or ())
            if type(row) is Line and (is_whole or first <= number < first + len(texts))
        ]
        lines = contents.written(texts, earlier, author)
        if not contents.learn(now.content, first, lines, ends_file=is_whole):
            self._changed_unseen(step)
            contents.learn(self.versions[-1].content, first, lines, ends_file=is_whole)

    def _see_absent(self, step: int) -> None:
        rows = filled(self.versions[-1].content)
        if rows is None:
            return
        if len(rows) == 1 and (gaps := gaps_in(rows)) and not self._follows_an_edit():
            gaps[0].original.is_absent = True
        else:
            # It was removed unseen, or the tool calls any file that it writes whole a new one.
            self._changed_unseen(step)

    def _follows_an_edit(self) -> bool:
        return bool(self.edits) and self.edits[-1].after is self.versions[-1]

    def _changed_unseen(self, step: int) -> None:
        """Step `step` found the file other than it was left. When it changed is not known."""
        reason = f"step {step} found it changed by something that the log does not show"
        if self._last_seen + 1 < step - 1:
            self.doubt(self._last_seen + 1, reason)
        self.doubt(min(step, max(step - 1, self._last_seen + 1)), reason)

    def _edited(self, step: int, author: Author, edits: Sequence[Replacement]) -> Version:
        if not edits:
            reason = f"it changed at step {step}, and the log does not say how"
            return Version(step, contents.unknown(), reason)
        seen_by = author._replace(wrote=False)
        has_numbers = all(each.line for each in edits)
        if has_numbers and not contents.learn_hunks(self.versions[-1].content, edits, seen_by):
            self._changed_unseen(step)
            contents.learn_hunks(self.versions[-1].content, edits, seen_by)
        now = self.versions[-1]
        rows, guess = filled(now.content), filled(now.guess)
        lost = f"the edit at step {step} cannot be placed in what is known of it"
        if rows is None or not gaps_in(rows):
            now, guess = now._replace(reason=None), None
        if has_numbers:
            if guess is not None and contents.learn_hunks(guess, edits, seen_by):
                guess = contents.with_hunks(filled(guess) or (), edits, author)
            else:
                guess = None
            if (rows := contents.with_hunks(rows or (), edits, author)) is None:
                return Version(step, contents.unknown(), lost)
            return Version(step, rows, now.reason, guess)
        is_lost = False
        for edit in edits:
            guess = guess and contents.with_replacement(guess, edit, author)
            if (placed := contents.with_replacement(rows or (), edit, author)) is not None:
                rows = placed
            elif gaps_in(rows) or edit.old in "".join(line.text for line in lines_in(rows)):
                rows, is_lost = contents.above_any_match(rows or (), edit.old), True
            else:
                self._changed_unseen(step)
                return Version(step, contents.unknown(), lost)
        return Version(step, rows, lost if is_lost and not guess else now.reason, guess)
