"""The quick way through a run of patches that only set members and append to arrays.

Such patches are most of a long log. Each pointer is resolved once, to the object that holds its
value, and later steps write straight into that.
"""

from array import array
from collections.abc import Sequence
from typing import Any

from unspool.errors import BadPointer, PatchError
from unspool.replay.index import Index
from unspool.values.editor import Editor, roll_back
from unspool.values.rfc6902 import split_pointer
from unspool.values.types import MISSING, Json

_MOST_SLOTS = 50_000
_NOT_PLAIN = (LookupError, TypeError, AttributeError, BadPointer, PatchError)


class PlainPatches:
    """Edits the state of a history's head, and indexes the writes."""

    def __init__(self, editor: Editor, index: Index) -> None:
        self._editor, self._index = editor, index
        # By pointer: the object that has the member, its key, and the steps that wrote it. Each
        # object is the editor's own, and stays in its place, for as long as `_valid_for` holds.
        self._slots: dict[str, tuple[Json, str, array[int]]] = {}
        self._valid_for = (0, 0)
        # The step from which every step so far was applied here.
        self._since = 0

    def has_applied(self, first: int, last: int) -> bool:
        return self._since <= first and self._valid_for[0] == last + 1

    def apply(self, patches: Sequence[Any], step: int) -> int:
        """Apply patches as the steps from `step` on, up to the first that is not plain.

        Returns how many it applied. The one that it stops at leaves no trace.
        """
        editor, slots, first = self._editor, self._slots, step
        self._since = self._since if self._valid_for[0] == step else step
        if self._valid_for != (step, editor.releases) or len(slots) > _MOST_SLOTS:
            slots.clear()
        owned, undo, appends = editor.owned, editor.undo, editor.writes
        try:
            for ops in patches:
                if type(ops) is not list:
                    break
                for op in ops:
                    pointer, name = op["path"], op["op"]
                    slot = slots.get(pointer) or self._resolve(op)
                    if slot is None:
                        continue
                    node, key, steps = slot
                    old = node[key] if name == "replace" else self._before_add(name, node, key)
                    node[key] = op["value"]
                    undo.append((node, key, old))
                    steps.append(step)
                    if id(old) in owned:
                        slots.clear()  # Some may lie inside what was replaced.
                if appends:
                    self._index_appends(appends, step)
                undo.clear()
                step += 1
        except _NOT_PLAIN:
            self._take_back(ops, step)
        self._valid_for = (step, editor.releases)
        return step - first

    def _before_add(self, name: Json, node: Json, key: str) -> Json:
        if name != "add":
            raise LookupError(name)
        return node.get(key, MISSING)

    def _resolve(self, op: Json) -> "tuple[Json, str, array[int]] | None":
        """The slot of an op that goes through objects alone. An append is made here instead."""
        editor, pointer = self._editor, op["path"]
        parents, key = split_pointer(pointer)
        node = editor.value
        for token in parents:
            node = node[token]
        if key == "-" and type(node) is list and op["op"] == "add":
            editor.append(parents, op["value"], pointer[:-2])
            return None
        if type(node) is not dict:
            raise LookupError(pointer)
        node = editor.own(editor.box, 0)
        for token in parents:
            node = editor.own(node, token)
        slot = self._slots[pointer] = (node, key, self._index.writes[pointer])
        return slot

    def _index_appends(self, appends: list[Any], step: int) -> None:
        for pointer, index in appends:
            self._index.append_steps[pointer].append(step)
            self._index.append_indexes[pointer].append(index)
        appends.clear()

    def _take_back(self, ops: list[Json], step: int) -> None:
        roll_back(self._editor.undo)
        self._slots.clear()
        if self._editor.writes:
            self._editor.writes.clear()
        writes = self._index.writes
        for pointer in (op.get("path") for op in ops if type(op) is dict):
            if type(pointer) is str and pointer in writes:
                while writes[pointer] and writes[pointer][-1] == step:
                    writes[pointer].pop()
                if not writes[pointer]:
                    del writes[pointer]
