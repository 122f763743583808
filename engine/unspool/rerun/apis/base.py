"""What the proxy needs to know of a model API, and what their event streams have in common."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from unspool.dialects.requests import history_of, is_system_item, item_messages
from unspool.errors import BadRecord
from unspool.model.message import Message
from unspool.sources.framing import EventFramer
from unspool.values.codec import dumps, loads
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

# For each streamed text, the lengths of its deltas. A negative number repeats the one before it.
Cuts = dict[str, list[int]]
_LAST_WORD = re.compile(rb"(?:^|[\r\n])data: ?\[DONE\]\s*$")


class Assembler(ABC):
    """Folds an event stream into the response that the API gives when it does not stream."""

    def __init__(self) -> None:
        # The stream's last event has come.
        self.is_done = False
        # What an event inside the stream said went wrong.
        self.error: str | None = None
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._framer = EventFramer()
        self._tail = b""

    def feed(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk[-64:])[-64:]
        self.is_done |= bool(_LAST_WORD.search(self._tail))
        batch = self._framer.push(chunk)
        for data in batch.data.split(b"\n") if batch else ():
            try:
                event = loads(data)
            except BadRecord:
                continue  # Gateways send words to keep the connection open.
            if type(event) is dict and (event.get("error") or event.get("type") == "error"):
                self.error = error_text(event)
            elif type(event) is dict:
                self.take(event)

    @abstractmethod
    def take(self, event: JsonObject) -> None: ...

    @abstractmethod
    def response(self) -> JsonObject:
        """The response, as far as it has come."""

    @property
    def is_whole(self) -> bool:
        return self.is_done and self.error is None

    def extend(self, name: str, delta: str) -> None:
        self._texts[name].append(delta)

    def text(self, name: str) -> str:
        return "".join(self._texts.get(name, ()))

    def cuts(self) -> Cuts:
        cuts: Cuts = {}
        for name, deltas in self._texts.items():
            if len(lengths := [len(delta) for delta in deltas if delta]) > 1:
                runs = ((length, len(list(same))) for length, same in groupby(lengths))
                cuts[name] = [
                    each for length, count in runs for each in (length, 1 - count) if each
                ]
        return cuts


def checked_cuts(stored: Json) -> Cuts:
    listed = stored.items() if type(stored) is dict else ()
    lists = ((name, each) for name, each in listed if type(each) is list)
    return {name: each for name, each in lists if all(type(it) is int for it in each)}


def deltas(text: str, cuts: Cuts, name: str) -> Iterator[str]:
    """The text in the pieces that it was streamed in; whole if they are not known."""
    at = length = 0
    for number in cuts.get(name, ()):
        length = number if number > 0 else length
        for _ in range(-number if number < 0 else 1):
            if not length or at >= len(text):
                break
            yield text[at : at + length]
            at += length
    if at < len(text):
        yield text[at:]


def named_event(kind: str, **fields: Json) -> bytes:
    return f"event: {kind}\ndata: {dumps({'type': kind, **fields})}\n\n".encode()


def error_text(body: Json) -> str:
    error = body.get("error", body) if type(body) is dict else body
    return lenient(error, "message", str) or (error if type(error) is str else dumps(error))


def objects_in(holder: Json, key: str) -> list[JsonObject]:
    return [each for each in lenient(holder, key, list) or () if type(each) is dict]


class Api(ABC):
    """No method changes its arguments."""

    name: str
    endpoint: str
    provider: str
    history_key = "messages"
    # The member of a response that holds the answer.
    answer_key: str

    def is_request(self, body: Json) -> bool:
        return lenient(body, self.history_key, list) is not None

    def is_response(self, body: Json) -> bool:
        return lenient(body, self.answer_key, list) is not None and not body.get("error")

    @abstractmethod
    def assembler(self) -> Assembler: ...

    @abstractmethod
    def events(self, response: JsonObject, cuts: Cuts) -> Iterator[bytes]:
        """A stream that folds to `response`. Its last item is all of the stream's ending."""

    @abstractmethod
    def answer_items(self, response: JsonObject) -> list[JsonObject]:
        """The answer in the form in which a later request would send it back."""

    def reply(self, response: JsonObject) -> list[Message]:
        return [message for item in self.answer_items(response) for message in item_messages(item)]

    @abstractmethod
    def with_text(self, response: JsonObject, text: str) -> JsonObject:
        """The answer as this text alone, with no calls. Its thinking stays."""

    @abstractmethod
    def with_result(self, item: JsonObject, call_id: str, text: str) -> JsonObject:
        """An item of a request, with other text for the result of this call in it."""

    @abstractmethod
    def with_system_prompt(self, body: JsonObject, text: str) -> JsonObject: ...

    def _without_opening(self, body: JsonObject) -> tuple[Sequence[Json], Sequence[Json]]:
        """The system messages that open the history, and the rest of it."""
        history = history_of(body)
        count = next((at for at, it in enumerate(history) if not is_system_item(it)), len(history))
        return history[:count], history[count:]
