"""A JSON value as rows that fold. Only open containers cost anything, however large the value."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from unspool.values.codec import scalar_text
from unspool.values.diff import Change
from unspool.values.pointer import as_index
from unspool.values.types import MISSING, Json, KeyPath

Path = tuple[str, ...]

# Containers start open near the top, and lower down if they are small.
_SIBLINGS_THAT_START_OPEN = 24
_SMALL = 8
_LARGE = 60
# Rows are found by recursion; anything deeper opens in the viewer.
DEEPEST = 150


def text_path(path: KeyPath) -> Path:
    return tuple(map(str, path))


class Row(NamedTuple):
    path: Path
    value: Json
    is_open: bool
    # Removed by this step, and shown for one last time.
    is_gone: bool = False


@dataclass
class _Branch:
    path: Path
    value: Json
    # None for an array.
    keys: list[str] | None
    gone: list[Change]
    # The open members: their positions, the row of each below this one, and their branches.
    positions: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    branches: list["_Branch"] = field(default_factory=list)
    size: int = 0

    @property
    def members(self) -> int:
        return len(self.value if self.keys is None else self.keys)

    def key(self, position: int) -> str:
        return str(position) if self.keys is None else self.keys[position]

    def member(self, position: int) -> Json:
        return self.value[position if self.keys is None else self.keys[position]]

    def position(self, key: str) -> int | None:
        if self.keys is None:
            index = as_index(key)
            return index if index is not None and index < len(self.value) else None
        return self.keys.index(key) if key in self.value and key in self.keys else None


class Tree:
    """The visible rows of a JSON value. Folds are kept by path, so they survive changes to it."""

    def __init__(self) -> None:
        self._folds: defaultdict[Path, dict[str, bool]] = defaultdict(dict)
        self._value: Json = None
        self._root: _Branch | None = None
        self._gone: dict[Path, list[Change]] = {}

    @property
    def count(self) -> int:
        return self._root.size if self._root else 1

    def show(
        self, value: Json, changes: Iterable[Change], reserved: Collection[str], *, hide: bool
    ) -> None:
        """Show another value.

        `reserved` are the runtime's own top-level keys, which start folded.
        """
        self._value, self._gone = value, defaultdict(list)
        for change in changes:
            if (
                change.after is MISSING
                and change.path
                and not (hide and change.path[0] in reserved)
            ):
                self._gone[text_path(change.path[:-1])].append(change)
        for key in reserved:
            self._folds[()].setdefault(key, False)
        if hide and type(value) is dict:
            value = {key: member for key, member in value.items() if key not in reserved}
        has_rows = type(value) in (dict, list) and (value or self._gone.get(()))
        self._root = self._branch((), value) if has_rows else None

    def set_open(self, path: Path, is_open: bool) -> None:
        if path:
            self._folds[path[:-1]][path[-1]] = is_open

    def reveal(self, path: Path) -> None:
        for depth in range(1, len(path)):
            self.set_open(path[:depth], True)

    def row(self, number: int) -> Row:
        branch = self._root
        if branch is None:
            return Row((), self._value, False)
        while True:
            before = bisect_right(branch.offsets, number) - 1
            position = number
            if before >= 0:
                inner, past = branch.branches[before], number - branch.offsets[before]
                if past == 0:
                    return Row(inner.path, inner.value, True)
                if past <= inner.size:
                    branch, number = inner, past - 1
                    continue
                position = branch.positions[before] + past - inner.size
            if position < branch.members:
                return Row((*branch.path, branch.key(position)), branch.member(position), False)
            change = branch.gone[position - branch.members]
            return Row(text_path(change.path), change.before, False, True)

    def number_of(self, path: Path, *, gone: bool = False) -> int:
        """The row of `path`, or of the nearest thing above it that is shown."""
        branch, start, found = self._root, 0, 0
        for depth, key in enumerate(path, 1):
            if branch is None:
                break
            position = None if gone and depth == len(path) else branch.position(key)
            if position is None:
                keys = [str(change.path[-1]) for change in branch.gone]
                if key in keys:
                    return start + branch.size - len(keys) + keys.index(key)
                position = branch.position(key)
            if position is None:
                break
            before = bisect_right(branch.positions, position - 1)
            found = start + position + sum(inner.size for inner in branch.branches[:before])
            is_open = branch.positions[before : before + 1] == [position]
            branch, start = branch.branches[before] if is_open else None, found + 1
        return found

    def _branch(self, path: Path, value: Json) -> _Branch:
        keys = list(value) if type(value) is dict else None
        branch = _Branch(path, value, keys, self._gone.get(path, []))
        folds = self._folds[path]
        if branch.members <= _SIBLINGS_THAT_START_OPEN:
            for position in range(branch.members):
                member = branch.member(position)
                if type(member) in (dict, list) and member:
                    folds.setdefault(branch.key(position), _starts_open(path, member))
        opened = (branch.position(key) for key, is_open in folds.items() if is_open)
        below = 0
        for position in sorted(each for each in opened if each is not None):
            member = branch.member(position)
            has_rows = type(member) in (dict, list) and (
                member or (*path, branch.key(position)) in self._gone
            )
            if has_rows and len(path) < DEEPEST:
                inner = self._branch((*path, branch.key(position)), member)
                branch.positions.append(position)
                branch.offsets.append(position + below)
                branch.branches.append(inner)
                below += inner.size
        branch.size = branch.members + below + len(branch.gone)
        return branch


def _starts_open(parent: Path, member: Json) -> bool:
    if type(member) is list and parent == () and len(member) > _SMALL:
        return False
    return len(member) <= (_LARGE if not parent else _SMALL if len(parent) < 3 else 0)


def matching_paths(value: Json, text: str) -> Iterator[Path | None]:
    """In the order shown, the places whose key or scalar holds `text`; None now and then."""
    wanted = text.casefold()
    pending: list[tuple[Path, Json]] = [((), value)]
    while pending:
        path, item = pending.pop()
        shown = ""
        if type(item) in (dict, list):
            members = item.items() if type(item) is dict else enumerate(item)
            pending += reversed([((*path, str(key)), member) for key, member in members])
        else:
            shown = item if type(item) is str else scalar_text(item)
        is_match = wanted in shown.casefold() or (path and wanted in path[-1].casefold())
        yield path if is_match else None
