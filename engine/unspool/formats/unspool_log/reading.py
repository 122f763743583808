"""Routing the lines of an unspool log to their threads."""

import re
from collections.abc import Callable
from functools import partial

from unspool.errors import BadRecord, UnreadableLine
from unspool.formats.reader import Context, Reader
from unspool.formats.unspool_log import lines
from unspool.formats.unspool_log.collisions import SharedThread
from unspool.model.origin import Origin
from unspool.replay.timeline import Timeline
from unspool.values.equality import equal
from unspool.values.fields import as_object, lenient, optional, required
from unspool.values.pointer import format_pointer
from unspool.values.preview import clip, preview
from unspool.values.types import Json, JsonObject

VERSION = 1
_HEADER_START = re.compile(r'\s*\{\s*"(?:unspool"|type"\s*:\s*"thread")')


def _text_of(key: str, damaged: str) -> str | None:
    found = re.search(f'"{key}"\\s*:\\s*"([^"\\\\]+)"', damaged)
    return found[1] if found else None


class UnspoolReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._current: Timeline | None = None
        self._adders: dict[str | None, Callable[[int, Json], None]] = {}
        self._shared: dict[Timeline, SharedThread] = {}
        # Threads whose header is of a later version; None stands for "the latest header's".
        self._refused: set[str | None] = set()

    def record(self, record: Json, handle: int) -> None:
        try:
            # Patch lines are most of a long log, so theirs is the short way.
            add = self._adders[record.get("thread")] if record["type"] == "patch" else None
        except (LookupError, TypeError):
            add = None
        if add is not None:
            add(handle, record)
        elif lines.is_header(record):
            self._header(record, handle)
        else:
            name = optional(as_object(record, "a line"), "thread", str)
            if name not in self._refused:
                timeline = self._thread_named(name)
                add = timeline.history.add
                if timeline in self._shared:
                    add = partial(self._add_shared, timeline)
                self._adders[name] = add
                add(handle, record)

    def _add_shared(self, timeline: Timeline, handle: int, record: Json) -> None:
        history = timeline.history
        place = self._shared[timeline].collision(record, history.head.state.value)
        if place is not None:
            where = clip(format_pointer(place), 80) or "the state"
            cause = f"two recorders wrote {where}, each unaware of the other"
            history.doubt_next_step(f"at step {history.last + 1}, {cause}")
        history.add(handle, record)

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        if _HEADER_START.match(text):
            # The lines that follow are not the previous thread's.
            thread_id = _text_of("id", text) or f"{self.context.stem}~line-{line}"
            self._make_current(timeline := self._thread_named(thread_id))
            timeline.history.add_damage(self.context.keep(clip(text, 10_000), line), cause)
        else:
            super().damaged(text, line, cause)

    def threads_named_in(self, text: str) -> list[Timeline]:
        named = self.context.threads.get(_text_of("thread", text) or "")
        return [named] if named else []

    def likeliest_owner(self, candidates: list[Timeline]) -> Timeline:
        if self._current is not None and self._current in candidates:
            return self._current
        return super().likeliest_owner(candidates)

    def _thread_named(self, name: str | None) -> Timeline:
        if name is None and self._current is not None:
            return self._current
        thread_id = self.context.stem if name is None else name
        timeline = self.context.threads.get(thread_id)
        if timeline is None:
            timeline = self.context.open_thread(thread_id)
            with timeline.history.starting() as doc:
                doc.set_trust("partial", "the thread's header is missing")
        if name is None:
            self._make_current(timeline)
        return timeline

    def _make_current(self, timeline: Timeline | None) -> None:
        self._current = timeline
        self._adders.pop(None, None)

    def _header(self, header: JsonObject, handle: int) -> None:
        thread_id = lenient(header, "id", str) or self.context.stem
        if self._refuses_version(header, thread_id, handle):
            return
        known = thread_id in self.context.threads
        timeline = self.context.open_thread(thread_id, self_contained=True)
        self._make_current(timeline)
        self._refused -= {None, thread_id}
        history = timeline.history
        if known:
            if "writer" in header:
                shared = self._shared.setdefault(timeline, SharedThread())
                shared.join(header, history.head.state.value)
                self._adders.clear()
            # A repeated header only switches threads, unless it says that the state is another.
            if "state" in header and not equal(header["state"], history.head.state.value):
                history.add(handle, header)
            return
        timeline.title = lenient(header, "title", str)
        timeline.owner = lenient(header, "owner", str)
        timeline.parent = lenient(header, "parent", str)
        timeline.origin = Origin.from_json(header.get("origin"))
        timeline.metadata = lenient(header, "metadata", dict) or {}
        try:
            with history.starting(handle) as doc:
                optional(header, "id", str)
                timeline.context = tuple(lines.read_messages(header, "context"))
                lines.fold_header(doc, header)
                if "writer" in header and "state" not in header:
                    doc.set_trust("partial", "the thread's first header is missing")
        except BadRecord as error:
            with history.starting(handle) as doc:
                doc.state.set((), header.get("state", {}))
                doc.set_trust("partial", "the thread's header is damaged")
                doc.remark(f"bad header: {error}", "error")

    def _refuses_version(self, header: JsonObject, thread_id: str, handle: int) -> bool:
        if "unspool" not in header:
            return False
        try:
            if required(header, "unspool", float) == VERSION:
                return False
        except BadRecord:
            pass
        line = self.context.store.place(handle)[1]
        cause = (
            f"unspool log version {preview(header['unspool'], 20)} is not supported; "
            f"this unspool reads version {VERSION}"
        )
        if not self.context.threads:
            raise UnreadableLine(line, cause)
        self.context.report(line, f"{cause}, so thread '{thread_id}' is left out")
        self._refused |= {None, thread_id}
        self._adders.pop(thread_id, None)
        self._make_current(None)
        return True
