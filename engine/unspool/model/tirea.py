"""tirea's data model: the `Thread` value, its patches, and its nine patch operations."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Self

from unspool.errors import PatchError, PositionError
from unspool.model.detached import Detached, Shared, evolve, peek
from unspool.model.message import Message
from unspool.values.codec import loads, scalar_text
from unspool.values.editor import Editor, Frozen
from unspool.values.equality import clone, equal
from unspool.values.fields import as_object, optional, required, without_nulls
from unspool.values.preview import preview, type_name
from unspool.values.rfc6902 import patch_in_place
from unspool.values.types import MISSING, Json, JsonObject, KeyPath

_LABELS = ("id", "timestamp", "source", "description")
_KNOWN_KEYS = ("id", "resource_id", "parent_thread_id", "messages", "state", "patches", "metadata")
_I64 = range(-(2**63), 2**63)
_U64_END = 2**64


@dataclass(frozen=True, eq=False)
class TrackedPatch:
    """A patch with its id, time and source.

    The ops are kept verbatim: RFC 6902's, whose paths are pointers, or tirea's, which use lists.
    """

    ops: Detached = Detached([])
    _: KW_ONLY
    id: str | None = None
    timestamp: int | float | str | None = None
    source: str | None = None
    description: str | None = None
    extra: Detached = Detached({})

    def __post_init__(self) -> None:
        if type(peek(self, "ops")) is not list:
            raise PatchError(f"ops must be a list, not {preview(self.ops, 40)}", "parse")

    @property
    def dialect(self) -> str:
        ops = peek(self, "ops")
        return "tirea" if ops and is_tirea_op(ops[0]) else "rfc6902"

    @classmethod
    def from_json(cls, data: Json) -> Self:
        patch = required(as_object(data, "a patch"), "patch", dict)
        return cls(
            required(patch, "ops", list),
            id=optional(data, "id", str),
            timestamp=data.get("timestamp"),
            source=optional(data, "source", str),
            description=optional(data, "description", str),
            extra={key: data[key] for key in data if key != "patch" and key not in _LABELS},
        )

    def to_json(self) -> JsonObject:
        labels = without_nulls({key: getattr(self, key) for key in _LABELS})
        return {**self.extra, "patch": {"ops": self.ops}, **labels}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrackedPatch) and equal(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash((self.id, self.source))


def replay_patches(state: Json, patches: tuple[TrackedPatch, ...]) -> Json:
    """The state after `patches`, as a new value."""
    editor = Editor(Frozen(clone(state)))
    for index, patch in enumerate(patches):
        try:
            if patch.dialect == "tirea":
                apply_ops(editor, patch.ops)
            else:
                editor = Editor(Frozen(patch_in_place(editor.value, peek(patch, "ops"))))
        except PatchError as error:
            error.args = (f"patch {index} does not apply: {error}",)
            raise
    return editor.value


@dataclass(frozen=True, eq=False)
class Thread:
    """Messages, a base `state` and the `patches` after it. A change gives a new thread."""

    id: str
    _: KW_ONLY
    resource_id: str | None = None
    parent_thread_id: str | None = None
    messages: tuple[Message, ...] = ()
    state: Detached = Detached({})
    patches: tuple[TrackedPatch, ...] = ()
    metadata: Detached = Detached({})
    extra: Detached = Detached({})

    def __post_init__(self) -> None:
        object.__setattr__(self, "messages", tuple(map(_as_message, self.messages)))
        object.__setattr__(self, "patches", tuple(map(_as_patch, self.patches)))

    @classmethod
    def with_initial_state(cls, id: str, state: Json) -> Self:
        return cls(id, state=state)

    def with_resource_id(self, resource_id: str | None) -> Self:
        return self._with(resource_id=resource_id)

    def with_parent_thread_id(self, parent_thread_id: str | None) -> Self:
        return self._with(parent_thread_id=parent_thread_id)

    def with_message(self, message: Message | JsonObject) -> Self:
        return self.with_messages([message])

    def with_messages(self, messages: Iterable[Message | JsonObject]) -> Self:
        return self._with(messages=self.messages + tuple(map(_as_message, messages)))

    def with_patch(self, patch: TrackedPatch | JsonObject | list[JsonObject]) -> Self:
        return self.with_patches([patch])

    def with_patches(self, patches: Iterable[TrackedPatch | JsonObject | list[JsonObject]]) -> Self:
        return self._with(patches=self.patches + tuple(map(_as_patch, patches)))

    def rebuild_state(self) -> Json:
        """The state after every patch. Raises `PatchError` at the first one that fails."""
        return replay_patches(peek(self, "state"), self.patches)

    def replay_to(self, index: int) -> Json:
        """The state after patches 0 to `index`, both included."""
        if not 0 <= index < len(self.patches):
            have = f"patches 0 to {len(self.patches) - 1}" if self.patches else "no patches"
            raise PositionError(f"patch {index} is out of range: thread '{self.id}' has {have}")
        return replay_patches(peek(self, "state"), self.patches[: index + 1])

    def snapshot(self) -> Self:
        """The same thread with its patches collapsed into the base state."""
        return self._with(state=Shared(self.rebuild_state()), patches=())

    def needs_snapshot(self, threshold: int) -> bool:
        return len(self.patches) >= threshold

    def message_count(self) -> int:
        return len(self.messages)

    def patch_count(self) -> int:
        return len(self.patches)

    @classmethod
    def from_json(cls, data: JsonObject | str | bytes) -> Self:
        """Read what `to_json` gives, as an object or as text. tirea's files have this shape."""
        fields = as_object(loads(data) if isinstance(data, str | bytes) else data, "a thread")
        return cls(
            required(fields, "id", str),
            resource_id=optional(fields, "resource_id", str),
            parent_thread_id=optional(fields, "parent_thread_id", str),
            messages=tuple(optional(fields, "messages", list) or []),
            state=fields.get("state", {}),
            patches=tuple(map(TrackedPatch.from_json, optional(fields, "patches", list) or [])),
            metadata=optional(fields, "metadata", dict) or {},
            extra={key: value for key, value in fields.items() if key not in _KNOWN_KEYS},
        )

    def to_json(self) -> JsonObject:
        lineage = {"resource_id": self.resource_id, "parent_thread_id": self.parent_thread_id}
        return {
            **self.extra,
            "id": self.id,
            **without_nulls(lineage),
            "messages": [message.to_json() for message in self.messages],
            "state": self.state,
            "patches": [patch.to_json() for patch in self.patches],
            "metadata": self.metadata,
        }

    def _with(self, **changes: object) -> Self:
        changed: Self = evolve(self, **changes)
        return changed

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Thread) and equal(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(self.id)


def _as_message(message: Message | JsonObject) -> Message:
    return message if isinstance(message, Message) else Message.from_json(message)


def _as_patch(patch: TrackedPatch | JsonObject | list[JsonObject]) -> TrackedPatch:
    if isinstance(patch, TrackedPatch):
        return patch
    return TrackedPatch.from_json(patch) if isinstance(patch, dict) else TrackedPatch(patch)


# Operations, with tirea's own semantics, error kinds and wording


def show_path(path: KeyPath | list[Json]) -> str:
    """A path as tirea prints it: `$.todo[0].done`."""
    return "$" + "".join(f"[{key}]" if type(key) is int else f".{key}" for key in path)


def is_tirea_op(op: Json) -> bool:
    """Whether `op` is meant as one of tirea's, valid or not. RFC 6902 has a `remove` too."""
    if type(op) is not dict:
        return False
    name = op.get("op")
    return type(op.get("path")) is list or (type(name) is str and name != "remove" and name in _OPS)


def check_ops(ops: Json) -> None:
    """Raise unless tirea would load `ops`."""
    if type(ops) is not list:
        raise PatchError("a patch must be an array of operations", "parse")
    for index, op in enumerate(ops):
        fault = _fault(op)
        if fault:
            raise PatchError(f"op {index + 1} of {len(ops)}: {fault}", "parse")


def apply_ops(editor: Editor, ops: Json) -> None:
    """Apply `ops` in order. After a `PatchError` the caller rolls back the editor's undo log."""
    check_ops(ops)
    for index, op in enumerate(ops):
        try:
            _OPS[op["op"]][0](editor, tuple(op["path"]), op)
        except PatchError as error:
            error.op_index = index
            raise


def _is_index(value: Json) -> bool:
    return type(value) is int and 0 <= value < _U64_END


def _fault(op: Json) -> str | None:
    if type(op) is not dict:
        return f"an operation must be an object, not {type_name(op)}"
    name, path = op.get("op"), op.get("path")
    if type(name) is not str or name not in _OPS:
        return f"unknown op {preview(name, 40)}"
    if type(path) is not list or not all(type(key) is str or _is_index(key) for key in path):
        return "'path' must be a list of keys and indexes"
    for field in _OPS[name][1]:
        if field not in op:
            return f"'{field}' is missing"
    if "amount" in _OPS[name][1] and type(op["amount"]) not in (int, float):
        return "'amount' must be a number"
    if name == "insert" and not _is_index(op["index"]):
        return "'index' must be a whole number from 0"
    return None


def _mismatch(path: KeyPath, found: Json) -> PatchError:
    return PatchError(
        f"type mismatch at {show_path(path)}: expected array, found {type_name(found)}",
        "type_mismatch",
    )


def _out_of_bounds(path: KeyPath, index: int, length: int) -> PatchError:
    return PatchError(
        f"index {index} out of bounds (len: {length}) at path {show_path(path)}",
        "index_out_of_bounds",
    )


def _create(editor: Editor, path: KeyPath, *, name_full_path: bool) -> Json:
    """Make the containers above `path`, and return what is there now (None if nothing)."""
    node = editor.value
    for depth, key in enumerate(path):
        if isinstance(key, str):
            if type(node) is not dict:
                node = {}
                editor.set(path[:depth], node)
            node = node.get(key)
            continue
        named = path if name_full_path else path[: depth + 1]
        if type(node) is not list:
            raise _mismatch(named, node)
        if key >= len(node):
            raise _out_of_bounds(named, key, len(node))
        node = node[key]
    return node


def _peek(editor: Editor, path: KeyPath) -> Json:
    node = editor.value
    for key in path:
        if isinstance(key, str):
            node = node.get(key, MISSING) if type(node) is dict else MISSING
        else:
            node = node[key] if type(node) is list and key < len(node) else MISSING
    return node


def _find(editor: Editor, path: KeyPath) -> Json:
    found = _peek(editor, path)
    if found is MISSING:
        raise PatchError(f"path not found: {show_path(path)}", "path_not_found")
    return found


def _find_array(editor: Editor, path: KeyPath) -> list[Json]:
    found = _find(editor, path)
    if type(found) is not list:
        raise _mismatch(path, found)
    return found


def _set(editor: Editor, path: KeyPath, op: JsonObject) -> None:
    _create(editor, path, name_full_path=True)
    editor.set(path, op["value"])


def _delete(editor: Editor, path: KeyPath, op: JsonObject) -> None:
    if not path:
        editor.set((), None)
    elif _peek(editor, path) is not MISSING:
        editor.delete(path)


def _append(editor: Editor, path: KeyPath, op: JsonObject) -> None:
    target = _create(editor, path, name_full_path=False)
    if target is None:
        editor.set(path, [op["value"]])
    elif type(target) is list:
        editor.append(path, op["value"])
    else:
        raise PatchError(
            f"append requires array value at {show_path(path)}", "append_requires_array"
        )


def _merge_object(editor: Editor, path: KeyPath, op: JsonObject) -> None:
    members = op["value"]
    target = _create(editor, path, name_full_path=False) if type(members) is dict else MISSING
    if target is None:
        editor.set(path, members)
    elif type(target) is dict:
        for key, value in members.items():
            editor.set((*path, key), value)
    else:
        raise PatchError(
            f"merge requires object value at {show_path(path)}", "merge_requires_object"
        )


def _as_float(number: int | float) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf


def _calculate(editor: Editor, path: KeyPath, op: JsonObject) -> None:
    name, amount, target = op["op"], op["amount"], _find(editor, path)
    where = show_path(path)
    if type(target) not in (int, float):
        raise PatchError(f"numeric operation requires number at {where}", "numeric_on_non_number")
    sign = 1 if name == "increment" else -1
    if type(target) is int and type(amount) is int and target in _I64 and amount in _I64:
        result = target + sign * amount
        if result not in _I64:
            sum_text = f"{target} {'+' if sign > 0 else '-'} {scalar_text(amount)}"
            raise PatchError(f"invalid operation: {name} overflow at {where}: {sum_text}")
        editor.set(path, result)
        return
    inexact = _as_float(target) + sign * _as_float(amount)
    if not math.isfinite(inexact):
        raise PatchError(f"invalid operation: {name} produced non-finite value at {where}")
    editor.set(path, inexact)


def _insert(editor: Editor, path: KeyPath, op: JsonObject) -> None:
    length = len(_find_array(editor, path))
    if op["index"] > length:
        raise _out_of_bounds(path, op["index"], length)
    editor.insert(path, op["index"], op["value"])


def _remove(editor: Editor, path: KeyPath, op: JsonObject) -> None:
    for index, item in enumerate(_find_array(editor, path)):
        if equal(item, op["value"]):
            editor.delete((*path, index))
            return


_OPS: dict[str, tuple[Callable[[Editor, KeyPath, JsonObject], None], tuple[str, ...]]] = {
    "set": (_set, ("value",)),
    "delete": (_delete, ()),
    "append": (_append, ("value",)),
    "merge_object": (_merge_object, ("value",)),
    "increment": (_calculate, ("amount",)),
    "decrement": (_calculate, ("amount",)),
    "insert": (_insert, ("index", "value")),
    "remove": (_remove, ("value",)),
    # The lattice types exist only in the running program, so a replay sets the value.
    "lattice_merge": (_set, ("value",)),
}
