"""The data in a pickle, read without unpickling it.

`pickletools` lists the opcodes, and a small stack machine builds inert nodes from them. A class or
function is only ever a name: nothing is imported, looked up or called.
"""

import base64
import pickletools
import warnings
from dataclasses import dataclass, field
from typing import Any

from unspool.errors import BadRecord
from unspool.values import limits
from unspool.values.codec import dumps
from unspool.values.preview import clip
from unspool.values.types import Json, JsonObject

_DEEPEST = 200
_CHARACTERS_PER_VALUE = 32
_LARGEST_INTEGER_BITS = limits.NUMBER_DIGITS * 3

# Their argument is the value to push.
_LITERALS = frozenset(
    opcode.name
    for opcode in pickletools.opcodes
    if opcode.name.removeprefix("SHORT_")
    .removeprefix("BIN")
    .startswith(("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTE"))
) - {"LONG_BINGET", "LONG_BINPUT"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_COLLECTIONS = ("set", "frozenset", "deque")


@dataclass(eq=False)
class _Node:
    """A container, or an object that the pickle would have made by calling `name`."""

    name: str | None = None
    arguments: list[Any] = field(default_factory=list)
    items: list[Any] | None = None
    # Not a dict, so that no key is hashed.
    pairs: list[tuple[Any, Any]] | None = None
    state: Any = None


def read_pickle(data: bytes) -> Json:
    """A pickle's content as JSON. Raises `BadRecord`.

    Tuples and sets become arrays, bytes base64 text, and an object its fields. A class that is
    given one value, such as an enum, stands for that value. Anything else is `{"$opaque": NAME}`.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # Of bad escapes in protocol 0.
            root = _Machine().run(data)
    except BadRecord:
        raise
    except ValueError as error:
        raise BadRecord(f"not a valid pickle ({clip(str(error), 80)})") from None
    except (IndexError, KeyError):
        raise BadRecord("not a valid pickle (it uses a value that it has not made)") from None
    return _Converter(len(data)).plain(root, 0)


class _Machine:
    def __init__(self) -> None:
        self._stack: list[Any] = []
        # The stacks that each open mark has put aside.
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def run(self, data: bytes) -> Any:
        for opcode, argument, _ in pickletools.genops(data):
            self._step(opcode.name, argument)
        return self._stack.pop()

    def _step(self, name: str, argument: Any) -> None:
        match name:
            case _ if name in _LITERALS or name in _CONSTANTS:
                self._push(_CONSTANTS.get(name, argument))
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[len(self._memo) if argument is None else argument] = self._stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                self._push(self._memo[argument])
            case "MARK":
                self._outer.append(self._stack)
                self._stack = []
            case "EMPTY_DICT" | "DICT":
                self._push(_Node(pairs=_paired(self._marked()) if name == "DICT" else []))
            case "EMPTY_LIST" | "EMPTY_TUPLE" | "EMPTY_SET":
                self._push(_Node(items=[]))
            case "LIST" | "TUPLE" | "FROZENSET":
                self._push(_Node(items=self._marked()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._push(_Node(items=self._take(int(name[-1]))))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                added = self._take(1) if name == "APPEND" else self._marked()
                node = _node(self._stack[-1])
                node.items = node.items or []
                node.items += added
            case "SETITEM" | "SETITEMS":
                added = _paired(self._take(2) if name == "SETITEM" else self._marked())
                node = _node(self._stack[-1])
                node.pairs = node.pairs or []
                node.pairs += added
            case "GLOBAL" | "STACK_GLOBAL":
                words = argument.split(" ") if name == "GLOBAL" else self._take(2)
                if any(type(word) is not str for word in words):
                    raise ValueError("the name of a class is not text")
                self._push(_Node(".".join(word[:200] for word in words)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                maker, arguments = map(_node, self._take(3 if name == "NEWOBJ_EX" else 2)[:2])
                self._push(_Node(maker.name or "object", arguments.items or []))
            case "BUILD":
                state = self._stack.pop()
                _node(self._stack[-1]).state = state
            case "POP" if self._stack:
                self._stack.pop()
            case "POP" | "POP_MARK":
                self._marked()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise BadRecord(f"a pickle with the opcode {name}, which holds no plain data")

    def _push(self, value: Any) -> None:
        self._stack.append(value)

    def _take(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        taken, self._stack = self._stack, self._outer.pop()
        return taken


def _node(value: Any) -> _Node:
    if type(value) is not _Node:
        raise ValueError("it treats a plain value as a container")
    return value


def _paired(values: list[Any]) -> list[tuple[Any, Any]]:
    if len(values) % 2:
        raise ValueError("a key has no value")
    return list(zip(values[::2], values[1::2], strict=True))


class _Converter:
    """Copies a node for each reference to it, so a budget stops one that multiplies."""

    def __init__(self, size: int) -> None:
        self._limit = self._budget = max(100_000, min(100 * size, limits.COPIED_VALUES), size)

    def plain(self, value: Any, depth: int) -> Json:
        is_text = isinstance(value, str | bytes | bytearray)
        self._budget -= 1 + (len(value) // _CHARACTERS_PER_VALUE if is_text else 0)
        if self._budget < 0:
            raise BadRecord(f"a pickle that expands past the limit of {self._limit:,} values")
        if depth > _DEEPEST:
            raise BadRecord(f"a pickle that holds itself, or is nested more than {_DEEPEST} deep")
        if type(value) is int:
            if value.bit_length() > _LARGEST_INTEGER_BITS:
                raise BadRecord(f"a number is past the limit of {_LARGEST_INTEGER_BITS:,} bits")
            self._budget -= value.bit_length() // (4 * _CHARACTERS_PER_VALUE)
        if isinstance(value, bytes | bytearray):
            return base64.b64encode(value).decode()
        if type(value) is not _Node:
            return value
        if value.pairs is not None:
            members: JsonObject = {}
            for key, item in value.pairs:
                name = self.plain(key, depth + 1)
                if type(name) in (dict, list):
                    raise BadRecord("a pickle with a key that JSON cannot have")
                members[name if type(name) is str else dumps(name)] = self.plain(item, depth + 1)
            return members
        if value.items is not None:
            return [self.plain(item, depth + 1) for item in value.items]
        return self._object(value, depth + 1)

    def _object(self, node: _Node, depth: int) -> Json:
        kind, arguments = (node.name or "").rpartition(".")[2], node.arguments
        if type(node.state) is _Node and node.state.pairs is not None:
            fields = self.plain(node.state, depth)
            if type(fields.get("__dict__")) is not dict:
                return fields
            extra = fields.get("__pydantic_extra__")
            return fields["__dict__"] | (extra if type(extra) is dict else {})
        if kind in ("OrderedDict", "defaultdict") and node.state is None:
            return {}
        wraps = kind[:1].isupper() or kind in _COLLECTIONS
        if wraps and len(arguments) == 1 and node.state is None:
            return self.plain(arguments[0], depth)
        return {"$opaque": node.name}
