"""What a model was sent at a step, and how that differs from the request before."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from unspool.dialects.openai import joined_replies
from unspool.errors import BadRecord, SourceError
from unspool.model.detached import peek
from unspool.model.message import Message
from unspool.model.request import Request
from unspool.replay.history import History
from unspool.replay.index import facts_at, up_to
from unspool.values.equality import common_prefix, equal
from unspool.values.fields import without_nulls
from unspool.values.preview import one_line, preview
from unspool.values.text_diff import differing_parts
from unspool.values.types import MISSING, Json, JsonObject

# A request with one of these holds only what is new. The provider has the rest.
_POINTERS = ("previous_response_id", "conversation")
# The matcher is quadratic where many messages are alike.
_MOST_MESSAGES_ALIGNED = 5000


class RequestChange(NamedTuple):
    """`kind` is `added`, `dropped` or `rewritten` for a message, and otherwise `system_prompt`,
    `tool` or `parameter`.
    """

    kind: str
    summary: str
    # The message's number in this request; if it was dropped, in the one before.
    number: int | None = None
    before: Json = MISSING
    after: Json = MISSING

    @property
    def loses_history(self) -> bool:
        return self.kind in ("dropped", "rewritten")

    def to_json(self) -> JsonObject:
        sides = {"before": self.before, "after": self.after}
        row = without_nulls({"kind": self.kind, "summary": self.summary, "message": self.number})
        return row | {name: value for name, value in sides.items() if value is not MISSING}


def request_step(history: History, step: int) -> int | None:
    """The latest step, at or before this one, whose request is in the log."""
    count = up_to(history.index.model_calls, step)
    return history.index.model_calls[count - 1].step if count else None


def read_request(history: History, step: int) -> Request:
    """Raises `SourceError` if the log has lost a part of it."""
    ref, source = history.refs[step], history.request_source
    try:
        found = source and source.request(history.store.record(ref), history.hints.get(step))
        if not isinstance(found, Request):
            raise BadRecord("its format does not give it")
    except BadRecord as error:
        file, line = history.store.place(ref)
        where = f"{file}: line {line}" if line else file
        raise SourceError(f"{where}: the request of step {step} cannot be read: {error}") from None
    return found


def previous_answer(history: History, step: int) -> int | None:
    """The step of the last request before this one that did not fail."""
    calls = history.index.model_calls
    earlier = (calls[at].step for at in reversed(range(up_to(calls, step - 1))))
    return next((each for each in earlier if not facts_at(history.index.failures, each)), None)


def request_changes(history: History, step: int) -> list[RequestChange]:
    """Empty for a thread's first request. The reply to the request before counts as part of it."""
    if (previous := previous_answer(history, step)) is None:
        return []
    old, new = read_request(history, previous), read_request(history, step)
    changes = list(_setting_changes(old, new))
    if any(new.parameters.get(key) for key in _POINTERS):
        return [*changes, *(_added(*each) for each in enumerate(joined_replies(new.messages)))]
    had, has = (history.snapshot_at(at).messages.value for at in (previous - 1, previous))
    return [*changes, *_message_changes(old.messages, has[len(had) :], new.messages)]


def unseen_content(history: History, step: int) -> list[Json]:
    """What a request brings that no step of the conversation has, for a text search."""
    if previous_answer(history, step) is None:
        request = read_request(history, step)
        messages = [each.searchable() for each in request.messages if each.role == "system"]
        return [request.system_prompt or "", request.tools, request.parameters, *messages]
    changes = (each for each in request_changes(history, step) if each.kind != "added")
    return [each.after for each in changes if each.after is not MISSING]


def _setting_changes(old: Request, new: Request) -> Iterator[RequestChange]:
    if old.system_prompt != new.system_prompt:
        sides = (old.system_prompt, new.system_prompt)
        summary = "system prompt: {} → {}".format(*differing_parts(*sides, 60))
        yield RequestChange("system_prompt", summary, None, *sides)
    for kind, was, now in (
        ("tool", old.tools, new.tools),
        ("parameter", old.parameters, new.parameters),
    ):
        for name in was | now:
            before, after = was.get(name, MISSING), now.get(name, MISSING)
            if name not in _POINTERS and not equal(before, after):
                how = "added" if before is MISSING else "removed" if after is MISSING else "changed"
                if kind == "parameter":
                    how = f"{preview(before, 60)} → {preview(after, 60)}"
                yield RequestChange(kind, f"{kind} {name}: {how}", None, before, after)


def _message_changes(
    sent: Sequence[Message], reply: Sequence[Message], now: Sequence[Message]
) -> Iterator[RequestChange]:
    if _references(now) - _references(sent):
        reply = ()  # It comes back as a pointer to what the provider has stored.
    old, new = _spoken([*sent, *reply]), _spoken(now)
    start = common_prefix(old, new, lambda one, other: _key(one) == _key(other))
    left, right = list(map(_key, old[start:])), list(map(_key, new[start:]))
    is_long = max(len(left), len(right)) > _MOST_MESSAGES_ALIGNED
    for tag, a, b, c, d in SequenceMatcher(None, left, right, autojunk=is_long).get_opcodes():
        if tag == "equal":
            continue
        fresh = dict(enumerate(new[start + c : start + d], start + c))
        for number, message in enumerate(old[start + a : start + b], start + a):
            # What follows all of the old history is new, unless it stands in that message's place.
            at = next((at for at, each in fresh.items() if _is_version_of(message, each)), None)
            if at is not None and (message.role != "user" or b < len(left) or len(new) > 1):
                yield _rewritten(at, message, fresh.pop(at))
            else:
                summary = f"dropped {_named(number, message)}"
                yield RequestChange("dropped", summary, number, before=_shown(message))
        yield from (_added(*each) for each in fresh.items())


def _spoken(messages: Sequence[Message]) -> list[Message]:
    """Each reply as one message. Reasoning alone is often not sent back, and is no loss."""
    parts: list[Message] = []
    for message in messages:
        # Text and calls join the same way, whether they come as one message or as two.
        if message.content and message.tool_calls and parts and parts[-1].role == "assistant":
            parts.append(Message("assistant", message.content))
            message = Message("assistant", tool_calls=message.tool_calls)
        parts.append(message)
    joined = joined_replies(parts)
    return [it for it in joined if it.role != "assistant" or it.content or it.tool_calls]


def _references(messages: Sequence[Message]) -> set[str]:
    return {it.content for it in messages if (it.role, it.name) == ("custom", "item_reference")}


def _key(message: Message) -> tuple[object, ...]:
    calls = tuple((it.name, _hashable(peek(it, "arguments"))) for it in message.tool_calls)
    return message.role, message.tool_call_id, message.content.strip(), calls


def _hashable(value: Json) -> object:
    """A client that parses arguments may send them back with sorted keys, or with 1 for 1.0."""
    if type(value) is dict:
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if type(value) is list:
        return tuple(map(_hashable, value))
    return (bool, value) if type(value) is bool else value


def _is_version_of(old: Message, new: Message) -> bool:
    ids = [[call.id for call in each.tool_calls] for each in (old, new)]
    return (old.role, old.tool_call_id, ids[0]) == (new.role, new.tool_call_id, ids[1])


def _added(number: int, message: Message) -> RequestChange:
    return RequestChange("added", f"added {_named(number, message)}", number, after=_shown(message))


def _rewritten(number: int, old: Message, new: Message) -> RequestChange:
    before, after = _shown(old), _shown(new)
    summary = "rewritten {} message {}: {} → {}".format(
        new.role, number, *differing_parts(before, after, 60)
    )
    return RequestChange("rewritten", summary, number, before, after)


def _named(number: int, message: Message) -> str:
    return f"{message.role} message {number}: {one_line(message.summary(), 100)}"


def _shown(message: Message) -> str:
    return "\n".join(filter(None, [message.content, *(it.summary() for it in message.tool_calls)]))
