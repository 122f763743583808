"""RFC 6902 patches, applied through the editor."""

from unspool.errors import BadPointer, PatchError
from unspool.values.editor import Editor
from unspool.values.equality import clone, equal
from unspool.values.pointer import as_index, format_pointer, lookup, parse_pointer
from unspool.values.preview import clip, preview, type_name
from unspool.values.types import MISSING, Json, Key, KeyPath

OPS = frozenset({"add", "remove", "replace", "move", "copy", "test"})
_SPLIT_CACHE_SIZE = 20_000
_split_cache: dict[str, tuple[KeyPath, str]] = {}


def looks_like_patch(value: Json) -> bool:
    """Whether `value` is a non-empty array that starts with an operation."""
    return type(value) is list and bool(value) and looks_like_op(value[0])


def looks_like_op(value: Json) -> bool:
    return type(value) is dict and "op" in value and "path" in value


def apply_patch(editor: Editor, ops: Json) -> None:
    """Apply `ops` in order. After a `PatchError` the caller rolls back the editor's undo log."""
    if type(ops) is not list:
        raise PatchError("a patch must be an array of operations", "parse")
    owned, writes = editor.owned, editor.writes
    quick = editor.journal is None
    for op in ops:
        # Nearly every op sets an object's member or appends to an array. Indexing spends most of
        # its time here, so those two are done in line; anything unusual falls through.
        try:
            name = op["op"]
            if quick and (name == "replace" or name == "add"):
                pointer = op["path"]
                parents, last = _split_cache.get(pointer) or split_pointer(pointer)
                value = op["value"]
                node = editor.box[0]
                if last == "-":
                    if name == "add" and _array_under_objects(node, parents):
                        editor.append(parents, value, pointer[:-2])
                        continue
                else:
                    if id(node) not in owned:
                        node = editor.own(editor.box, 0)
                    for token in parents:
                        child = node[token]
                        node = child if id(child) in owned else editor.own(node, token)
                    old = node[last] if name == "replace" else node.get(last, MISSING)
                    node[last] = value
                    editor.undo.append((node, last, old))
                    if writes is not None:
                        writes.append(pointer)
                    continue
        except (LookupError, TypeError, AttributeError, BadPointer, PatchError):
            pass
        try:
            _apply_op(editor, op)
        except (PatchError, BadPointer) as error:
            raise _located(error, ops, op) from None


def _array_under_objects(node: Json, path: KeyPath) -> bool:
    for token in path:
        node = node[token]
    return type(node) is list


def split_pointer(pointer: str) -> tuple[KeyPath, str]:
    """A pointer's parents and its last token."""
    if known := _split_cache.get(pointer):
        return known
    if len(_split_cache) >= _SPLIT_CACHE_SIZE:
        _split_cache.clear()
    tokens = parse_pointer(pointer)
    _split_cache[pointer] = parts = (tokens[:-1], tokens[-1])
    return parts


def _located(error: PatchError | BadPointer, ops: list[Json], op: Json) -> PatchError:
    index = next(at for at, candidate in enumerate(ops) if candidate is op)
    what = ""
    if type(op) is dict and type(op.get("op")) is str and type(op.get("path")) is str:
        what = f" ({clip(op['op'], 20)} {clip(op['path'], 80)})"
    located = PatchError(
        f"op {index + 1} of {len(ops)}{what}: {error}", getattr(error, "kind", "parse")
    )
    located.op_index = index
    return located


def _apply_op(editor: Editor, op: Json) -> None:
    if type(op) is not dict:
        raise PatchError(f"an operation must be an object, not {type_name(op)}", "parse")
    name = op.get("op")
    if type(name) is not str or name not in OPS:
        raise PatchError(f"unknown op {preview(name, 40)}", "parse")
    tokens = _pointer_field(op, "path")
    if name == "remove":
        editor.forget_copy(_remove(editor, tokens))
    elif name in ("move", "copy"):
        _move_or_copy(editor, name, _pointer_field(op, "from"), tokens)
    elif "value" not in op:
        raise PatchError("'value' is missing", "parse")
    elif name == "add":
        _add(editor, tokens, op["value"])
    elif name == "replace":
        editor.set(_resolve(editor, tokens)[0], op["value"])
    else:
        found = _resolve(editor, tokens)[1]
        if not equal(found, op["value"], numbers_by_value=True):
            expected = preview(op["value"], 60)
            raise PatchError(f"expected {expected}, found {preview(found, 60)}", "test_failed")


def _pointer_field(op: dict[str, Json], field: str) -> tuple[str, ...]:
    if type(op.get(field)) is not str:
        raise PatchError(f"'{field}' must be a string", "parse")
    return parse_pointer(op[field])


def _resolve(editor: Editor, tokens: tuple[str, ...]) -> tuple[KeyPath, Json]:
    """The editor's path for `tokens`, with indexes as numbers, and the value there."""
    path: list[Key] = []
    node = editor.value
    for token in tokens:
        index = as_index(token) if type(node) is list else None
        path.append(token if index is None else index)
        node = lookup(node, path[-1:])
        if node is MISSING:
            raise PatchError(f"{clip(format_pointer(path), 80)} does not exist", "path_not_found")
    return tuple(path), node


def _add(editor: Editor, tokens: tuple[str, ...], value: Json) -> None:
    if not tokens:
        editor.set((), value)
        return
    path, parent = _resolve(editor, tokens[:-1])
    if type(parent) is dict:
        editor.set((*path, tokens[-1]), value)
        return
    where = clip(format_pointer(path), 80) or "the state"
    if type(parent) is not list:
        raise PatchError(f"{where} is {type_name(parent)}, not a container", "type_mismatch")
    index = len(parent) if tokens[-1] == "-" else as_index(tokens[-1])
    if index is None or index > len(parent):
        raise PatchError(
            f"{where} has {len(parent)} items and no place '{clip(tokens[-1], 40)}'",
            "index_out_of_bounds",
        )
    editor.insert(path, index, value)


def _remove(editor: Editor, tokens: tuple[str, ...]) -> Json:
    path, value = _resolve(editor, tokens)
    if not path:
        raise PatchError("the whole state cannot be removed")
    editor.delete(path)
    return value


def _move_or_copy(
    editor: Editor, name: str, source: tuple[str, ...], target: tuple[str, ...]
) -> None:
    value = _resolve(editor, source)[1]
    if name == "copy":
        overwrites = not target or type(lookup(editor.value, target[:-1])) is dict
        editor.share_as_copy(value, lookup(editor.value, target) if overwrites else MISSING)
        _add(editor, target, value)
    elif source != target:
        if target[: len(source)] == source:
            raise PatchError("a value cannot move into itself")
        _add(editor, target, _remove(editor, source))


# RFC 6902 patches on one-off values, by the jsonpatch library. Timelines use the editor.


def patch_in_place(value: Json, ops: Json) -> Json:
    """Apply `ops` to a value that the caller owns and will discard if this raises."""
    import jsonpatch  # Only these calls need it, and commands start faster without.
    import jsonpointer

    if type(ops) is not list:
        raise PatchError("a patch must be an array of operations", "parse")
    faults = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException)
    for index, op in enumerate(clone(ops)):
        try:
            value = jsonpatch.apply_patch(value, [op], in_place=True)
        except (*faults, TypeError, LookupError, ValueError, RecursionError) as cause:
            # The library prints the whole document when a member is missing.
            reason = clip(str(cause).partition(" in {")[0], 120)
            error = PatchError(f"op {index + 1} of {len(ops)} ({preview(op, 80)}): {reason}")
            error.op_index = index
            raise error from None
    return value
