"""All the files of one thread."""

from operator import eq

from unspool.analysis.files.content import Author
from unspool.analysis.files.events import EventCollector, Placed
from unspool.analysis.files.paths import full_path, in_project
from unspool.analysis.files.shell import Reach, reach_of
from unspool.analysis.files.versions import TrackedFile
from unspool.errors import MissingValue
from unspool.model.files import Edited, Ran, Read
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced, finish
from unspool.values.equality import common_prefix
from unspool.values.preview import clip, one_line

_EVERYTHING = Reach("", frozenset(), frozenset(), frozenset(), is_everything=True)
_NAMES_LISTED = 5


class FileHistory:
    """The files that a thread touched, by full path. `update` catches up with the thread."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.files: dict[str, TrackedFile] = {}
        self._collector = EventCollector(timeline)
        self._applied: list[Placed] = []
        # Each step and reason, kept for the files that the log has yet to mention.
        self._doubts: list[tuple[Reach, int, str]] = []

    def update(self) -> Sliced[None]:
        events = yield from self._collector.collect()
        if common_prefix(self._applied, events, eq) < len(self._applied):
            self.files, self._applied, self._doubts = {}, [], []
        for placed in events[len(self._applied) :]:
            self._apply(placed)
            self._applied.append(placed)
            yield None

    def name_of(self, file: TrackedFile) -> str:
        """Its path from the project's folder, or its full path if it is outside."""
        return in_project(self.timeline.project, file.path) or file.path

    def touched_by(self, step: int) -> list[TrackedFile]:
        found = (file for file in self.files.values() if file.first_step <= step)
        return sorted(found, key=self.name_of)

    def named(self, name: str) -> TrackedFile:
        """The file with this path, or the only one whose path ends with it."""
        if file := self.files.get(full_path(self.timeline.project, name)):
            return file
        ending = "/" + full_path(None, name)
        found = [file for path, file in self.files.items() if path.endswith(ending)]
        if len(found) == 1:
            return found[0]
        if not found:
            raise MissingValue(f"the thread touches no file named {clip(name)}")
        names = ", ".join(map(self.name_of, found[:_NAMES_LISTED]))
        more = ", …" if found[_NAMES_LISTED:] else ""
        raise MissingValue(f"{clip(name)} could be any of {len(found)} files: {names}{more}")

    def _apply(self, placed: Placed) -> None:
        step, event = placed.step, placed.event
        who = (
            f"step {step}" if placed.source is self.timeline else f"another thread, by step {step},"
        )
        if event is None:
            self._doubt(_EVERYTHING, step, f"{who} lost a record, which may have changed it")
            return
        if isinstance(event, Ran):
            if reach := reach_of(event.command):
                command = one_line(event.command, 60)
                self._doubt(reach, step, f"{who} ran `{command}`, which may have changed it")
            return
        project = placed.source.project or self.timeline.project
        paths = [full_path(project, event.path)]
        if isinstance(event, Edited) and event.moved_to:
            paths = list(dict.fromkeys([*paths, full_path(project, event.moved_to)]))
        author = Author(placed.source, placed.source_step, not isinstance(event, Read))
        if isinstance(event, Read):
            if not placed.doubt:
                self._file(paths[0], step).read(step, author, event)
            return
        if placed.applies:
            file = self._file(paths[0], step)
            file.change(step, author, event)
            if paths[1:]:
                file.move_to(self._file(paths[1], step), step, author)
        if placed.doubt:
            names = frozenset(path.rpartition("/")[2] for path in paths)
            reach = _EVERYTHING._replace(names=names, is_everything=False)
            self._doubts.append((reach, step, placed.doubt))
            for path in self.files.keys() & paths:
                self.files[path].doubt(step, placed.doubt)

    def _doubt(self, reach: Reach, step: int, reason: str) -> None:
        self._doubts.append((reach, step, reason))
        for path, file in self.files.items():
            if reach.covers(path):
                file.doubt(step, reason)

    def _file(self, path: str, step: int) -> TrackedFile:
        if path not in self.files:
            self.files[path] = file = TrackedFile(path, step)
            for reach, earlier, reason in self._doubts:
                if reach.covers(path):
                    file.doubt(earlier, reason)
        return self.files[path]


def file_history(timeline: Timeline) -> FileHistory:
    history = FileHistory(timeline)
    finish(history.update())
    return history
