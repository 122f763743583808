"""A cache that drops what was used least recently."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class LruCache(Generic[K, V]):
    """Entries have a size, 1 by default. The newest stays even if it is over the capacity."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._size = 0

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[K]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K) -> V | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def peek(self, key: K) -> V:
        """The value of a key that is there. This does not count as a use."""
        return self._entries[key][0]

    def put(self, key: K, value: V, size: int = 1) -> V:
        self.discard(key)
        self._entries[key] = (value, size)
        self._size += size
        while self._size > self._capacity and len(self._entries) > 1:
            self.discard(next(iter(self._entries)))
        return value

    def discard(self, key: K) -> None:
        if key in self._entries:
            self._size -= self._entries.pop(key)[1]

    def clear(self) -> None:
        self._entries.clear()
        self._size = 0
