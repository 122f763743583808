"""Plain JSON Lines, the fallback: states, patches and text. docs/formats/jsonl.md describes it."""

import re
from collections.abc import Iterator, KeysView
from itertools import islice
from typing import Any, NamedTuple

from unspool.adapter import (
    Context,
    Description,
    Doc,
    Format,
    Reader,
    Sample,
    ThreadWriter,
    kinds,
    lenient,
)
from unspool.adapter.files import uncompressed_name
from unspool.adapter.format import FALLBACK
from unspool.adapter.patches import describe_patch, write_summary
from unspool.adapter.reader import Ref, Work
from unspool.values.editor import Editor
from unspool.values.equality import equal, identical
from unspool.values.pointer import format_pointer, lookup
from unspool.values.preview import one_line, preview
from unspool.values.rfc6902 import apply_patch, looks_like_op
from unspool.values.times import as_time
from unspool.values.types import MISSING, Json, JsonObject, KeyPath

TEXT = "text"
# `[INFO] ready` and Python's `{'a': 1}` start with a bracket too, but not with these.
_RECORD_START = re.compile(r'(?:\[\s*)?\{\s*(?:"|$)|\[\s*$|\[\[\[')
_QUOTED_KEY = re.compile(r'[{,]\s*"([^"]*)"\s*:')
_KNOWN_CHANGES = 10_000
_ENDINGS = (".jsonl", ".ndjson")
_TIME_KEYS = ("time", "timestamp", "ts")
# Smaller numbers are more likely a duration or a counter than a time since 1970.
_EARLIEST_UNIX_TIME = 1e9
_MOST_PATHS = 32
# Each level compares all that is below it, so very deep values are replaced from here down.
_DEEPEST_PATH = 16


class Changes(NamedTuple):
    """Where a state differs from the previous one: the paths to set or remove, in order.

    The reader finds them once, so that a seek need not compare states again. Writing only these
    paths lets frames share the rest, and keeps blame to the steps that changed a value.
    """

    paths: tuple[KeyPath, ...]
    # False if there were too many to list. The whole state is then replaced.
    complete: bool


class PlainLines(Format):
    """A step's hint is `Changes` for a state, `TEXT` for a note, and None for a patch."""

    name = "jsonl"
    hint_types = (Changes,)

    def detect(self, sample: Sample) -> float:
        if not (sample.named or uncompressed_name(sample.path.name.lower()).endswith(_ENDINGS)):
            return 0
        # A stray `[1, 2]` does not make a text file a log.
        sure = any(type(record) is dict or _is_patch(record) for record in sample.records)
        return FALLBACK if sure or (sample.records and not sample.first_fault) else 0

    def reader(self, context: Context) -> Reader:
        return PlainReader(context)

    def fold(self, doc: Doc, record: Json, hint: Any) -> int:
        if hint is None:
            apply_patch(doc.state, record)
            return kinds.PATCH
        if hint == TEXT:
            return kinds.NOTE
        _apply_changes(doc.state, record, hint)
        doc.set_trust("exact")
        return kinds.SNAPSHOT

    def describe(self, record: Json, hint: Any) -> Description:
        if hint is None:
            return describe_patch(record)
        if hint == TEXT:
            words = one_line(record) if type(record) is str else preview(record)
            return Description(words or "(no text)", content=[record])
        return _describe_state(record, hint)

    def state_ops(self, record: Json, hint: Any) -> list[JsonObject] | None:
        return record if hint is None else None


def _describe_state(state: Json, changes: Changes) -> Description:
    writes = _named_writes(state, changes)
    time_key, time = _time_in(state)
    # The time has a column of its own, and would otherwise lead every summary.
    shown = [write for write in writes if not time or write[1] != f"/{time_key}"] or writes
    if changes.complete:
        summary = write_summary(shown) if shown else "(no change)"
        content = [value for _, _, value in writes if value is not MISSING]
    else:
        summary, content = f"{write_summary(shown[:8])}, and many more", [state]
    return Description(summary, time, content=content)


def _time_in(state: Json) -> tuple[str | None, str | None]:
    for key in _TIME_KEYS:
        number = lenient(state, key, float) or 0
        time = as_time(number if number >= _EARLIEST_UNIX_TIME else lenient(state, key, str))
        if time:
            return key, time
    return None, None


# Reading


def _is_patch(record: Json) -> bool:
    """Whether this is an array with any op in it. A malformed patch must fail, not be a note."""
    return type(record) is list and any(map(looks_like_op, record))


class PlainReader(Reader):
    """Tells states, patches and notes apart, and plain text from a damaged record."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._opened: ThreadWriter | None = None
        self._has_state = False
        # The first line of text with an object in it, as long as no state has been seen.
        self._early_object: int | None = None
        # Most steps change the same few places, and can share one hint.
        self._known: dict[Changes, Changes] = {}

    @property
    def _thread(self) -> ThreadWriter:
        if self._opened is None:
            self._opened = self.context.open_thread(self.context.stem)
        return self._opened

    def record(self, record: Json, ref: Ref) -> None:
        thread = self._opened or self._thread
        if _is_patch(record) or (record == [] and type(thread.head.state.value) is not list):
            thread.append(ref, record)
        elif type(record) is dict or (type(record) is list and self._array_is_state()):
            changes = _changes_between(thread.head.state.value, record)
            if len(self._known) < _KNOWN_CHANGES:
                self._known.setdefault(changes, changes)
            thread.append(ref, record, self._known.get(changes, changes))
        else:
            thread.append(ref, record, TEXT)
            return
        self._has_state = True

    def takes_prefixed(self, record: Json) -> bool:
        """Behind a prefix, an object counts as a state only if it has all the current keys."""
        keys = self._keys()
        return _is_patch(record) or (type(record) is dict and bool(keys) and keys <= record.keys())

    def caught_up(self) -> Work:
        if self._early_object and not self._has_state:
            self._warn(self._early_object)
        self._early_object = None
        return iter(())

    def save(self) -> Json:
        return {"has_state": self._has_state}

    def resume(self, saved: Json) -> None:
        self._has_state = saved["has_state"]

    def unparsed(self, text: str, line: int | None, cause: str) -> bool:
        if _is_damaged_record(text):
            return False
        text = text.removesuffix("\r")
        quoted = set(_QUOTED_KEY.findall(text))
        if quoted & self._keys() or {"op", "path"} <= quoted:
            self._thread.doubt(f"line {line} may hold a record that was not read")
            self._warn(line)
        elif quoted and not self._has_state:
            self._early_object = self._early_object or line
        self._thread.append(self.context.keep(text, line), text, TEXT)
        return True

    def _keys(self) -> KeysView[str]:
        state = self._thread.head.state.value
        return (state if type(state) is dict else {}).keys()

    def _warn(self, line: int | None) -> None:
        cause = "JSON among other text is read as a note, but may be a state or a patch"
        self.context.report(line, f"{cause}; give it a line of its own", "warning")

    def _array_is_state(self) -> bool:
        """Whether an array is the next state. Where the states are objects, it is a note."""
        return not self._has_state or type(self._thread.head.state.value) is list


def _is_damaged_record(text: str) -> bool:
    """Whether the line is the start of a record, the end of one, or a hole in the file."""
    closes_unopened = '":' in text and text.count("}") > text.count("{")
    ends_record = closes_unopened and text.rstrip().endswith(("}", "]"))
    return bool(_RECORD_START.match(text.lstrip(" \t\ufeff"))) or ends_record or "\0" in text


# Changes between states


def _changes_between(before: Json, after: Json) -> Changes:
    paths = tuple(islice(_differing_paths(before, after), _MOST_PATHS + 1))
    complete = len(paths) <= _MOST_PATHS
    return Changes(paths if complete else paths[:9], complete)


def _apply_changes(editor: Editor, state: Json, changes: Changes) -> None:
    for path in changes.paths if changes.complete else [()]:
        value = lookup(state, path)
        if value is MISSING:
            editor.delete(path)
        elif path and type(path[-1]) is int and path[-1] == len(editor.get(path[:-1])):
            editor.append(path[:-1], value)
        else:
            editor.set(path, value)


def _named_writes(state: Json, changes: Changes) -> list[tuple[str, str, Json]]:
    values = ((format_pointer(path), lookup(state, path)) for path in changes.paths)
    return [("remove" if value is MISSING else "set", where, value) for where, value in values]


def _differing_paths(before: Json, after: Json) -> Iterator[KeyPath]:
    pending: list[tuple[KeyPath, Json, Json]] = [((), before, after)]
    while pending:
        path, old, new = pending.pop()
        if type(old) is type(new) is dict and len(path) < _DEEPEST_PATH:
            inside = [
                ((*path, key), old.get(key, MISSING), value)
                for key, value in new.items()
                if _may_differ(old.get(key, MISSING), value)
            ]
            if old.keys() - new.keys():
                inside += [((*path, key), old[key], MISSING) for key in old if key not in new]
            pending += reversed(inside)
        elif type(old) is type(new) is list and len(path) < _DEEPEST_PATH:
            pending += reversed(_differing_items(path, old, new))
        elif type(old) is not type(new) or not equal(old, new):
            yield path


def _differing_items(
    path: KeyPath, old: list[Json], new: list[Json]
) -> list[tuple[KeyPath, Json, Json]]:
    shorter = min(len(old), len(new))
    if len(old) == len(new):
        changed = (at for at in range(shorter) if _may_differ(old[at], new[at]))
        return [((*path, at), old[at], new[at]) for at in changed]
    same_start = identical(old[:shorter], new[:shorter])
    if not same_start or abs(len(old) - len(new)) > _MOST_PATHS // 4:
        # Item by item, a shift would read as many changes; it is one change of the array.
        return [(path, MISSING, new)]
    removed = [((*path, at), old[at], MISSING) for at in reversed(range(shorter, len(old)))]
    return removed + [((*path, at), MISSING, new[at]) for at in range(shorter, len(new))]


def _may_differ(old: Json, new: Json) -> bool:
    kind = type(new)
    if kind is not type(old):
        return True
    return not identical(old, new) if kind is dict or kind is list else bool(old != new)


FORMAT = PlainLines()
