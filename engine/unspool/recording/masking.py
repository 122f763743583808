"""Hiding the values of chosen keys in whatever an agent records."""

import json
import re
from collections.abc import Iterable

from unspool.values.codec import EXACT_DECODER, dumps, parse_embedded
from unspool.values.equality import equal
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

MASKED = "[masked]"
_REPR_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|.""", re.DOTALL)
_REST_OF_STRING = re.compile(r'(?:[^"\\\n]|\\.)*')
_REST_OF_LINE = re.compile(".*")
_REST_OF_FOLDED_LINE = re.compile(r"[|>][-+]?(?:\n[ \t]+.*)+|.*")
_ENCLOSED = re.compile(r"""b?["']|[\[{]""")
_GOES_ON = re.compile(r"""[^\s,;&)\]}<]""")
_SCHEME = re.compile(
    r"(?:bearer|basic|digest|token|negotiate|ntlm|oauth|api-?key|key|bot|dpop|aws[\w-]*) +\S",
    re.IGNORECASE,
)
# The parts of a line that hold the agent's own data. The rest is the log's structure.
_PAYLOADS = (
    "state",
    "content",
    "thinking",
    "native",
    "error",
    "text",
    "traceback",
    "event",
    "system_prompt",
)


class Mask:
    """Replaces the values of chosen keys.

    Keys match in any letter case, at any depth, and inside text that spells JSON or a repr.
    """

    def __init__(self, keys: Iterable[str]) -> None:
        self.keys = frozenset(key.casefold() for key in ([keys] if isinstance(keys, str) else keys))
        names = "|".join(map(re.escape, self.keys))
        # A quoted key and what leads to its value: in JSON, in a pair, or after a subscript.
        quoted = rf"""(["'])(?:{names})\1\s*(?::|,(?=\s*b?["'])|\]?\s*=>?)\s*"""
        bare = rf"\b(?:{names})(?:[ \t]*=>?[ \t]*|(?P<header>[ \t]*:\s*))"
        self._named = re.compile(f"{quoted}|{bare}", re.IGNORECASE)
        quote = r"""(?<!\\)(\\++["'])"""
        self._escaped = re.compile(rf"{quote}(?:{names})\1 *[:,]", re.IGNORECASE)

    def hides(self, key: object) -> bool:
        return type(key) is str and _untyped(key).casefold() in self.keys

    def line(self, line: JsonObject) -> JsonObject:
        if not self.keys:
            return line
        hidden = line | {key: self.value(line[key]) for key in _PAYLOADS if key in line}
        if "native" in line:
            # The tokens listed there would spell out what the text has lost.
            hidden["native"] = _WITHOUT_TOKENS.value(hidden["native"])
        if "tool_calls" in line:
            calls = line["tool_calls"]
            hidden["tool_calls"] = [c | {"arguments": self.value(c["arguments"])} for c in calls]
        if "messages" in line:
            hidden["messages"] = [self.line(message) for message in line["messages"]]
        if "ops" in line:
            hidden["ops"] = [kept for op in line["ops"] if (kept := self._op(op)) is not None]
        return hidden

    def value(self, value: Json) -> Json:
        if not self.keys:
            return value
        box = [value]
        pending: list[Json] = [box]
        while pending:
            container = pending.pop()
            named = self._member_named_beside(container) if container is not box else None
            for key, item in container.items() if type(container) is dict else enumerate(container):
                if key == named or self.hides(key):
                    container[key] = MASKED
                elif type(item) is str:
                    container[key] = self._text(item)
                elif type(item) in (dict, list):
                    container[key] = item.copy()
                    pending.append(container[key])
        return box[0]

    def _member_named_beside(self, container: Json) -> str | int | None:
        """Find a secret given as `[name, value]` or `{"name": …, "value": …}`, as headers often
        are.
        """
        if type(container) is list:
            return 1 if len(container) == 2 and self.hides(container[0]) else None
        return "value" if any(self.hides(container.get(key)) for key in ("name", "key")) else None

    def _text(self, text: str) -> str:
        if (inner := parse_embedded(text)) is not text:
            hidden = self.value(inner)
            return text if equal(hidden, inner) else dumps(hidden)
        text, kept, at = self._within_quoted_json(text), [], 0
        while named := self._named.search(text, at):
            end = _end_of_value(text, named)
            kept += [text[at : named.end()], f'"{MASKED}"']
            at = end
        return "".join([*kept, text[at:]])

    def _within_quoted_json(self, text: str) -> str:
        """Mask JSON that is quoted inside text, as an error message quotes a request's body."""
        kept, at = [], 0
        while named := self._escaped.search(text, at):
            # A repr doubles each backslash, and leaves the quote after it as it is.
            is_repr = len(named[1]) % 2 == 1
            rest = (_REST_OF_LINE if is_repr else _REST_OF_STRING).match(text, named.start())
            assert rest is not None
            try:
                if is_repr:
                    hidden = self._text(rest[0].replace("\\\\", "\\")).replace("\\", "\\\\")
                else:
                    inner = json.loads(f'"{rest[0]}"', strict=False)
                    hidden = json.dumps(self._text(inner), ensure_ascii=False)[1:-1]
            except (ValueError, RecursionError):
                hidden = f"{named[0]} {MASKED}"
                # There is no telling where the value ends.
                rest = _REST_OF_LINE.match(text, named.start()) or rest
            kept += [text[at : named.start()], hidden]
            at = max(rest.end(), named.end())
        return "".join([*kept, text[at:]])

    def _op(self, op: Json) -> Json:
        """A patch op with its secrets masked; None if it touches only what is hidden anyway."""
        if lenient(op, "path", str) is None:
            return MASKED  # There is no telling what its value belongs to.
        target, source = self._depth_hidden(op.get("path")), self._depth_hidden(op.get("from"))
        if target or (target == 0 and op.get("op") == "test"):
            return None
        if source or (target == 0 and op.get("op") == "copy"):
            return {"op": "add", "path": op.get("path"), "value": MASKED}
        if "value" not in op:
            return op
        return op | {"value": self.value(op["value"]) if target is None else MASKED}

    def _depth_hidden(self, pointer: Json) -> int | None:
        """How far below a masked key a pointer ends; None if it passes through none."""
        tokens = pointer.split("/")[1:] if type(pointer) is str else []
        for depth, token in enumerate(tokens, 1):
            if token.replace("~1", "/").replace("~0", "~").casefold() in self.keys:
                return len(tokens) - depth
        return None


_WITHOUT_TOKENS = Mask(["logprobs"])


def _untyped(key: str) -> str:
    """Keys that spell the same are recorded as `key (type)`."""
    return key.rpartition(" (")[0] or key if key.endswith(")") else key


def _end_of_value(text: str, named: re.Match[str]) -> int:
    start = named.end()
    is_enclosed = _ENCLOSED.match(text, start)
    if not is_enclosed and (named["header"] is not None or _SCHEME.match(text, start)):
        # Nothing marks the end of `Authorization: Bearer …` but the end of its lines.
        rest = _REST_OF_FOLDED_LINE.match(text, start)
        return rest.end() if rest else len(text)
    try:
        end: int = EXACT_DECODER.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return _end_of_repr(text, start)
    return _end_of_repr(text, start) if _GOES_ON.match(text, end) else end


def _end_of_repr(text: str, start: int) -> int:
    """Where a value that is not JSON ends: at a separator outside its quotes and brackets."""
    depth = 0
    for token in _REPR_TOKEN.finditer(text, start):
        if not depth and (token[0].isspace() or token[0] in ",;&)]}"):
            return token.start()
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
    return len(text)
