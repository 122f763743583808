"""Keeping the bearer tokens of `authenticate` out of everything that is shown or written."""

import re
from collections.abc import Callable, Iterator

from unspool.values.codec import dumps
from unspool.values.equality import clone
from unspool.values.types import Json

MASK = "<redacted>"
# A shorter token is masked only in its own request: elsewhere it could be ordinary text.
_SHORTEST_TOKEN = 8
_TOKENS_REMEMBERED = 64
_URL = re.compile(r"https?://")
_TOKEN_MEMBER = re.compile(r'(token\\*"\s*:\s*\\*")(?:[^"\\]|\\[^"])*', re.IGNORECASE)
_POSITIONAL_CALL = re.compile(r'(authenticate\\*"\s*,\s*\\*"params\\*"\s*:\s*\[).*', re.DOTALL)


def strings_in(value: Json) -> Iterator[tuple[Json, Json, str]]:
    """Every string inside `value`, as `(container, key, string)`."""
    pending = [value] if type(value) in (dict, list) else []
    while pending:
        container = pending.pop()
        for key, item in container.items() if type(container) is dict else enumerate(container):
            if type(item) is str:
                yield container, key, item
            elif type(item) in (dict, list):
                pending.append(item)


def tokens_in(record: Json) -> list[str]:
    if type(record) is not dict or record.get("method") != "authenticate":
        return []
    params = record.get("params")
    found = [
        text
        for container, key, text in strings_in([params])
        if "token" in str(key).lower()
        or ((container is params or text is params) and type(key) is int and not _URL.match(text))
    ]
    return [token for token in found if token and token != MASK]


def redact(record: Json) -> Json:
    tokens = tokens_in(record)
    if not tokens:
        return record
    masked = _with_strings(record["params"], lambda text: MASK if text in tokens else text)
    return {**record, "params": masked}


def redact_text(text: str) -> str:
    text = _TOKEN_MEMBER.sub(rf"\g<1>{MASK}", text)
    return _POSITIONAL_CALL.sub(rf"\g<1>{MASK}", text)


def _with_strings(value: Json, change: Callable[[str], str]) -> Json:
    box = [clone(value)]
    for container, key, text in strings_in(box):
        container[key] = change(text)
    return box[0]


class KnownTokens:
    """The tokens sent so far, which an error message or a tool's output may repeat."""

    def __init__(self) -> None:
        # By token, oldest first: its bytes as they stand inside a JSON string.
        self.spellings: dict[str, bytes] = {}

    def learn(self, record: Json) -> None:
        for token in tokens_in(record):
            if len(token) >= _SHORTEST_TOKEN:
                self.spellings.pop(token, None)
                self.spellings[token] = dumps(token)[1:-1].encode()
        for oldest in list(self.spellings)[:-_TOKENS_REMEMBERED]:
            del self.spellings[oldest]

    def are_in(self, line: bytes) -> bool:
        return any(spelling in line for spelling in self.spellings.values())

    def masked(self, record: Json) -> Json:
        return _with_strings(redact(record), self.masked_text)

    def masked_text(self, text: str) -> str:
        for token in sorted(self.spellings, key=len, reverse=True):
            text = text.replace(token, MASK)
        return text
