"""The one editor of JSON values: copy on write, with undo and a record of what was written.

The editor changes in place only containers that it copied itself, and it gives all of them up at
each snapshot. So a snapshot never changes, a value handed in is never changed, and a container is
copied at most once between two snapshots.
"""

from typing import Any, NamedTuple

from unspool.errors import PatchError
from unspool.values import limits
from unspool.values.pointer import format_pointer, lookup
from unspool.values.types import MISSING, Json, Key, KeyPath

# An undo entry says `container[key] = old`; MISSING means that the key was not there.
UndoLog = list[tuple[Any, Any, Any]]
# A pointer, or the pointer of an array with the index appended to it.
Write = str | tuple[str, int]

# Shorter arrays are cheaper to copy than to keep track of.
GROWING_LIST_LENGTH = 512
_BYTES_PER_ITEM = 8
_BYTES_PER_MEMBER = 40


class Edit(NamedTuple):
    """One primitive change: RFC 6902's add, remove or replace, or `append_text`."""

    op: str
    path: KeyPath
    before: Json
    after: Json


class Frozen(NamedTuple):
    """A snapshot of an editor. Arrays named in `lengths` may since have grown past that length."""

    value: Json
    lengths: tuple[tuple[KeyPath, int], ...] = ()
    copied: int = 0


class _TextLength(int):
    """An undo entry that cuts a text back to this length."""


def roll_back(undo: UndoLog) -> None:
    while undo:
        container, key, old = undo.pop()
        if old is MISSING:
            del container[key]
        elif type(old) is _TextLength:
            container[key] = container[key][:old]
        else:
            container[key] = old


class Editor:
    """Edits one value by path. A path must lead through containers that exist.

    What `value` and `get` return may change with later edits. To keep it, or to store it in a
    second place, take it with `share`.
    """

    def __init__(self, start: Frozen, undo: UndoLog | None = None) -> None:
        self.box: list[Json] = [start.value]
        self.undo: UndoLog = [] if undo is None else undo
        # Keyed by id(); holding the container stops its id from being used again.
        self.owned: dict[int, Json] = {}
        self.writes: list[Write] | None = None
        self.journal: list[Edit] | None = None
        self.retained_bytes = 0
        # Counts the times that it has stopped owning containers.
        self.releases = 0
        self._copied = [start.copied]
        self._growing: dict[int, tuple[KeyPath, list[Json]]] = {}
        self._shared_sizes: dict[int, tuple[Json, int]] = {}
        self._longest_text = 0
        for path, length in start.lengths:
            container, key = self._slot(path)
            container[key] = trimmed = container[key][:length]
            self.owned[id(trimmed)] = trimmed

    @property
    def value(self) -> Json:
        return self.box[0]

    def get(self, path: KeyPath, default: Json = None) -> Json:
        found = lookup(self.box[0], path)
        return default if found is MISSING else found

    def set(self, path: KeyPath, value: Json) -> None:
        """Set an object's member, an array's existing item, or with `()` the whole value."""
        container, key = self._slot(path)
        old = container.get(key, MISSING) if type(container) is dict else container[key]
        container[key] = value
        self.undo.append((container, key, old))
        self._wrote(path, "add" if old is MISSING else "replace", path, old, value)

    def delete(self, path: KeyPath) -> None:
        """Remove a member, if it is there, or an item; later items shift down."""
        container, key = self._slot(path)
        if type(container) is dict:
            if key not in container:
                return
            old, written = container.pop(key), path
            self.undo.append((container, key, old))
        else:
            old = container.pop(key)
            written = path if key == len(container) else path[:-1]
            self.undo.append((container, slice(key, key), [old]))
        self._wrote(written, "remove", path, old, MISSING)

    def insert(self, path: KeyPath, index: int, value: Json) -> None:
        """Insert into the array at `path`, before `index`."""
        if index >= len(lookup(self.box[0], path)):
            self.append(path, value)
            return
        items = self.own(*self._slot(path))
        items.insert(index, value)
        self.undo.append((items, index, MISSING))
        self._wrote(path, "add", (*path, index), MISSING, value)

    def append(self, path: KeyPath, value: Json, pointer: str | None = None) -> None:
        """Append to the array at `path`. A caller that has the array's pointer may pass it."""
        container, key = self._slot(path)
        items = container[key]
        index = len(items)
        if id(items) not in self._growing:
            items = self.own(container, key)
            if index >= GROWING_LIST_LENGTH:
                self._growing[id(items)] = (path, items)
        items.append(value)
        self.undo.append((items, index, MISSING))
        if self.writes is not None:
            self.writes.append((pointer or format_pointer(path), index))
        if self.journal is not None:
            self.journal.append(Edit("add", (*path, index), MISSING, value))

    def append_text(self, path: KeyPath, text: str) -> None:
        """Extend the string at `path`, in time that does not depend on its length."""
        container, key = self._slot(path)
        whole = container[key]
        if type(whole) is not str or type(text) is not str:
            raise PatchError(f"cannot append text at {format_pointer(path)}", "type_mismatch")
        self.undo.append((container, key, _TextLength(len(whole))))
        # With no other reference left, CPython grows the string where it is.
        container[key] = None
        whole += text
        container[key] = whole
        if len(whole) > self._longest_text:
            self.retained_bytes += len(whole) - self._longest_text
            self._longest_text = len(whole)
        self._wrote(path, "append_text", path, MISSING, text)

    def share(self, path: KeyPath = ()) -> Json:
        """The value at `path`, which from now on no edit will change."""
        value = lookup(self.box[0], path)
        self._give_up(value)
        return value

    def share_as_copy(self, value: Json, replaced: Json) -> None:
        """Prepare `value` to stand in a second place, unless copies have grown past the limit."""
        grown = self._copied[0] + self._give_up(value) - self._give_up(replaced)
        if grown > limits.COPIED_VALUES:
            raise PatchError(
                f"copy ops would add more than the limit of {limits.COPIED_VALUES:,} values"
            )
        self._count_copied(grown)

    def forget_copy(self, removed: Json) -> None:
        """Take a removed value off the count of what copies have added."""
        if self._copied[0]:
            self._count_copied(self._copied[0] - self._give_up(removed))

    def freeze(self, *, keep_growing: bool = False) -> Frozen:
        """A snapshot. With `keep_growing`, long arrays go on being appended to in place.

        That saves a copy of each such array per snapshot; `Editor(frozen)` trims them again.
        """
        frozen = self.view(keep_growing=keep_growing)
        self.owned.clear()
        self._shared_sizes.clear()
        self.retained_bytes = self._longest_text = 0
        self.releases += 1
        return frozen

    @property
    def owns_a_growing_array(self) -> bool:
        return not self.owned.keys().isdisjoint(self._growing)

    def view(self, *, keep_growing: bool) -> Frozen:
        """What `freeze` would give, but later edits will change it, except in growing arrays."""
        self._growing = {
            key: (path, items)
            for key, (path, items) in self._growing.items()
            if keep_growing and lookup(self.box[0], path) is items
        }
        lengths = [(path, len(items)) for path, items in self._growing.values()]
        lengths.sort(key=lambda entry: len(entry[0]))
        return Frozen(self.box[0], tuple(lengths), self._copied[0])

    def own(self, container: Json, key: Key) -> Json:
        """`container[key]`, copied first unless the editor may already change it."""
        child = container[key]
        if id(child) in self.owned:
            return child
        if type(child) is dict:
            self.retained_bytes += _BYTES_PER_MEMBER * len(child)
        elif type(child) is list:
            self.retained_bytes += _BYTES_PER_ITEM * len(child)
        else:
            raise PatchError(f"'{key}' holds neither an object nor an array", "type_mismatch")
        if self.undo:
            # This step may have edited it already, and an undo takes that back from the original.
            self.undo.append((container, key, child))
        container[key] = child = child.copy()
        self.owned[id(child)] = child
        return child

    def _slot(self, path: KeyPath) -> tuple[Json, Any]:
        container: Json = self.box
        key: Key = 0
        for following in path:
            container, key = self.own(container, key), following
        if type(container) is dict:
            if type(key) is not str:
                raise PatchError(f"{format_pointer(path[:-1])} is not an array", "type_mismatch")
        elif isinstance(key, int) and key < 0:
            raise ValueError("an edit needs an index counted from the start")
        return container, key

    def _wrote(self, written: KeyPath, op: str, path: KeyPath, before: Json, after: Json) -> None:
        if self.writes is not None:
            self.writes.append(format_pointer(written))
        if self.journal is not None:
            self._give_up_if_owned(before)
            self._give_up_if_owned(after)
            self.journal.append(Edit(op, path, before, after))

    def _give_up_if_owned(self, value: Json) -> None:
        # A moved container would otherwise go on changing inside the journal.
        if id(value) in self.owned or self._growing:
            self._give_up(value)

    def _count_copied(self, total: int) -> None:
        self.undo.append((self._copied, 0, self._copied[0]))
        self._copied[0] = max(total, 0)

    def _give_up(self, value: Json) -> int:
        """Stop owning anything inside `value`. Returns its size, with shared parts counted anew."""
        sizes = self._shared_sizes
        self.releases += 1

        def size(item: Json) -> int:
            if type(item) in (dict, list):
                return sizes[id(item)][1]
            return 1 + len(item) // 32 if type(item) is str else int(item is not MISSING)

        pending = [(value, False)] if type(value) in (dict, list) else []
        while pending:
            container, children_done = pending.pop()
            if id(container) in sizes:
                continue
            children = container.values() if type(container) is dict else container
            if children_done:
                self.owned.pop(id(container), None)
                self._growing.pop(id(container), None)
                sizes[id(container)] = (container, 1 + sum(map(size, children)))
            else:
                pending.append((container, True))
                pending += [(child, False) for child in children if type(child) in (dict, list)]
        return size(value)
