"""The value at one path as time moves forward, replaying no more than it must."""

from collections.abc import Iterable, Sequence

from unspool.replay.doc import Doc
from unspool.replay.history import History
from unspool.values.editor import Editor, Frozen
from unspool.values.pointer import as_index, format_pointer, lookup, parse_pointer
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import MISSING, Json, JsonObject


class _NeedsReplay(Exception):
    """An op's effect on the path depends on the rest of the state."""


class Tracker:
    """Follows one path's value through a thread. Ask for steps in rising order."""

    def __init__(self, history: History, path: Sequence[str], step: int) -> None:
        self._history = history
        self._path = tuple(path)
        self._pointer = format_pointer(path)
        self._doc: Doc | None = None
        self._doc_step = -1
        self.value = self.skip_to(step)

    def after_next_write(self, step: int) -> Json:
        """The value after `step`, given that no step since the last one asked for wrote it."""
        history = self._history
        record = history.store.record(history.refs[step])
        ops = history.fold.state_ops(record, history.hints.get(step))
        try:
            if ops is None:
                raise _NeedsReplay
            value = self.value
            for op in ops:
                value = self._project(value, op)
        except _NeedsReplay:
            return self.skip_to(step)
        self.value = value
        return value

    def skip_to(self, step: int) -> Json:
        state = self._state_at(step)
        self.value = lookup(state.value, self._path)
        if type(self.value) in (dict, list):
            state.freeze()
        return self.value

    def members_at(self, step: int, keys: Iterable[str]) -> JsonObject:
        """Some members of the value, at a cost that does not depend on how many it has."""
        state = self._state_at(step)
        members = ((key, state.share((*self._path, key))) for key in keys)
        return {key: member for key, member in members if member is not MISSING}

    def parts_at(self, step: int, parts: Iterable[Sequence[str]]) -> list[Json]:
        """Values inside the tracked one, without a copy of the rest. This leaves `value` behind."""
        state = self._state_at(step)
        return [state.share((*self._path, *part)) for part in parts]

    def _state_at(self, step: int) -> Editor:
        at, snapshot = self._history.nearest_snapshot(step)
        if self._doc is None or self._doc_step < at:
            self._doc, self._doc_step = Doc(snapshot), at
        self._history.replay(self._doc, self._doc_step, step)
        self._doc_step = step
        return self._doc.state

    def _project(self, value: Json, op: JsonObject) -> Json:
        """What an op that is known to have applied does to the tracked value."""
        name, inside = op["op"], self._pointer + "/"
        pointers = [op["path"], op["from"]] if name in ("move", "copy") else [op["path"]]
        if name == "test":
            return value
        if all(pointer.startswith(inside) for pointer in pointers):
            cut = len(self._pointer)
            editor = Editor(Frozen(value))
            apply_patch(editor, [op | {"path": pointers[0][cut:], "from": pointers[-1][cut:]}])
            return editor.value
        if name in ("move", "copy"):
            if any(each.startswith(inside) or self._reaches(each, name) for each in pointers):
                raise _NeedsReplay
            return value
        if not self._reaches(op["path"], name):
            return value
        target = parse_pointer(op["path"])
        if name != "replace" and target and _may_be_item(target[-1]):
            raise _NeedsReplay
        return MISSING if name == "remove" else lookup(op["value"], self._path[len(target) :])

    def _reaches(self, pointer: str, name: str) -> bool:
        """Whether a write there replaces the tracked value, or may shift an array above it."""
        if (self._pointer + "/").startswith(pointer + "/"):
            return True
        above, _, last = pointer.rpartition("/")
        return name != "replace" and self._pointer.startswith(above + "/") and _may_be_item(last)


def _may_be_item(token: str) -> bool:
    return token == "-" or as_index(token) is not None
