"""Search, filter, blame and breakpoints: the actions that find a step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from unspool.analysis.blame import call_step, neighbour, never_had_value
from unspool.analysis.query import Query, parse_query
from unspool.analysis.search import Search
from unspool.analysis.why.causes import cause_of
from unspool.replay import kinds
from unspool.values.pointer import format_pointer
from unspool.values.preview import counted
from unspool_tui import screens
from unspool_tui.controls.base import Control
from unspool_tui.controls.why import WhyControls
from unspool_tui.session.tree import Path, matching_paths

# Up to here a search runs to its end before it moves, so that it can say how many hits there are.
_STEPS_SEARCHED_WHOLE = 20_000


def _until(work: Iterator[object], enough: Callable[[], bool]) -> Iterator[None]:
    for _ in () if enough() else work:
        yield
        if enough():
            return


class SearchControls(Control):
    def blame(self) -> None:
        blame = screens.blame.Blame(self.cursor, self.selected_path())

        def why(step: int) -> None:
            self.screen.attempt(
                lambda: WhyControls(self.screen).why_in_state(tuple(blame.path), step)
            )

        self.wait_for(
            "Blaming",
            blame.compute(),
            lambda: self.show(screens.blame.BlameDialog(self.session, blame, why)),
            lambda: blame.progress,
        )

    def go_to_cause(self) -> None:
        history, step = self.cursor.history, self.cursor.step
        cause = cause_of(self.cursor.timeline, step)
        target = call_step(history, step) if cause and cause.step == step else cause and cause.step
        if target is None:
            self.session.notify("The log shows no call or message behind this step.", "dim")
        else:
            self.session.jump(target)

    def next_change(self) -> None:
        self._change(1)

    def previous_change(self) -> None:
        self._change(-1)

    def next_error(self) -> None:
        self._error(1)

    def previous_error(self) -> None:
        self._error(-1)

    def next_call(self) -> None:
        self._call(1)

    def previous_call(self) -> None:
        self._call(-1)

    def search(self) -> None:
        if self._in_tree:
            self.show(
                screens.prompt.Prompt(
                    "Find in the state", self._search_tree, hint="part of a key or value"
                )
            )
        else:
            self.show(
                screens.prompt.Prompt(
                    "Search",
                    self._search_steps,
                    hint=screens.breakpoints.QUERY_HINT,
                    history="query",
                )
            )

    def next_match(self) -> None:
        self._match(1)

    def previous_match(self) -> None:
        self._match(-1)

    def filter(self) -> None:
        current = self.cursor.filter.query.source if self.cursor.filter else ""
        self.show(
            screens.prompt.Prompt(
                "Filter",
                self._filter_steps,
                value=current,
                hint=screens.breakpoints.QUERY_HINT,
                history="query",
            )
        )

    def breakpoints(self) -> None:
        if self.cursor.pins.breakpoints:
            self.show(screens.breakpoints.BreakpointsDialog(self.session, self.cursor))
        else:
            self.show(screens.breakpoints.add_breakpoint_prompt(self.session, self.cursor))

    def run_forward(self) -> None:
        self._run(1)

    def run_backward(self) -> None:
        self._run(-1)

    def problems(self) -> None:
        self.show(screens.problems.problems_dialog(self.session, self.cursor))

    def _change(self, direction: int) -> None:
        path, start = self.selected_path(), self.cursor.step
        changes = self.cursor.change_list(path)
        self.session.jobs.cancel(changes)
        self.screen.state_view.go_to(path)

        def found() -> int | None:
            return neighbour(changes.steps, start, direction)

        enough = (lambda: found() is not None) if direction > 0 else partial(changes.covers, start)
        what = f"change of {format_pointer(path) or 'the state'}"
        self.wait_for(
            "Looking for a change",
            _until(changes.update(), enough),
            lambda: self.go_or_notify(found(), what, direction),
        )

    def _error(self, direction: int) -> None:
        self.session.recount()
        cursor = self.cursor
        failures = (each.step for each in cursor.history.index.failures)
        self._nearest(sorted({*failures, *cursor.findings}), "error or finding", direction)

    def _call(self, direction: int) -> None:
        history, step = self.cursor.history, self.cursor.step
        codes = history.kinds
        found = (
            codes.find(kinds.CALL, step + 1) if direction > 0 else codes.rfind(kinds.CALL, 0, step)
        )
        self.go_or_notify(found if found >= 0 else None, "tool call", direction)

    def _nearest(self, steps: Sequence[int], what: str, direction: int) -> None:
        self.go_or_notify(neighbour(steps, self.cursor.step, direction), what, direction)

    def _run(self, direction: int) -> None:
        breakpoints, start = self.session.breakpoints[self.cursor], self.cursor.step
        if not breakpoints.searches:
            self.session.notify("There are no breakpoints. B sets one.", "dim")
            return

        def arrive() -> None:
            hit = breakpoints.hit(start, direction)
            self.go_or_notify(hit[0] if hit else None, "breakpoint hit", direction)
            if hit:
                self.session.notify(f"Breakpoint hit at step {hit[0]}: {hit[1]}", "changed")
            elif unknown := self._never_written(
                each.query for each in breakpoints.searches.values()
            ):
                self.session.notify(f"No hit: there has been no value at {unknown}.", "warning")

        self.session.jobs.cancel(breakpoints)
        self.wait_for(
            "Running",
            breakpoints.update(),
            arrive,
            lambda: breakpoints.searched_to / max(self.cursor.last, 1),
        )

    def _never_written(self, queries: Iterable[Query]) -> str | None:
        """A pointer in the queries that no step wrote, and so is most likely mistyped."""
        history = self.cursor.history
        paths = (term.path for query in queries for term in query.terms if "*" not in term.path)
        return next((format_pointer(p) for p in paths if p and never_had_value(history, p)), None)

    # Searching the steps

    def _search_steps(self, text: str) -> None:
        cursor = self.cursor
        self.session.jobs.cancel((cursor, "search"))
        self.screen.state_view.searched = None
        cursor.search = Search(cursor.history, parse_query(text)) if text.strip() else None
        if cursor.search:
            self._match_in_steps(cursor.search, 1)

    def _filter_steps(self, text: str) -> None:
        cursor = self.cursor
        search = Search(cursor.history, parse_query(text)) if text.strip() else None
        self.session.jobs.cancel((cursor, "filter"))

        def apply() -> None:
            cursor.filter = search
            if search and search.hits and cursor.step not in search.hits:
                earlier = neighbour(search.hits, cursor.step, -1)
                self.session.jump(earlier or search.hits[0])

        if search is None:
            apply()
        else:
            self.wait_for("Filtering", search.update(), apply, lambda: search.progress)

    def _match(self, direction: int) -> None:
        searched = self.screen.state_view.searched
        if searched and (self._in_tree or not self.cursor.search):
            self._match_in_tree(searched, direction)
        elif self.cursor.search:
            self._match_in_steps(self.cursor.search, direction)
        else:
            self.session.notify("Nothing has been searched for. / searches.", "dim")

    def _match_in_steps(self, search: Search, direction: int) -> None:
        cursor, start = self.cursor, self.cursor.step
        self.session.jobs.cancel((cursor, "search"))

        def enough() -> bool:
            if not search.hits or (direction < 0 and search.done < start):
                return False
            # From the end, a search goes round to the first hit, so that one is enough.
            at_end = direction > 0 and cursor.is_at_end
            return at_end or neighbour(search.hits, start, direction) is not None

        def arrive() -> None:
            hits = search.hits
            if not hits:
                unknown = self._never_written([search.query])
                why = f"; there has been no value at {unknown}" if unknown else ""
                self.session.notify(f"Nothing matches {search.query.source}{why}", "warning")
                return
            step = neighbour(hits, start, direction) or hits[0 if direction > 0 else -1]
            self.session.jump(step)
            total = f"{len(hits):,}" + ("" if search.complete else " so far")
            self.session.notify(
                f"Match {hits.index(step) + 1:,} of {total}.  n N move on · Esc clears"
            )

        work = (
            _until(search.update(), enough)
            if cursor.last > _STEPS_SEARCHED_WHOLE
            else search.update()
        )
        self.wait_for("Searching", work, arrive, lambda: search.progress)

    # Searching the state tree

    @property
    def _in_tree(self) -> bool:
        return self.screen.box.view is self.screen.state_view

    def _search_tree(self, text: str) -> None:
        self.screen.state_view.searched = text or None
        if text:
            self._match_in_tree(text, 1, include_selected=True)

    def _match_in_tree(self, text: str, direction: int, *, include_selected: bool = False) -> None:
        view, matches = self.screen.state_view, list[Path]()
        selected = None if include_selected else view.path
        value = self.cursor.snapshot().state.value

        def collect() -> Iterator[None]:
            for count, path in enumerate(matching_paths(value, text)):
                if path is not None:
                    matches.append(path)
                if count % 500 == 0:
                    yield

        def arrive() -> None:
            if not matches:
                self.session.notify(f"Nothing in this state holds '{text}'.", "warning")
                return
            number = (
                matches.index(selected) + direction if selected in matches else min(direction, 0)
            )
            view.go_to(matches[number % len(matches)])
            place = f"{number % len(matches) + 1:,} of {counted(len(matches), 'place')}"
            self.session.notify(f"{place}: {format_pointer(view.path or ())}")

        self.wait_for("Searching the state", collect(), arrive)
