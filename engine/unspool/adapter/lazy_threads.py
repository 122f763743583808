"""Choosing which threads of a database to read, and listing the others."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache
from itertools import chain, count
from typing import Any, Generic, TypeVar

from unspool.adapter.reader import Context, Listing
from unspool.errors import SourceError
from unspool.slices import Sliced

# A database with no more threads than this is read whole.
EAGER_THREADS = 64
# What can follow a thread's id in that of its branch, or of its namesake in another file.
_SEPARATORS = "~/@"
_LISTINGS_PER_SLICE = 50
Key = TypeVar("Key", bound=Hashable)


class LazyThreads:
    """`time_of` turns a thread's stamp, which changes with its activity, into an RFC 3339 time."""

    def __init__(self, context: Context, time_of: Callable[[Any], str | None]) -> None:
        self._context = context
        self._time_of = time_of
        self._chosen: dict[str, None] = {}
        # The stamp of each thread that is only listed.
        self._listed: dict[str, Any] = {}

    def choose(
        self,
        size: Callable[[int], int],
        stamps: Callable[[], Mapping[str, Any]],
        has: Callable[[str], bool] | None = None,
    ) -> Sliced[list[str] | None]:
        """The threads to read in this poll, those of earlier ones included; None for all.

        `size` counts the threads, and may stop at the number that it is given. `stamps` lists
        them by id. `has` finds one without that list.
        """
        context, stamps = self._context, cache(stamps)
        try:
            is_lazy = not context.wants_all and (
                context.is_partly_read or size(EAGER_THREADS + 1) > EAGER_THREADS
            )
            listed = stamps() if is_lazy and (context.wants_list or has is None) else {}
        except SourceError:
            if context.is_partly_read:
                raise
            is_lazy = False  # Reading it whole gives the rows before the damage.
        # Listing may have called `read_all`.
        context.is_partly_read = is_lazy and not context.wants_all
        if not context.is_partly_read:
            return None
        for id in (id for name in sorted(context.sought) for id in _stems(name)):
            if id not in self._chosen and (has(id) if has else id in listed):
                self._chosen[id] = None
                # At once, or its id would pass for a prefix of others while they are listed.
                if id not in context.threads and id not in self._listed:
                    context.list_thread(Listing(id))
                    self._listed[id] = None
        if context.wants_list:
            yield from self._list(listed)
        return list(self._chosen)

    def read_all(self) -> None:
        """From now on, read the database whole: its threads cannot be read one by one."""
        self._context.wants_all, self._context.is_partly_read = True, False

    def _list(self, stamps: Mapping[str, Any]) -> Sliced[None]:
        context, known, changes = self._context, self._listed, 0
        for id in [id for id in known if id not in stamps]:
            del known[id]
            context.unlist_thread(id)
        for id, stamp in stamps.items():
            if id in context.threads or (id in known and context.wants(id)):
                self._chosen[id] = None
            elif id not in self._chosen and (id not in known or known[id] != stamp):
                context.list_thread(Listing(id, updated_at=self._time_of(stamp)))
                known[id], changes = stamp, changes + 1
                if changes % _LISTINGS_PER_SLICE == 0:
                    yield None


class ThreadNames(Generic[Key]):
    """Gives each key a thread id of its own, which stays the same whenever the thread is read."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._names: dict[Key, str] = {}
        self._keys: dict[str, Key] = {}

    def name(self, key: Key, *wanted: str) -> str:
        """For a new key, the first free name of `wanted`, or else the last with a number."""
        if key not in self._names:
            names = chain(wanted, (f"{wanted[-1]}-{number}" for number in count(2)))
            free = (each for each in names if each not in self._context.threads)
            self._names[key] = name = next(each for each in free if each not in self._keys)
            self._keys[name] = key
        return self._names[key]

    def key_of(self, name: str) -> Key:
        return self._keys[name]


def can_look_up(key: object) -> bool:
    """Whether a query for this value, as it was read from a table, finds its rows."""
    return type(key) is str and "\\x" not in key  # That may stand for bytes that are not UTF-8.


def _stems(name: str) -> Iterator[str]:
    yield from (name[:at] for at, each in enumerate(name) if each in _SEPARATORS)
    yield name
