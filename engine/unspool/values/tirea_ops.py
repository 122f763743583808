"""tirea's nine patch operations, with its own semantics and error kinds."""

import math
from collections.abc import Callable

from unspool.errors import PatchError
from unspool.values.codec import scalar_text
from unspool.values.editor import Editor
from unspool.values.equality import equal
from unspool.values.preview import preview, type_name
from unspool.values.types import MISSING, Json, JsonObject, KeyPath

_I64 = range(-(2**63), 2**63)
_U64_END = 2**64


def show_path(path: KeyPath | list[Json]) -> str:
    """A path as tirea prints it: `$.todo[0].done`."""
    return "$" + "".join(f"[{key}]" if type(key) is int else f".{key}" for key in path)


def is_tirea_op(op: Json) -> bool:
    """Whether `op` is meant as one of these, valid or not. RFC 6902 has a `remove` too."""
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
