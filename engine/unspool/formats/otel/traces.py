"""Sorting the spans of each trace into threads, whatever order they come in.

A trace is walked in the order of time, and every change that the walk makes is in a journal. A span
that comes late takes the walk back to the first span that it concerns, and no further.
"""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from typing import Any

from unspool.adapter import BadRecord, Context, Reader, Request, kinds, lenient, otlp
from unspool.adapter.journal import Journal, PlannedThread
from unspool.adapter.reader import Work
from unspool.dialects import telemetry
from unspool.formats.otel.conversations import Conversation, Span, key_of
from unspool.formats.otel.hints import Hint

# No span is looked at from further below than this, which also ends a circle of parents.
_FURTHEST = 48
_PER_SLICE = 50
_DAMAGED_TEXT_KEPT = 100_000
# The id of each, nearest first, and the span unless it has not come yet.
_Ancestors = list[tuple[str, Span | None]]


class Trace:
    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}
        self.latest_time = 0
        # The conversations whose steps may differ from what their threads have.
        self.changed: dict[Conversation, None] = {}
        self.conversations: list[Conversation] = []
        self._journal = Journal()
        self._arrived: list[Span] = []
        # For each span walked: its key, itself, the journal's length before it, and whose it is.
        self._order: list[tuple[tuple[int, ...], Span, int, Conversation]] = []
        self._redo_from = 0
        # By the id of a span that has not come: the first position that asked for it.
        self._awaited: dict[str, int] = {}
        # The ids of spans that have a model call, or token counts, somewhere below them.
        self._above_call: set[str] = set()
        self._above_usage: set[str] = set()
        # What the walk has found. By span id: the conversation that is least far below it.
        self._owners: dict[str, tuple[int, Conversation]] = {}
        self._lookup: dict[Hashable, Conversation] = {}
        # By the id of a tool's span: the call that it ran.
        self._call_ids: dict[str, str | None] = {}
        self._doubt: str | None = None

    def add(self, span: Span) -> None:
        about = span.about
        if self.spans.setdefault(about.id, span) is not span:
            return  # An exporter that gets no answer sends its batch again.
        self._arrived.append(span)
        self.latest_time = max(self.latest_time, about.end)
        self._redo_from = min(self._redo_from, self._awaited.pop(about.id, self._redo_from))
        if span.kind == "model" or about.id in self._above_call:
            self._mark_above(span, self._above_call)
        if span.usage or about.id in self._above_usage:
            self._mark_above(span, self._above_usage)

    def _mark_above(self, span: Span, marked: set[str]) -> None:
        while (id := span.about.parent) is not None and id not in marked:
            marked.add(id)
            if (span := self.spans.get(id, span)).position is not None:
                self._redo_from = min(self._redo_from, span.position)

    def walk(self) -> Work:
        keys = map(self._key, self._arrived)
        first = bisect_left(self._order, min(keys), key=lambda e: e[0]) if self._arrived else 0
        first = min(first, self._redo_from)
        undone, self._order[first:] = self._order[first:], []
        if undone:
            self._journal.roll_back(undone[0][2])
        self.changed |= {each[3]: None for each in undone}
        spans, self._arrived = [*(each[1] for each in undone), *self._arrived], []
        for span in sorted(spans, key=self._key):
            span.position, mark = len(self._order), len(self._journal)
            self.changed[conversation := self._place(span)] = None
            self._order.append((self._key(span), span, mark, conversation))
            if span.position % _PER_SLICE == 0:
                yield None
        self._redo_from = len(self._order)

    def _is_call(self, span: Span) -> bool:
        """Two instrumentors put one model span inside another. The inner one is the call."""
        return span.kind == "model" and span.about.id not in self._above_call

    def _key(self, span: Span) -> tuple[int, ...]:
        """A call stands where it starts, and any other span where it ends, after its children."""
        start, end = span.about.start, span.about.end
        if self._is_call(span):
            return (start, start, 0, 0, span.ref)
        return (end, start, 0, 0, span.ref) if span.tool else (end, end, 1, -start, span.ref)

    def _ancestors(self, span: Span) -> _Ancestors:
        found: _Ancestors = []
        above: Span | None = span
        while above and (id := above.about.parent) and len(found) < _FURTHEST:
            found.append((id, above := self.spans.get(id)))
            if above is None and span.position is not None:
                self._awaited[id] = min(span.position, self._awaited.get(id, span.position))
        return found

    def _place(self, span: Span) -> Conversation:
        about, ancestors = span.about, self._ancestors(span)
        usage = None if about.id in self._above_usage else span.usage
        hint = Hint(time=about.end, seconds=about.seconds, usage=usage)
        if self._is_call(span):
            return self._place_call(span, ancestors, hint)
        ids = [about.id, *(id for id, _ in ancestors)]
        owner = next((self._owners[id][1] for id in ids if id in self._owners), None)
        if span.tool and not (owner and owner.open_call(span.tool)):
            caller = self._lookup.get(("call", span.tool.call_id or span.tool.name))
            owner = caller if caller and caller.open_call(span.tool) else owner
        conversation = self._take(owner or self._lookup.get("latest") or self._begin())
        if span.hint is not None:
            top = self._take(self.top())
            top.add(span, span.hint)
            self._journal.assign(self, _doubt=self._doubt or span.hint.doubt)
            return top
        holds_calls = about.id in self._above_call
        if span.tool:
            call = conversation.open_call(span.tool)
            call_id = call.id if call else span.tool.call_id
            self._journal.put(self._call_ids, about.id, call_id)
            conversation.add_tool(span, span.tool, hint)
        elif about.error and holds_calls and not conversation.has_failed:
            conversation.add_failure(span, hint)
        elif holds_calls:
            conversation.add_results(span)
            is_last = span.results or not about.parent
            is_over = is_last and not conversation.has_failed
            run = {"status": "Completed"} if is_over else None
            conversation.add(span, hint._replace(run=run, is_bookkeeping=not about.error))
        else:
            kind = kinds.UNKNOWN if span.kind == "other" else kinds.EVENT
            conversation.add(span, hint._replace(kind=kind, error=about.error))
        return conversation

    def _place_call(self, span: Span, ancestors: _Ancestors, hint: Hint) -> Conversation:
        journal, exchange, source, run = self._journal, span.exchange, span, span.run
        assert exchange is not None
        # A framework's turns and nodes say nothing of whose call it is.
        above = [(id, s) for id, s in ancestors if s is None or s.kind != "chain"]
        while above and (outer := above[0][1]) and outer.exchange:
            filled, run = exchange.filled_from(outer.exchange), outer.run | run
            source = source if filled.inputs is exchange.inputs else outer
            exchange, above = filled, above[1:]
        scopes = [s for _, s in above if s and s.kind in ("agent", "tool")]
        places = [("in", above[0][0] if above else None), ("of", scopes[0] if scopes else None)]
        conversation = self._continued(exchange, places, len(scopes)) or self._begin()
        if conversation.first_call is None:
            named = [span.agent, *(s.agent or s.about.name for _, s in above[:1] if s)]
            asked = (m.content for m in reversed(exchange.inputs or ()) if m.role == "user")
            agent, question = next(filter(None, named), None), otlp.one_line(next(asked, ""), 80)
            journal.assign(conversation, first_call=span, agent=agent, question=question)
        journal.assign(self._take(conversation), depth=len(scopes))
        conversation.add_call(span, exchange, source, hint._replace(run=run))
        keys: list[Hashable] = [each for each in places if each not in self._lookup]
        if reply := conversation.reply:
            keys += [
                key_of(reply),
                *(("call", k) for c in reply.tool_calls for k in (c.id, c.name)),
            ]
        for key in keys:
            journal.put(self._lookup, key, conversation)
        self._claim(conversation, ancestors)
        return conversation

    def _continued(
        self, exchange: telemetry.Exchange, places: list[Any], depth: int
    ) -> Conversation | None:
        """The conversation that a call belongs to. Its messages tell best, since the spans above
        it come later, and frameworks nest those in many ways.
        """
        sibling, of_scope = map(self._lookup.get, places)
        if exchange.inputs is None:
            return sibling or of_scope
        reply = next((m for m in reversed(exchange.inputs) if m.role == "assistant"), None)
        answers = exchange.inputs[0].tool_call_id if exchange.inputs else None
        for each in (sibling, self._lookup.get(key_of(reply) if reply else ("call", answers))):
            # An agent below a tool may be handed its caller's history.
            if each and depth <= each.depth and each.is_continued_by(reply, answers):
                return each
        # A call that starts afresh while its sibling waits for a tool was made by that tool.
        return None if sibling and not reply and any(sibling.calls.values()) else sibling

    def _begin(self) -> Conversation:
        """Spans that end before the first call belong to that call's conversation."""
        if not self.conversations or self.conversations[-1].first_call:
            self._journal.append(self.conversations, Conversation(self._journal))
        return self.conversations[-1]

    def _take(self, conversation: Conversation) -> Conversation:
        self._journal.put(self._lookup, "latest", conversation)
        self._journal.assign(conversation, doubt=self._doubt)
        return conversation

    def _claim(self, conversation: Conversation, ancestors: _Ancestors) -> None:
        distance = 0
        for id, span in ancestors:
            # A tool's span belongs to its caller.
            if not (span and span.tool) and distance < self._owners.get(id, (_FURTHEST,))[0]:
                self._journal.put(self._owners, id, (distance, conversation))
            distance += bool(span and span.kind not in ("chain", "model"))

    def _owners_above(self, conversation: Conversation) -> list[Conversation]:
        ancestors = self._ancestors(conversation.first_call) if conversation.first_call else []
        return [self._owners[id][1] for id, _ in ancestors if id in self._owners]

    def top(self) -> Conversation:
        """The first conversation, unless that ran inside another, as a guardrail does."""
        return [self.conversations[0], *self._owners_above(self.conversations[0])][-1]

    def parent_of(self, conversation: Conversation) -> Conversation:
        others = (each for each in self._owners_above(conversation) if each is not conversation)
        return next(others, None) or self.top()

    def call_above(self, conversation: Conversation) -> str | None:
        """The call whose tool ran this conversation, unless another agent lies in between."""
        parent = self.parent_of(conversation)
        for id, span in self._ancestors(conversation.first_call) if conversation.first_call else ():
            if span and span.tool:
                return self._call_ids.get(id)
            if id in self._owners and self._owners[id][1] is parent:
                break
        return None


class TraceReader(Reader):
    """Collects spans, and brings the threads up to date each time it has caught up."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._traces: dict[str, Trace] = {}
        self._changed: dict[str, Trace] = {}
        self._latest: str | None = None
        # Lines that are no spans, while there is no trace to show them in.
        self._early: list[tuple[int, Hint]] = []
        self._known: telemetry.Known = {}
        self._threads: dict[str, PlannedThread] = {}
        self._ids: dict[Conversation, str] = {}

    def record(self, record: Any, ref: int) -> None:
        if cause := lenient(record, otlp.DAMAGE_KEY, str):
            raise BadRecord(cause)
        if (spans := otlp.spans_in(record)) is None:
            self._add_line(self._latest, ref, Hint(kinds.UNKNOWN))
        for path, span in spans or ():
            part = self.context.part(ref, *path)
            try:
                self._add(self._read_span(span, part))
            except BadRecord as error:
                self._add_damage(otlp.trace_ids_in(span), part, str(error))

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        ref = self.context.keep(text[:_DAMAGED_TEXT_KEPT], line)
        self._add_damage(otlp.trace_ids_in(text), ref, cause)

    def request(self, record: Any, hint: Hint) -> Request | None:
        if hint.request is None:
            return None
        span = self.context.record(hint.request)
        dropped = otlp.envelope_of(span).dropped
        return telemetry.request_of(otlp.span_attributes(span), dropped, hint.seconds)

    def _read_span(self, record: Any, ref: int) -> Span:
        about, attributes = otlp.envelope_of(record), otlp.span_attributes(record)
        kind, usage = telemetry.kind_of(attributes), telemetry.usage_of(attributes)
        span = Span(ref, about, kind, telemetry.agent_name(attributes), usage or None)
        if kind == "model":
            span.exchange = telemetry.exchange_of(attributes, self._known, about.dropped)
            span.run = telemetry.run_fields(attributes)
        elif kind == "tool":
            span.tool = telemetry.tool_run(attributes, about.name)
        elif kind == "agent":
            span.results = telemetry.final_results(attributes, self._known)
        return span

    def _add(self, span: Span) -> None:
        self._latest = id = span.about.trace
        self._changed[id] = self._traces[id] = self._traces.get(id) or Trace()
        early, self._early = self._early, []
        for ref, hint in early:
            self._add_line(id, ref, hint)
        self._traces[id].add(span)

    def _add_line(self, id: str | None, ref: int, hint: Hint) -> None:
        """Show something that is no span after all that a trace has so far."""
        if id is None:
            self._early.append((ref, hint))
            return
        time = self._traces[id].latest_time if id in self._traces else 0
        about = otlp.Envelope(id, f"line {ref}", None, "", time, time, None, 0, None)
        self._add(Span(ref, about, hint=hint))

    def _add_damage(self, traces: Sequence[str | None], ref: int, cause: str) -> None:
        doubt = f"line {self.context.place(ref)[1]} is damaged, and may have held its spans"
        hint = Hint(kinds.DAMAGED, cause, doubt=doubt)
        for id in traces or [self._latest]:
            self._add_line(id, ref, hint)
            hint = Hint(kinds.NOTE, doubt, doubt=doubt)

    def caught_up(self) -> Work:
        if self._early:
            self._add_line(self.context.stem, *self._early.pop())
        while self._changed:
            changed, self._changed = self._changed, {}
            for id, trace in changed.items():
                yield from trace.walk()
                yield from self._write_threads(id, trace)

    def _write_threads(self, trace_id: str, trace: Trace) -> Work:
        top = trace.top()
        changed = list(trace.changed if self._ids.get(top) == trace_id else trace.conversations)
        former = {self._ids.pop(c) for c in (*trace.changed, *changed) if c in self._ids}
        trace.changed.clear()
        living = sorted((each for each in changed if each.steps), key=lambda c: c is not top)
        for each in living:
            own = "" if each is top or not each.first_call else f"~{each.first_call.about.id}"
            self._ids[each] = trace_id + own
        for id in former.difference(map(self._ids.get, living)):
            self._threads.pop(id).thread.drop()
        for each in living:
            if (id := self._ids[each]) not in self._threads:
                self._threads[id] = PlannedThread(self.context.open_thread(id, self_contained=True))
            thread = self._threads[id].thread
            thread.parent = None if each is top else self._ids[trace.parent_of(each)]
            thread.parent_call = None if each is top else trace.call_above(each)
            thread.title = ": ".join(filter(None, (each.agent, each.question))) or None
            yield from self._threads[id].update(each.steps)
