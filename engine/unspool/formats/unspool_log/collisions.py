"""Noticing when recorders that share a thread write over each other."""

from collections import defaultdict
from collections.abc import Iterator

from unspool.errors import BadPointer
from unspool.values.fields import lenient
from unspool.values.pointer import lookup, parse_pointer
from unspool.values.types import Json, JsonObject

Path = tuple[str, ...]
# The `writer` of a line. The recorder that had the thread first has none.
Writer = str | None


class SharedThread:
    """Each writer knows only its own state, so a place that another has written is not its own."""

    def __init__(self) -> None:
        self._clock = 0
        # When each writer last knew the whole state, and the places that it did not know then.
        self._since: defaultdict[Writer, int] = defaultdict(int)
        self._unseen: defaultdict[Writer, set[Path]] = defaultdict(set)
        # When each writer last wrote at a path, and at or below it.
        self._at: defaultdict[Path, dict[Writer, int]] = defaultdict(dict)
        self._below: defaultdict[Path, dict[Writer, int]] = defaultdict(dict)

    def join(self, header: JsonObject, state: Json) -> None:
        writer, unseen = lenient(header, "writer", str), lenient(header, "unseen", list)
        if unseen is None:
            self._since[writer] = self._clock
        self._unseen[writer] = {_place(state, each, shifts=True) for each in unseen or ()}

    def collision(self, line: JsonObject, state: Json) -> Path | None:
        """Take a line that is about to change `state`. Returns a place where it collides."""
        writer, kind = lenient(line, "writer", str), line.get("type")
        self._clock += 1
        if kind in ("snapshot", "restore") or (kind, line.get("event")) == ("event", "run started"):
            self._since[writer], self._unseen[writer] = self._clock, set()
            self._note(writer, [()] if kind != "event" else [])
            return None
        paths = list(_written(line, state)) if kind == "patch" else []
        found = next((path for path in paths if self._is_another_s(writer, path)), None)
        self._note(writer, paths)
        return found

    def _is_another_s(self, writer: Writer, path: Path) -> bool:
        above = (self._at.get(path[:depth], {}) for depth in range(len(path)))
        writes = (each.items() for each in (*above, self._below.get(path, {})))
        since = self._since[writer]
        if any(other != writer and at > since for each in writes for other, at in each):
            return True
        return any(path[: len(each)] == each[: len(path)] for each in self._unseen[writer])

    def _note(self, writer: Writer, paths: list[Path]) -> None:
        for path in paths:
            self._at[path][writer] = self._clock
            for depth in range(len(path) + 1):
                self._below[path[:depth]][writer] = self._clock


def _written(line: JsonObject, state: Json) -> Iterator[Path]:
    for op in lenient(line, "ops", list) or ():
        name = lenient(op, "op", str)
        if name not in (None, "test"):
            yield _place(state, op.get("path"), shifts=name != "replace")
        if name == "move":
            yield _place(state, op.get("from"), shifts=True)


def _place(state: Json, pointer: Json, *, shifts: bool) -> Path:
    """Adding or removing an item moves the others, so that counts as writing their array."""
    try:
        path = parse_pointer(pointer) if type(pointer) is str else ()
    except BadPointer:
        return ()
    return path[:-1] if shifts and type(lookup(state, path[:-1])) is list else path
