"""The threads of an unspool log: routing lines to them, and recorders that share one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from unspool.adapter import BadRecord, Context, Reader, Request, ThreadWriter
from unspool.adapter.reader import Ref, TakesRuns
from unspool.errors import BadPointer, UnreadableLine
from unspool.formats.unspool_log.lines import (
    VERSION,
    fold_header,
    is_header,
    read_messages,
    run_of,
    wire_of,
)
from unspool.model.origin import Origin
from unspool.values.equality import equal
from unspool.values.fields import as_object, lenient, optional, required
from unspool.values.pointer import format_pointer, lookup, parse_pointer
from unspool.values.preview import clip, preview
from unspool.values.types import Json, JsonObject

if TYPE_CHECKING:
    from unspool.formats.unspool_log.requests import RequestIndex

# Shorter runs of patches are not worth the quick way.
_SHORTEST_RUN = 8
_HEADER_START = re.compile(r'\s*\{\s*"(?:unspool"|type"\s*:\s*"thread")')

Path = tuple[str, ...]
# The `writer` of a line. The recorder that had the thread first has none.
Writer = str | None


class UnspoolReader(Reader, TakesRuns):
    """A line belongs to the thread that it names, or else to that of the latest header."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._current: ThreadWriter | None = None
        # By the `thread` of a line: threads that take its patches with no further checks.
        self._routes: dict[str | None, ThreadWriter] = {}
        # By thread id, for threads that several recorders write.
        self._shared: dict[str, SharedThread] = {}
        # Threads whose header is of a later version; None stands for "the latest header's".
        self._refused: set[str | None] = set()
        self._requests: RequestIndex | None = None

    def take_runs(self, records: Sequence[Json], first_ref: Ref) -> Iterator[int]:
        at, patches = 0, []
        try:
            name = optional(records[-1], "thread", str)
            patches = [
                it.get("ops")
                if it["type"] == "patch" and it.get("thread") == name and "copied" not in it
                else None
                for it in records
            ]
        except (LookupError, TypeError, BadRecord):
            name = None
        is_mostly_patches = patches.count(None) * _SHORTEST_RUN < len(patches)
        while at < len(records):
            if is_mostly_patches and (route := self._routes.get(name)) is not None:
                at = route.append_patches(first_ref, patches, at)
            if at < len(records):
                yield at
                at += 1

    def record(self, record: Json, ref: Ref) -> None:
        # A patch line needs no checks once its thread is known.
        try:
            route = self._routes[record.get("thread")] if record["type"] == "patch" else None
        except (LookupError, TypeError):  # No object, no route yet, or a name that is no string.
            route = None
        if route is not None:
            route.append(ref, record)
            return
        if is_header(record):
            self._read_header(record, ref)
            return
        name = optional(as_object(record, "a line"), "thread", str)
        if name in self._refused:
            return
        thread = self._thread_named(name)
        if thread.id in self._shared:
            self._check_for_collision(thread, record)
        else:
            self._routes[name] = thread
        wire = wire_of(record)
        run = self._request_index().add(wire, [thread.id, thread.last + 1]) if wire else None
        thread.append(ref, record, run)

    def _request_index(self) -> "RequestIndex":
        if self._requests is None:
            from unspool.formats.unspool_log.requests import RequestIndex  # Loads the dialects.

            self._requests = RequestIndex(self.context)
        return self._requests

    def request(self, record: Json, hint: Any, /) -> Request | None:
        return self._requests.request(wire_of(record), hint) if self._requests else None

    def save(self) -> Json:
        return {
            "requests": self._requests and self._requests.save(),
            "current": self._current and self._current.id,
            "refused": sorted(self._refused, key=str),
            "shared": {id: shared.save() for id, shared in self._shared.items()},
        }

    def resume(self, saved: Json) -> None:
        self._current = self.context.threads.get(saved["current"])
        self._refused = set(saved["refused"])
        self._shared = {id: SharedThread.resumed(each) for id, each in saved["shared"].items()}
        if saved["requests"] is not None:
            self._request_index().resume(saved["requests"])

    def _check_for_collision(self, thread: ThreadWriter, line: JsonObject) -> None:
        path = self._shared[thread.id].collision(line, thread.head.state.value)
        if path is not None:
            where = clip(format_pointer(path), 80) or "the state"
            cause = f"two recorders wrote {where}, each unaware of the other"
            thread.doubt(f"at step {thread.last + 1}, {cause}")

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        if _HEADER_START.match(text):
            # The lines that follow are not the previous thread's.
            thread_id = _string_in("id", text) or f"{self.context.stem}~line-{line}"
            self._make_current(thread := self._thread_named(thread_id))
            thread.append_damage(clip(text, 10_000), line, cause)
        else:
            super().damaged(text, line, cause)

    def threads_named_in(self, text: str) -> list[ThreadWriter]:
        named = self.context.threads.get(_string_in("thread", text) or "")
        return [named] if named else []

    def likeliest_owner(self, candidates: Sequence[ThreadWriter]) -> ThreadWriter:
        if self._current is not None and self._current in candidates:
            return self._current
        return super().likeliest_owner(candidates)

    def _thread_named(self, name: str | None) -> ThreadWriter:
        if name is None and self._current is not None:
            return self._current
        thread_id = self.context.stem if name is None else name
        thread = self.context.threads.get(thread_id)
        if thread is None:
            thread = self.context.open_thread(thread_id)
            with thread.start() as doc:
                doc.set_trust("partial", "the thread's header is missing")
        if name is None:
            self._make_current(thread)
        return thread

    def _make_current(self, thread: ThreadWriter | None) -> None:
        self._current = thread
        self._routes.pop(None, None)

    def _read_header(self, header: JsonObject, ref: Ref) -> None:
        thread_id = lenient(header, "id", str) or self.context.stem
        if self._refuses_version(header, thread_id, ref):
            return
        known = thread_id in self.context.threads
        thread = self.context.open_thread(thread_id, self_contained=True)
        self._make_current(thread)
        self._refused -= {None, thread_id}
        if known:
            if "writer" in header:
                shared = self._shared.setdefault(thread_id, SharedThread())
                shared.join(header, thread.head.state.value)
                self._routes.clear()
            # A repeated header only switches threads, unless it says that the state is another.
            if "state" in header and not equal(header["state"], thread.head.state.value):
                thread.append(ref, header)
            return
        thread.title = lenient(header, "title", str)
        thread.owner = lenient(header, "owner", str)
        thread.parent = lenient(header, "parent", str)
        thread.origin = Origin.from_json(header.get("origin"))
        thread.metadata = lenient(header, "metadata", dict) or {}
        thread.is_default = run_of(header) is not None
        try:
            with thread.start(ref) as doc:
                optional(header, "id", str)
                thread.context = tuple(read_messages(header, "context"))
                fold_header(doc, header)
                if "writer" in header and "state" not in header:
                    doc.set_trust("partial", "the thread's first header is missing")
        except BadRecord as error:
            with thread.start(ref) as doc:
                doc.state.set((), header.get("state", {}))
                doc.set_trust("partial", "the thread's header is damaged")
                doc.remark(f"bad header: {error}", "error")

    def _refuses_version(self, header: JsonObject, thread_id: str, ref: Ref) -> bool:
        if "unspool" not in header:
            return False
        try:
            if required(header, "unspool", float) == VERSION:
                return False
        except BadRecord:
            pass
        line = self.context.place(ref)[1]
        cause = (
            f"unspool log version {preview(header['unspool'], 20)} is not supported; "
            f"this unspool reads version {VERSION}"
        )
        if not self.context.threads:
            raise UnreadableLine(line, cause)
        self.context.report(line, f"{cause}, so thread '{thread_id}' is left out")
        self._refused |= {None, thread_id}
        self._routes.pop(thread_id, None)
        self._make_current(None)
        return True


def _string_in(key: str, damaged: str) -> str | None:
    """The string value of a key in a line that cannot be parsed."""
    found = re.search(f'"{key}"\\s*:\\s*"([^"\\\\]+)"', damaged)
    return found[1] if found else None


class SharedThread:
    """Tracks which recorder wrote which path of a thread's state, to notice collisions.

    Each recorder knows only its own copy of the state. A patch collides if it touches a path
    that another recorder has written since this one last saw the whole state.
    """

    def __init__(self) -> None:
        # Counts the lines seen. The times below are values of it.
        self._clock = 0
        # When each writer last knew the whole state, and the paths that it did not know then.
        self._since: defaultdict[Writer, int] = defaultdict(int)
        self._unseen: defaultdict[Writer, set[Path]] = defaultdict(set)
        # When each writer last wrote at a path, and at or below it.
        self._at: defaultdict[Path, dict[Writer, int]] = defaultdict(dict)
        self._below: defaultdict[Path, dict[Writer, int]] = defaultdict(dict)

    def save(self) -> Json:
        return {
            "clock": self._clock,
            "since": [[writer, time] for writer, time in self._since.items()],
            "unseen": [
                [writer, sorted(map(list, paths))] for writer, paths in self._unseen.items()
            ],
            "at": _as_rows(self._at),
            "below": _as_rows(self._below),
        }

    @classmethod
    def resumed(cls, saved: Json) -> Self:
        shared = cls()
        shared._clock = saved["clock"]
        shared._since.update(saved["since"])
        shared._unseen.update({writer: set(map(tuple, paths)) for writer, paths in saved["unseen"]})
        for table, rows in ((shared._at, saved["at"]), (shared._below, saved["below"])):
            for path, writer, time in rows:
                table[tuple(path)][writer] = time
        return shared

    def join(self, header: JsonObject, state: Json) -> None:
        """Register the recorder that wrote this header."""
        writer, unseen = lenient(header, "writer", str), lenient(header, "unseen", list)
        if unseen is None:
            self._since[writer] = self._clock
        self._unseen[writer] = {_path_written(state, each, shifts=True) for each in unseen or ()}

    def collision(self, line: JsonObject, state: Json) -> Path | None:
        """Register a line that is about to change `state`. Returns a path where it collides."""
        writer, kind = lenient(line, "writer", str), line.get("type")
        self._clock += 1
        if kind in ("snapshot", "restore") or (kind, line.get("event")) == ("event", "run started"):
            self._since[writer], self._unseen[writer] = self._clock, set()
            self._record_writes(writer, [()] if kind != "event" else [])
            return None
        paths = list(_paths_written(line, state)) if kind in ("patch", "step") else []
        found = next((path for path in paths if self._was_written_by_another(writer, path)), None)
        self._record_writes(writer, paths)
        return found

    def _was_written_by_another(self, writer: Writer, path: Path) -> bool:
        above = (self._at.get(path[:depth], {}) for depth in range(len(path)))
        writes = (each.items() for each in (*above, self._below.get(path, {})))
        since = self._since[writer]
        if any(other != writer and at > since for each in writes for other, at in each):
            return True
        return any(path[: len(each)] == each[: len(path)] for each in self._unseen[writer])

    def _record_writes(self, writer: Writer, paths: list[Path]) -> None:
        for path in paths:
            self._at[path][writer] = self._clock
            for depth in range(len(path) + 1):
                self._below[path[:depth]][writer] = self._clock


def _as_rows(times: Mapping[Path, Mapping[Writer, int]]) -> list[Json]:
    return [
        [list(path), *entry] for path, by_writer in times.items() for entry in by_writer.items()
    ]


def _paths_written(line: JsonObject, state: Json) -> Iterator[Path]:
    for op in lenient(line, "ops", list) or lenient(line, "edits", list) or ():
        name = lenient(op, "op", str)
        if name not in (None, "test"):
            yield _path_written(state, op.get("path"), shifts=name != "replace")
        if name == "move":
            yield _path_written(state, op.get("from"), shifts=True)


def _path_written(state: Json, pointer: Json, *, shifts: bool) -> Path:
    """The path that an op writes. One that `shifts` the items of an array writes the array."""
    try:
        path = parse_pointer(pointer) if type(pointer) is str else ()
    except BadPointer:
        return ()
    return path[:-1] if shifts and type(lookup(state, path[:-1])) is list else path
