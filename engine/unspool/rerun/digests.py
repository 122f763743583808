"""A request reduced to hashes, which is all that storing, matching and threading it need.

An agent sends its whole history each time, so each item is masked and read only when it is first
seen, and is known by its hash from then on.
"""

import json
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from xxhash import xxh3_128_intdigest

from unspool.dialects.requests import is_system_item, item_messages
from unspool.formats.unspool_log.pieces import digest
from unspool.model.message import Message
from unspool.rerun.secrets import Secrets
from unspool.rerun.volatile import blanked
from unspool.values.codec import dumps
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

# Members that the SDKs fill at random, and that do not change the answer.
NOT_MATCHED = ("prompt_cache_key",)


class Digest(NamedTuple):
    """One item of a history, or one other member of a request."""

    # Of the masked value: it names the stored piece.
    stored: int
    # Of that value with its keys sorted and its volatile tokens left out, and those tokens.
    shape: int
    tokens: Sequence[str]
    # For an item, one for each of its messages: see `mark_of`.
    marks: Sequence[int]
    # The calls that it answers.
    answered: Sequence[str]
    is_system: bool


class Digested(NamedTuple):
    body: JsonObject
    # Empty where the history is no list, in which case it is among the members.
    items: Sequence[Digest]
    members: dict[str, Digest]

    def key(self, kind: str) -> int:
        """Equal for requests that differ at most in their volatile tokens."""
        members = [(name, each.shape) for name, each in self._matched()]
        return xxh3_128_intdigest(repr((kind, members, [it.shape for it in self.items])).encode())

    def tokens(self) -> list[str]:
        parts = chain((each for _, each in self._matched()), self.items)
        return [token for each in parts for token in each.tokens]

    def _matched(self) -> list[tuple[str, Digest]]:
        return sorted(each for each in self.members.items() if each[0] not in NOT_MATCHED)


def mark_of(message: Message) -> int:
    """What a message is recognised by when it is sent back, in whichever form."""
    if message.tool_calls:
        return hash((message.tool_calls[-1].id, message.tool_calls[-1].name))
    if message.name == "item_reference" and message.role == "custom":
        return reference_mark(lenient(message.native, "id", str))
    return hash((message.role, message.tool_call_id, message.content.strip()))


def reference_mark(item_id: str | None) -> int:
    return hash(("item", item_id))


def shape_of(value: Json) -> tuple[int, list[str]]:
    try:
        text = json.dumps(value, sort_keys=True, ensure_ascii=False)
    except ValueError:  # An integer with more digits than Python prints.
        text = dumps(value)
    rest, tokens = blanked(text)
    return xxh3_128_intdigest(rest.encode("utf-8", "surrogatepass")), tokens


class Digester:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._items: dict[int, Digest] = {}
        self._members: dict[int, Digest] = {}

    def request(self, body: JsonObject, history_key: str | None) -> Digested:
        history = lenient(body, history_key or "", list)
        names = (name for name in body if history is None or name != history_key)
        members = {name: self._member(name, body[name]) for name in names}
        return Digested(body, list(map(self.item, history or ())), members)

    def item(self, item: Json) -> Digest:
        if (known := self._items.get(raw := digest(item))) is None:
            messages = item_messages(masked := self._secrets.value(item))
            known = self._items[raw] = Digest(
                digest(masked),
                *shape_of(masked),
                tuple(map(mark_of, messages)),
                tuple(each.tool_call_id for each in messages if each.tool_call_id is not None),
                is_system_item(item),
            )
        return known

    def masked_member(self, name: str, value: Json) -> Json:
        return self._secrets.value({name: value})[name]

    def _member(self, name: str, value: Json) -> Digest:
        if (known := self._members.get(raw := digest([name, value]))) is None:
            masked = self.masked_member(name, value)
            known = self._members[raw] = Digest(digest(masked), *shape_of(masked), (), (), False)
        return known
