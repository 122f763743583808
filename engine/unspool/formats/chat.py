"""A list of provider messages in any dialect. docs/formats/chat.md describes it."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unspool import dialects
from unspool.adapter import (
    Access,
    Context,
    Description,
    Doc,
    Draft,
    Forks,
    Format,
    Message,
    Reader,
    Refusal,
    Sample,
    Written,
    chat,
    kinds,
    lenient,
)
from unspool.adapter.files import common_prefix, dumps, read_document, stem_of, uncompressed_name
from unspool.adapter.message_lists import with_originals
from unspool.adapter.reader import Work

_LIST_KEYS = ("messages", "history")
# Below `LIKELY`, since many formats hold messages and know more about them.
_SCORE = 0.3
_STEPS_PER_SLICE = 100
_LIST_START, _SECOND_LIST = re.compile(rb"\s*\[\s*[{\]]"), re.compile(rb"\]\s*\n\[")
_STATE_IS_FINAL = "the file holds its other keys only as they were after the last message"


class Chat(Format, Forks):
    """The last step of a document that has other keys gets the hint True."""

    name = "chat"

    def detect(self, sample: Sample) -> float:
        if _LIST_START.match(sample.head) and _SECOND_LIST.search(sample.head):
            return 0  # A list on each line is a log of states.
        return _SCORE if _are_messages(sample.records) or _is_document(sample) else 0

    def access(self, sample: Sample) -> Access:
        is_one_value = _LIST_START.match(sample.head) or _is_document(sample)
        return Access.WHOLE if is_one_value else Access.RECORDS

    def reader(self, context: Context) -> Reader:
        return ChatReader(context)

    def recognises(self, record: Any) -> bool:
        return dialects.dialect_of(record) is not None

    def fold(self, doc: Doc, record: Any, hint: bool | None) -> int:
        if hint and doc.trust == ("partial", _STATE_IS_FINAL):
            doc.set_trust("exact")
        added = [chat.add(doc, message) for message in dialects.read_messages(record)]
        if added and (usage := dialects.usage_in(record)):
            chat.count_usage(doc, lenient(record, "id", str), **usage)
        if added and (model := lenient(record, "model", str)):
            doc.update_run(model=model)
        return added[0] if added else kinds.UNKNOWN

    def describe(self, record: Any, hint: bool | None) -> Description:
        if not (messages := dialects.read_messages(record)):
            return chat.describe_unknown(lenient(record, "type", str), record)
        return chat.describe(messages)

    def write_fork(self, draft: Draft, path: Path) -> Written:
        items, losses = _items_of(draft)
        if not items:
            raise Refusal("a chat is a list of messages, and there are none at this step")
        own_key = draft.source.metadata.get("key") if draft.source.format == self.name else None
        key, state = own_key or "messages", draft.state
        if not (own_key or draft.state_changes):
            losses += ["The state is left out: a chat holds only messages."] if state else []
            state = {}
        elif type(state) is not dict or key in state:
            raise Refusal(f"a chat's state must be an object with no '{key}' of its own")
        elif "system" in state and "system_prompt" in draft.run_changes:
            state = {**state, "system": draft.run.system_prompt}
            holder = {"role": "system", "content": draft.run.system_prompt}
            items = [each for each in items if each != holder]
        if "model" in draft.run_changes and "model" in state:
            state = {**state, "model": draft.run.model}
        elif "model" in draft.run_changes:
            losses.append("A chat names no model.")
        if (own_key or state) and _is_named_as_lines(path):
            raise Refusal(f"this chat is one object with keys beside '{key}': name it *.json")
        text = dumps({**state, key: items} if own_key or state else items, indent=1)
        messages = [message for item in items for message in dialects.read_messages(item)]
        resume = f"load the messages in {shlex.quote(str(path))}, and send them to your model"
        return Written(f"{text}\n".encode(), stem_of(path), resume, state, messages, losses)


def _are_messages(items: Any) -> bool:
    """Whether nearly all are, so that a stray header does not hide a chat."""
    first = items[:200] if type(items) is list else []
    return sum(dialects.dialect_of(item) is not None for item in first) > 0.7 * len(first)


def _list_key(document: Any) -> str | None:
    return next((key for key in _LIST_KEYS if _are_messages(lenient(document, key, list))), None)


def _is_named_as_lines(path: Path) -> bool:
    return uncompressed_name(path.name).endswith((".jsonl", ".ndjson"))


def _is_document(sample: Sample) -> bool:
    """Several objects that hold messages are a log of states, and so is the first line of one."""
    is_lines = _is_named_as_lines(sample.path)
    is_alone = sample.complete and len(sample.records) == 1 and not sample.first_fault
    is_object = sample.head.lstrip().startswith(b"{")
    return is_alone and is_object and not is_lines and _list_key(sample.records[0]) is not None


class ChatReader(Reader):
    """Lines need nothing but the default. A list or document is compared with its last version."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._items: list[Any] = []
        self._state: list[Any] = []

    def version(self, data: bytes) -> Work:
        document = read_document(data, list_key="messages")
        if document.damage:
            self.context.report(*document.damage)
            if self._items:
                return  # It is most likely being rewritten.
        keys = [key for key in _LIST_KEYS if key in document.item_lines]
        if (key := _list_key(document.value) or next(iter(keys), None)) is None:
            self.context.report(None, "it holds no list under 'messages' or 'history'")
            return
        thread = self.context.open_thread(self.context.stem)
        thread.metadata = {"key": key} if data.lstrip().startswith(b"{") else {}
        items, lines = document.value.pop(key), document.item_lines[key]
        kept = common_prefix(self._items, items)
        thread.truncate(kept)
        if kept and thread.hint(kept):
            thread.amend(kept, None)
        if not common_prefix(self._state, [document.value]):
            with thread.start() as doc:
                doc.state.set((), document.value)
                doc.set_trust("exact")
                if document.value:
                    doc.set_trust("partial", _STATE_IS_FINAL)
        self._items, self._state = items, [document.value]
        for at in range(kept, len(items)):
            thread.append(self.context.keep(items[at], lines[at]), items[at])
            if at % _STEPS_PER_SLICE == 0:
                yield None
        if items and document.value:
            thread.amend(len(items), True)

    def save(self) -> Any:
        return None if self._state else {}


def _items_of(draft: Draft) -> tuple[list[Any], list[str]]:
    """The fork's messages in the source's dialect where that can be written, and what is lost."""
    source, messages = draft.source, [*draft.context, *draft.messages]
    losses: list[str] = []
    records = []
    if source.format == Chat.name:
        records = [
            source.record(at) for at in range(1, draft.frame.step + 1) if source.is_folded(at)
        ]
        if list(draft.base.messages) == messages and "system_prompt" not in draft.run_changes:
            return records, losses
    # Of several messages that made up the old system prompt, only the first takes a new one.
    messages = [new for _, new in with_originals(draft) if new.content or new.role != "system"]
    found = set(map(dialects.dialect_of, records))
    provider = next((each for each in ("anthropic", "responses") if each in found), "openai")
    if found & {"gemini", "langchain"}:
        losses.append("An edited chat of this dialect is written as OpenAI chat messages.")
    return _written(messages, provider, losses), losses


def _written(messages: Sequence[Message], provider: Any, losses: list[str]) -> list[Any]:
    if provider != "responses" and any(each.role == "custom" for each in messages):
        losses.append("Messages that the model does not see are left out.")
    if provider == "openai" and any(each.thinking for each in messages):
        losses.append("OpenAI's chat messages have no place for thinking, so it is left out.")
    if provider != "anthropic":
        return dialects.to_provider(messages, provider)
    # Anthropic takes the system prompt apart from the messages, but a chat has nowhere else for it.
    system = [each for each in messages if each.role == "system"]
    others = [each for each in messages if each.role != "system"]
    return [*dialects.to_provider(system, "openai"), *dialects.to_provider(others, provider)]


FORMAT = Chat()
