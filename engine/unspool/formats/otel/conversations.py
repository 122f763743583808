"""One agent's conversation, from model calls that each repeat it and from the spans of tools."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unspool.adapter import Message, ToolCall, kinds, otlp
from unspool.adapter.files import common_prefix
from unspool.adapter.journal import Journal
from unspool.dialects import telemetry
from unspool.dialects.telemetry import Exchange, Kind, ToolRun
from unspool.formats.otel.hints import Hint


@dataclass(slots=True, eq=False)
class Span:
    """What the reader keeps of a span, so that it never has to parse it again."""

    ref: int
    about: otlp.Envelope
    kind: Kind = "other"
    agent: str | None = None
    usage: Any = None
    run: Any = None
    exchange: Exchange | None = None
    tool: ToolRun | None = None
    # For an agent: the results that ended its run.
    results: Sequence[Message] = ()
    # For a line that is no span, or is damaged: its step.
    hint: Hint | None = None
    # Its index in the trace's order, once it has one.
    position: int | None = None


class Conversation:
    """The steps of one thread. Every change goes through the journal."""

    def __init__(self, journal: Journal) -> None:
        self.steps: list[tuple[int, Hint]] = []
        self.messages: list[Message] = []
        self.reply: Message | None = None
        # The calls of that reply by id; None for those that have their results.
        self.calls: dict[str, ToolCall | None] = {}
        self.first_call: Span | None = None
        self.agent: str | None = None
        self.question = ""
        # Of its latest call: how many agents and tools are above it.
        self.depth = 0
        self.has_failed = False
        self.doubt: str | None = None
        # The last input, which the messages are known to start with.
        self._sent: Sequence[Message] = ()
        self._journal = journal

    def add(self, span: Span, hint: Hint) -> None:
        hint = hint._replace(doubt=self.doubt) if self.doubt else hint
        self._journal.append(self.steps, (span.ref, hint))

    def is_continued_by(self, reply: Message | None, call_id: str | None) -> bool:
        """Whether an input that has this last reply, or else answers this call, follows on."""
        return _is_alike(self.reply, reply) if self.reply and reply else call_id in self.calls

    def add_call(self, span: Span, exchange: Exchange, source: Span, hint: Hint) -> None:
        """A step for each message that is new in its input, and then its answer or failure."""
        about, inputs, gap, inferred = span.about, exchange.inputs, exchange.gap, None
        outputs = () if about.error else exchange.outputs or ()
        if inputs is None and about.error and self.messages:
            inferred = "its span has no input, so the messages are those of the spans before it"
        elif inputs is None or not (outputs or about.error):
            gap = gap or f"does not record the model's {'input' if inputs is None else 'answer'}"
        gap = f"span {about.id} {gap}" if gap else ""
        run = hint.run | {"status": "CallingModel"}
        if inputs is not None and (exchange.system_prompt or not exchange.is_cut):
            run["system_prompt"] = exchange.system_prompt
        asking = Hint(time=about.start, run=run, gap=gap)
        splice = None if inputs is None else self._add_input(source, exchange, inputs, asking)
        answer = hint._replace(kind=kinds.MESSAGE, splice=splice, run=run)
        answer = answer._replace(gap=gap, inferred=inferred, request=source.ref)
        self._journal.assign(self, has_failed=False, calls={})
        if about.error:
            self.add_failure(span, answer._replace(summary=about.error))
        elif not outputs:
            self.add(span, answer._replace(summary=f"{about.name} (its answer was not recorded)"))
        for message in outputs:
            self._add_message(span, message, answer)
            answer = Hint(time=about.end)

    def add_failure(self, span: Span, hint: Hint) -> None:
        run = {**(hint.run or {}), "status": "Failed", "last_error": span.about.error}
        self.add(span, hint._replace(kind=kinds.ERROR, error=span.about.error, run=run))
        self._journal.assign(self, has_failed=True)

    def open_call(self, tool: ToolRun) -> ToolCall | None:
        if tool.call_id in self.calls:
            return self.calls[tool.call_id]
        return telemetry.call_answered_by(tool, filter(None, self.calls.values()))

    def add_tool(self, span: Span, tool: ToolRun, hint: Hint) -> None:
        """A span that lacks the result leaves it to the next input."""
        about, call = span.about, self.open_call(tool)
        hint = hint._replace(tool=tool.name)
        if about.dropped:
            hint = hint._replace(gap=f"span {about.id} has lost some of its attributes")
        if call is None or (text := about.error if tool.result is None else tool.result) is None:
            self.add(span, hint._replace(error=about.error))
            return
        fields: Any = {"id": about.id, "name": call.name, "is_error": bool(about.error)}
        self._add_message(span, Message("tool", text, (), call.id, **fields), hint)

    def add_results(self, span: Span) -> None:
        for result in span.results:
            if self.calls.get(result.tool_call_id or ""):
                self._add_message(span, result, Hint(time=span.about.end))

    def _add_message(self, span: Span, message: Message, hint: Hint) -> None:
        journal = self._journal
        self.add(span, hint._replace(message=message.to_json()))
        journal.append(self.messages, message)
        if message.role == "assistant":
            journal.assign(self, reply=message, calls={c.id: c for c in message.tool_calls})
        elif message.tool_call_id in self.calls:
            journal.put(self.calls, message.tool_call_id, None)

    def _add_input(self, span: Span, exchange: Exchange, sent: list[Message], hint: Hint) -> Any:
        """Returns the splice that is still needed to make the messages what was sent."""
        held = self.messages
        # The results at the end came from spans, perhaps in another order and in other words.
        asked = len(held)
        while asked and held[asked - 1].tool_call_id is not None:
            asked -= 1
        answered = {each.tool_call_id for each in held[asked:]}
        unchanged = common_prefix(self._sent, sent, lambda a, b: a is b)
        compared = held[unchanged : min(asked, len(sent))]
        same = unchanged + common_prefix(compared, sent[unchanged:], _is_alike)
        replied = max((at + 1 for at, m in enumerate(sent) if m.role == "assistant"), default=0)
        is_whole, new = not exchange.is_cut, asked
        if same < asked and (exchange.is_cut or self._is_only_news(sent)):
            is_whole = False
            anchors = (at + 1 for at, each in enumerate(sent) if _is_alike(held[asked - 1], each))
            new = max(anchors, default=replied)
        elif same < asked:
            new = max(same, replied)
            if not (new and _is_alike(held[asked - 1], sent[new - 1])):
                answered = set()
            splice = self._splice([*sent[:new], *(held[asked:] if answered else ())], unchanged)
            if splice:
                change = f"{splice[1] - splice[0]} removed, {len(splice[2])} put in"
                summary = f"the model was sent another history: {change}"
                self.add(span, hint._replace(summary=summary, splice=splice))
        for at in range(new, len(sent)):
            if at < replied:
                answered = answered if sent[at].tool_call_id is not None else set()
            if sent[at].tool_call_id not in answered:
                # Up to the last reply it is history, of a time that the trace does not give.
                self._add_message(span, sent[at], hint._replace(time=0) if at < replied else hint)
        self._journal.assign(self, _sent=sent if is_whole else ())
        return self._splice(sent, unchanged) if is_whole else None

    def _is_only_news(self, sent: list[Message]) -> bool:
        """Whether an input starts with the last reply or its results, and so omits the history."""
        if not (sent and self.reply):
            return not sent
        return sent[0].tool_call_id in self.calls or _is_alike(self.reply, sent[0])

    def _splice(self, sent: list[Message], start: int) -> tuple[int, int, list[Any]] | None:
        """Make the messages those that were sent, from `start` on."""
        held = self.messages[start:]
        by_key, wanted = {key_of(each): each for each in held}, []
        for at, message in enumerate(sent[start:]):
            is_in_place = at < len(held) and key_of(held[at]) == key_of(message)
            shown = held[at] if is_in_place else by_key.get(key_of(message))
            wanted.append(message if shown is None else telemetry.as_sent(shown, message))
        before = common_prefix(held, wanted, lambda a, b: a is b)
        after = common_prefix(held[before:][::-1], wanted[before:][::-1], lambda a, b: a is b)
        start, stop = start + before, len(self.messages) - after
        if not (inserted := wanted[before : len(wanted) - after]) and start == stop:
            return None
        self._journal.splice(self.messages, start, stop, inserted)
        return start, stop, [each.to_json() for each in inserted]


def key_of(message: Message) -> tuple[str, ...]:
    """What stays the same of a message when a later input repeats it."""
    if message.tool_call_id is not None:
        return ("result", message.tool_call_id)
    return (message.role, *([call.id for call in message.tool_calls] or [message.content.strip()]))


def _is_alike(first: Message, second: Message) -> bool:
    return key_of(first) == key_of(second)
