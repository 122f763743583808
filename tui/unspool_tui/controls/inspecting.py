"""Marks, watches, comparison and opening a value: the actions that look at a step."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from unspool.errors import UnspoolError
from unspool.replay.step import fingerprint
from unspool.replay.timeline import Timeline
from unspool.sources.source import Location
from unspool.storage.fork_list import source_of
from unspool.storage.pins import Mark
from unspool.values.pointer import format_pointer
from unspool_tui import screens
from unspool_tui.controls.base import Control
from unspool_tui.controls.runs import read_source, typed_source
from unspool_tui.wording import thread_label


class InspectionControls(Control):
    def watch(self) -> None:
        notes, pointer = self.cursor.pins, format_pointer(self.selected_path())
        with notes.editing():
            others = [each for each in notes.watches if each != pointer]
            notes.watches = others if pointer in notes.watches else [*others, pointer]

    def mark(self) -> None:
        cursor, step = self.cursor, self.cursor.step
        earlier, record = cursor.marks.get(step), fingerprint(cursor.history, step)

        def save(note: str) -> None:
            with cursor.pins.editing():
                others = [each for each in cursor.pins.marks if each != earlier]
                cursor.pins.marks = [*others, Mark(step, record, note)]
            cursor.place_marks()
            self.session.notify(f"Marked step {step}. M lists the marks.", "good")

        value = earlier.note if earlier else ""
        self.show(
            screens.prompt.Prompt(
                f"Mark step {step}", save, value=value, hint="with a note, if you like"
            )
        )

    def marks(self) -> None:
        self.show(screens.marks.MarksDialog(self.session, self.cursor))

    def pin(self) -> None:
        cursor = self.cursor
        cursor.pinned_base = None if cursor.pinned_base == cursor.step else cursor.step
        if cursor.pinned_base is None:
            self.session.notify("Unpinned. The Diff tab shows each step's own changes.")
        else:
            self.screen.boxes["state"].view = self.screen.diff_view
            self.session.notify(f"The Diff tab now compares with step {cursor.step}. Esc unpins.")

    def view(self) -> None:
        if shown := self.screen.box.prepared().selection():
            self.show(screens.lists.viewer(shown))

    def copy_value(self) -> None:
        if shown := self.screen.box.prepared().copied():
            self.session.notify(
                f"{screens.lists.copy_value(self.screen.app, shown.value)}: {shown.label}", "good"
            )

    def copy_pointer(self) -> None:
        pointer = format_pointer(self.selected_path())
        screens.lists.copy_value(self.screen.app, pointer)
        self.session.notify(f"Copied {pointer}", "good")

    def authors(self) -> None:
        view = self.screen.boxes["state"].view = self.screen.state_view
        view.shows_authors = not view.shows_authors

    def reserved(self) -> None:
        view = self.screen.state_view
        if self.cursor.history.fold.reserved_keys or view.hides_reserved:
            view.hides_reserved = not view.hides_reserved
        else:
            self.session.notify("This format has no reserved keys.", "dim")

    def compare(self) -> None:
        timeline, catalog = self.cursor.timeline, self.session.catalog
        origin = catalog.origin_of(timeline)
        source = None if origin or timeline.parent else source_of(Path(timeline.file))
        if origin is not None:
            self._compare_with(origin)
        elif source is not None:
            self._compare_with_file(source, timeline.origin.thread if timeline.origin else None)
        else:
            self._choose_other()

    def _choose_other(self) -> None:
        timeline, catalog = self.cursor.timeline, self.session.catalog
        others = [(each, depth) for each, depth in catalog.tree() if each is not timeline]
        choices = [
            screens.lists.Choice(
                [("  " * depth + thread_label(each), "text"), (f"  {each.format}", "dim")],
                partial(self._compare_with, each),
            )
            for each, depth in others
        ]
        prompt = partial(
            screens.prompt.Prompt, "Compare with", self._compare_with_typed, hint="a file or folder"
        )
        choices.append(
            screens.lists.Choice([("Another file…", "key")], lambda: self.show(prompt()))
        )
        picker = screens.lists.Picker(f"Compare {thread_label(timeline)[:40]} with", choices)
        forks = [at for at, (each, _) in enumerate(others) if catalog.origin_of(each) is timeline]
        picker.list.select(forks[-1] if forks else 0)
        self.show(picker)

    def _compare_with_typed(self, text: str) -> None:
        path = typed_source(text)
        self.screen.call_later(self.screen.attempt, partial(self._compare_with_file, path, None))

    def _compare_with_file(self, path: Location, thread: str | None) -> None:
        def arrive(held: list[Timeline]) -> None:
            named = [each for each in held if each.source_id == thread]
            self._compare_with((named or held)[0])

        read_source(self, path, thread, arrive)

    def _compare_with(self, other: Timeline) -> None:
        from unspool.analysis.compare import Comparison

        timeline, workspace = self.cursor.timeline, self.session.workspace
        # An origin goes on the left, so that differences read as what the fork changed.
        is_origin = self.session.catalog.origin_of(timeline) is other
        comparison = Comparison(other, timeline) if is_origin else Comparison(timeline, other)
        workspace.prioritise(other)

        def work() -> Iterator[object]:
            yield from iter(lambda: workspace.is_behind_on(other) and workspace.work(), False)
            if workspace.is_behind_on(other):
                raise UnspoolError(f"'{other.id}' cannot be read until its server is back")
            yield from comparison.compute()

        def show() -> None:
            self.show(screens.compare.CompareDialog(self.session, comparison, self._choose_other))

        self.wait_for("Comparing", work(), show, lambda: comparison.progress)
