"""Telling which conversation a request belongs to. This is for display: matching ignores it."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from unspool.dialects.requests import history_of, item_messages, system_prompt_of, tools_of
from unspool.model.detached import peek
from unspool.model.message import Message, ToolCall
from unspool.rerun.digests import Digested, Digester, mark_of, reference_mark, shape_of
from unspool.values.equality import leaves
from unspool.values.fields import lenient
from unspool.values.types import JsonObject
from unspool.workspace.catalog import free_name

# A shorter argument, such as a city, may be in a parallel agent's task by chance.
_SHORTEST_TASK = 12
_SHORTEST_QUOTED_ID = 8
# Of the conversations that start with the same message, only the latest are remembered.
_MOST_OPENINGS = 64
# How a message opens that stands in for the earlier history.
_SUMMARY = re.compile(
    r"\bsummary\s*:|\bsummary\b.*\bconversation\b|\bconversation\b.*\bsummary\b", re.I | re.S
)
_OPENING_LENGTH = 300


@dataclass(eq=False)
class Thread:
    """A conversation, as far as its lines are written."""

    id: str
    parent: str | None = None
    title: str | None = None
    has_header: bool = False
    in_flight: int = 0
    # The marks of the latest request's messages, and of the reply to it, if that has come.
    sent: Sequence[int] = ()
    reply: frozenset[int] = frozenset()
    open_calls: dict[str, ToolCall] = field(default_factory=dict)
    # The key of a request that has not been answered yet, and how often it has failed.
    unanswered: int | None = None
    failures: int = 0
    system_prompt: str | None = None
    # The system prompt's shape, while every request has been a conversation of one exchange.
    one_shot_prompt: int | None = None
    # The marks of its first request.
    opening: Sequence[int] = ()
    # Then the agent's tasks simply begin that way, as tickets may.
    opened_like_a_summary: bool = False


@dataclass
class Routed:
    thread: Thread
    # The place of each message that the thread has not seen: its item, and its number in that.
    new: list[tuple[int, int]]


class Threads:
    def __init__(self, first_id: str, digester: Digester) -> None:
        self.main = Thread(first_id, has_header=True)
        self.all = {first_id: self.main}
        self._digester = digester
        self._by_response: dict[str, Thread] = {}
        self._by_reply: dict[int, list[Thread]] = {}
        self._unanswered: dict[int, list[Thread]] = {}
        self._waiting_for_tools: dict[Thread, None] = {}
        self._one_shots: dict[int, list[Thread]] = {}
        self._by_opening: dict[int, deque[Thread]] = {}
        self._is_first = True

    def route(self, request: Digested, key: int) -> Routed:
        items = request.items or list(map(self._digester.item, history_of(request.body)))
        opening = next((at for at, item in enumerate(items) if not item.is_system), len(items))
        marks = [mark for item in items[opening:] for mark in item.marks]
        retried = (each for each in self._unanswered.get(key, ()) if not each.in_flight)
        if (thread := next(retried, None)) is not None:
            thread.in_flight += 1
            return Routed(thread, [])
        thread = self._continued(request, marks)
        if thread is None:
            thread, new = self._begun(request, marks), list(range(len(marks)))
        else:
            thread.one_shot_prompt, new = None, _unseen(thread, marks, request)
        self._forget_unanswered(thread)
        self._unanswered.setdefault(key, []).append(thread)
        thread.sent, thread.unanswered, thread.failures = marks, key, 0
        thread.in_flight += 1
        for item in items[opening:] if thread.open_calls else ():
            for call_id in item.answered:
                thread.open_calls.pop(call_id, None)
        if not thread.open_calls:
            self._waiting_for_tools.pop(thread, None)
        places = [
            (at, part) for at in range(opening, len(items)) for part in range(len(items[at].marks))
        ]
        return Routed(thread, [places[at] for at in new])

    def answered(self, thread: Thread, response_id: str | None, reply: Sequence[Message]) -> None:
        for mark in thread.reply:
            self._by_reply[mark].remove(thread)
            if not self._by_reply[mark]:
                del self._by_reply[mark]
        spoken = [each for each in reply if each.tool_calls or each.content]
        references = (reference_mark(each.id) for each in reply if each.id)
        # A handoff may send a reply back without its calls.
        texts = [Message("assistant", it.content) for it in spoken if it.tool_calls and it.content]
        thread.reply = frozenset([*map(mark_of, [*spoken, *texts]), *references])
        for mark in thread.reply:
            self._by_reply.setdefault(mark, []).append(thread)
        if response_id is not None:
            self._by_response[response_id] = thread
        thread.open_calls = {call.id: call for each in reply for call in each.tool_calls}
        for each in reply:
            thread.open_calls.pop(each.tool_call_id or "", None)
        if thread.open_calls:
            self._waiting_for_tools[thread] = None
        self._forget_unanswered(thread)

    def open_calls(self) -> list[tuple[Thread, ToolCall]]:
        """The newest first."""
        threads = reversed(self._waiting_for_tools)
        return [(thread, call) for thread in threads for call in thread.open_calls.values()]

    def _forget_unanswered(self, thread: Thread) -> None:
        if thread.unanswered is not None:
            self._unanswered[thread.unanswered].remove(thread)
            if not self._unanswered[thread.unanswered]:
                del self._unanswered[thread.unanswered]
        thread.unanswered = None

    def _continued(self, request: Digested, marks: Sequence[int]) -> Thread | None:
        if cited := self._by_response.get(lenient(request.body, "previous_response_id", str) or ""):
            return cited
        present = set(marks)
        for mark in reversed(marks):
            idle = [each for each in self._by_reply.get(mark, ()) if not each.in_flight]
            # A reply may equal an example in the prompt, which is there whatever was asked.
            if idle := [it for it in idle if mark not in it.sent or it.sent[-1] in present]:
                best = max(idle, key=lambda each: len(present.intersection(each.sent)))
                # Two conversations may well get the same short reply, or the same call id.
                if not present.isdisjoint(best.sent) or mark == marks[0] or best.open_calls:
                    return best
        last_results = request.items[-1].answered if request.items else ()
        retold = _retelling(request.body)
        for thread, call in self.open_calls():
            is_quoted = len(call.id) >= _SHORTEST_QUOTED_ID and call.id in retold
            if (call.id in last_results or is_quoted) and not thread.in_flight:
                return thread
        return self._trimmed(marks) or self._summarised(request.body)

    def _trimmed(self, marks: Sequence[int]) -> Thread | None:
        """A history that was trimmed or summarised may have kept only how it began.

        That is all of its first request, since other conversations may share a preamble.
        """
        for thread in reversed(self._by_opening.get(marks[0], ()) if marks else ()):
            count = len(thread.opening)
            goes_on = len(marks) > count and marks[:count] == thread.opening
            if goes_on and not thread.in_flight and thread.sent != marks:
                return thread
        return None

    def _summarised(self, body: JsonObject) -> Thread | None:
        """A history that opens with a summary continues the one conversation with its prompt."""
        if not _opens_with_a_summary(body):
            return None
        prompt = system_prompt_of(body)
        alike = (it for it in self.all.values() if it.system_prompt == prompt and len(it.sent) > 1)
        found = [it for it in alike if it.reply and it.one_shot_prompt is None and not it.in_flight]
        return found[0] if len(found) == 1 and not found[0].opened_like_a_summary else None

    def _begun(self, request: Digested, marks: Sequence[int]) -> Thread:
        body = request.body
        task = next((each.content for each in _messages_of(body) if each.role == "user"), "")
        prompt = shape_of(system_prompt_of(body))[0]
        forced = body.get("tool_choice") not in (None, "auto", {"type": "auto"})
        is_one_shot = forced or not tools_of(body)
        caller = next((each for each in self.open_calls() if _hands_over(each[1], task)), None)
        peers = self._one_shots.setdefault(prompt, []) if is_one_shot and not caller else []
        peers[:] = [each for each in peers if each.one_shot_prompt == prompt]
        thread = next((each for each in peers if not each.in_flight), None)
        if thread is None:
            thread = self.main if self._is_first else self._new(task, caller)
            thread.one_shot_prompt = prompt if is_one_shot else None
            thread.opened_like_a_summary = _opens_with_a_summary(body)
            peers.append(thread)
        self._is_first = False
        if marks and not is_one_shot:
            thread.opening = marks
            self._by_opening.setdefault(marks[0], deque(maxlen=_MOST_OPENINGS)).append(thread)
        return thread

    def _new(self, task: str, caller: tuple[Thread, ToolCall] | None) -> Thread:
        if caller is None:
            name, parent = f"{self.main.id}-{len(self.all) + 1}", None
        else:
            tool = re.sub(r"[^\w.-]", "_", caller[1].name[:40])
            name, parent = f"{caller[0].id}-{tool}", caller[0].id
        thread = Thread(free_name(name, self.all), parent, task)
        self.all[thread.id] = thread
        return thread


def _unseen(thread: Thread, marks: Sequence[int], request: Digested) -> list[int]:
    """The positions of the messages that follow the thread's last reply, or else are new."""
    after = next((at + 1 for at in reversed(range(len(marks))) if marks[at] in thread.reply), None)
    is_whole_history = not {"previous_response_id", "conversation"} & {
        key for key, value in request.body.items() if value
    }
    if after is not None and thread.unanswered is None:
        return list(range(after, len(marks)))
    seen = set(thread.sent) if is_whole_history or thread.unanswered is not None else set()
    return [at for at in range(after or 0, len(marks)) if marks[at] not in seen]


def _retelling(body: JsonObject) -> str:
    """A handoff may retell the conversation so far in an assistant's message, which comes first."""
    first = _first_message(body)
    return first.content if first and first.role == "assistant" else ""


def _opens_with_a_summary(body: JsonObject) -> bool:
    first = _first_message(body)
    return first is not None and _SUMMARY.search(first.content[:_OPENING_LENGTH]) is not None


def _first_message(body: JsonObject) -> Message | None:
    return next((each for each in _messages_of(body) if each.role != "system"), None)


def _messages_of(body: JsonObject) -> Iterator[Message]:
    return (message for item in history_of(body) for message in item_messages(item))


def _hands_over(call: ToolCall, task: str) -> bool:
    texts = (each for each in leaves(peek(call, "arguments")) if type(each) is str and each)
    return any(each == task or (len(each) >= _SHORTEST_TASK and each in task) for each in texts)
