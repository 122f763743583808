"""For readers that work out a thread's steps again when a record comes late.

With these, such a record costs only the work after it.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from unspool.adapter.threads import Ref, ThreadWriter
from unspool.slices import Work

K = TypeVar("K")
V = TypeVar("V")
_ABSENT = object()
_STEPS_PER_SLICE = 50


class Journal:
    """Makes changes to dicts, lists and objects that can be taken back to an earlier `len`."""

    def __init__(self) -> None:
        self._undo: list[tuple[Any, Any, Any]] = []

    def __len__(self) -> int:
        return len(self._undo)

    def put(self, table: dict[K, V], key: K, value: V) -> None:
        if (old := table.get(key, _ABSENT)) is not value:
            self._undo.append((table, key, old))
            table[key] = value

    def assign(self, holder: object, **fields: Any) -> None:
        for name, value in fields.items():
            self.put(vars(holder), name, value)

    def append(self, items: list[V], item: V) -> None:
        self._undo.append((items, -1, _ABSENT))
        items.append(item)

    def splice(self, items: list[V], start: int, stop: int, inserted: Sequence[V]) -> None:
        self._undo.append((items, slice(start, start + len(inserted)), items[start:stop]))
        items[start:stop] = inserted

    def roll_back(self, length: int) -> None:
        while len(self._undo) > length:
            container, key, old = self._undo.pop()
            if old is _ABSENT:
                del container[key]
            else:
                container[key] = old


class PlannedThread:
    """Keeps a thread in step with a list of refs and hints that changes only towards its end.

    The fold must read only the hint: it is not given the record, which would need parsing again.
    """

    def __init__(self, thread: ThreadWriter) -> None:
        self.thread = thread
        self._given: list[tuple[Ref, Any]] = []
        # Their step numbers. The workspace may put steps of its own in between.
        self._numbers: list[int] = []

    def update(self, steps: Sequence[tuple[Ref, Any]]) -> Work:
        thread, given = self.thread, self._given
        kept = shorter = min(len(given), len(steps))
        # A step that is still the same object was not taken back, and nor were those before it.
        while kept and given[kept - 1] is not steps[kept - 1]:
            kept -= 1
        while kept < shorter and given[kept] == steps[kept]:
            given[kept], kept = steps[kept], kept + 1
        if kept < len(given):
            thread.truncate(self._numbers[kept] - 1)
            del given[kept:], self._numbers[kept:]
            yield from thread.settle()
        for at in range(kept, len(steps)):
            thread.append(steps[at][0], None, steps[at][1])
            given.append(steps[at])
            self._numbers.append(thread.last)
            if at % _STEPS_PER_SLICE == 0:
                yield None
