"""Routing the stream's events to sessions and sub-agents, and counting each one's tokens."""

from typing import NamedTuple

from unspool.adapter import BadRecord, Context, Doc, ThreadWriter, lenient, optional, required
from unspool.adapter.program_output import (
    Json,
    JsonObject,
    OutputReader,
    add_known,
    as_object,
    checked_cost,
    content_text,
    one_line,
    token_usage,
    without_nulls,
)
from unspool.adapter.reader import Ref
from unspool.formats import transcripts
from unspool.formats.claude_code import lines
from unspool.formats.claude_code.nodes import Exchange
from unspool.formats.claude_code.steps import TOKEN_KEYS, UNREPORTED, Counts, LineHint, UsageTotals
from unspool.formats.claude_code.usage import UsageCounter
from unspool.formats.claude_stream.steps import NO_HINT, EventHint, as_line, name_of

_DIALOGUE = ("user", "assistant", "stream_event")
_NO_START = "the stream's start is missing: it has no 'init' event before its messages"
_NO_TEXT = "the stream lacks this sub-agent's text and thinking; --forward-subagent-text adds them"
_PART_RETRACTED = "a part of a reply was taken back, and the whole reply is left out"


class Tokens:
    """One agent's totals. Its replies give early counts, and each result those of a whole turn."""

    def __init__(self) -> None:
        self._replies = UsageCounter()
        self._reply: Exchange | None = None
        self._usage: JsonObject = {}
        self._stop: Json = None
        self._in_results = UNREPORTED
        # What the results have counted beyond the replies, and how many early counts that settled.
        self._extra, self._settled = UNREPORTED, 0
        self._cost: float | None = None

    @property
    def totals(self) -> UsageTotals:
        counts, unfinished, _ = self._replies.total
        return UsageTotals(_sum(counts, self._extra), unfinished - self._settled, self._cost)

    def count_reply(self, reply: Exchange, usage: JsonObject | None, stop: Json) -> None:
        """Several events report on one reply. No count falls, in whichever order they come."""
        if usage is None:
            return
        known, stop = (self._usage, stop or self._stop) if reply is self._reply else ({}, stop)
        counts = _larger(_counts_in(known), _counts_in(usage))
        merged = {**known, **without_nulls(usage), **dict(zip(TOKEN_KEYS, counts, strict=True))}
        message = {"usage": merged, "stop_reason": stop}
        self._replies.take({"type": "assistant", "message": message}, reply)
        self._reply, self._usage, self._stop = reply, merged, stop

    def count_result(self, result: JsonObject) -> None:
        """Its usage is that of one turn, without sub-agents; its cost is a running total."""
        cost = checked_cost(result.get("total_cost_usd"))
        # After a crash it is zero, whatever was spent.
        self._cost = cost if cost or self._cost is None else self._cost
        self._in_results = _sum(self._in_results, _counts_in(optional(result, "usage", dict) or {}))
        replies, so_far = self._replies.total, self.totals.counts
        # A result may be held back until later turns have run, so it can only raise the totals.
        totals = _larger(so_far, self._in_results)
        self._extra = _sum(totals, tuple(count and -count for count in replies.counts))
        if totals == self._in_results:
            self._settled = replies.unfinished_replies


def _counts_in(usage: JsonObject) -> Counts:
    checked = token_usage(**{key: usage.get(key) for key in TOKEN_KEYS})
    return tuple(checked[key] for key in TOKEN_KEYS)


def _sum(first: Counts, second: Counts) -> Counts:
    return tuple(map(add_known, first, second))


def _larger(first: Counts, second: Counts) -> Counts:
    pairs = zip(first, second, strict=True)
    return tuple(max((n for n in pair if n is not None), default=None) for pair in pairs)


class Agent:
    """A session or a sub-agent: its thread, and what its next events depend on."""

    def __init__(self, thread: ThreadWriter) -> None:
        self.thread = thread
        self.has_started = False
        # Whether the last of its messages is the text of a reply.
        self.has_spoken = False
        self.lacks_text = False
        self._tokens = Tokens()
        self._reply = Exchange(0)
        self._last_reply_id: str | None = None
        # Whether stream events have opened the reply and not yet closed it.
        self._is_streaming = self._reply_is_new = self._awaits_summary = False
        # The id of the message that each event went into, by the event's uuid, in order.
        self._message_ids: dict[str, str] = {}

    def add(self, ref: Ref, event: JsonObject, part: str | None = None) -> None:
        name, before = part or name_of(event), self._tokens.totals
        hint = EventHint(part=part)
        if not self.has_started and name in (*_DIALOGUE, "result"):
            hint = hint._replace(gap=_NO_START)
        self.has_started |= name in (*_DIALOGUE, "result", "init")
        if retracted := event.get("supersedes") or event.get("retracted_message_uuids"):
            hint = self._retraction(retracted, hint)
        if name in ("assistant", "report"):
            hint = hint._replace(line=self._take_reply(as_line(event, part)))
        elif name in ("user", "prompt"):
            hint = self._take_user(as_line(event, part), hint)
        elif name == "compact_boundary":
            hint = self._compaction(event, hint)
        elif name == "stream_event":
            self._take_piece(event.get("event"))
        elif name in ("init", "result"):
            self._reply, self._is_streaming = Exchange(0), False
        try:
            self._count(name, event)
        except BadRecord as error:
            hint = hint._replace(line=hint.line._replace(bad_usage=str(error)))
        if (totals := self._tokens.totals) != before:
            hint = hint._replace(line=hint.line._replace(totals=totals))
        self.thread.append(ref, event, None if hint == NO_HINT else hint)

    def _count(self, name: str | None, event: JsonObject) -> None:
        """Count the event's tokens. For a report or an end, those are the last reply's."""
        if name == "result":
            self._tokens.count_result(event)
            return
        if name in ("report", "end"):
            holder, stop = event if "agentId" in event else None, "end_turn"
        elif name == "assistant":
            holder = event.get("message")
            stop = lenient(holder, "stop_reason", str) or ""
        elif name == "stream_event":
            piece = event.get("event")
            holder = lenient(piece, "message", dict) or piece
            stop = lenient(lenient(piece, "delta", dict), "stop_reason", str) or ""
        else:
            return
        if type(holder) is dict:
            self._tokens.count_reply(self._reply, optional(holder, "usage", dict), stop or None)

    def _take_piece(self, piece: Json) -> None:
        kind = lenient(piece, "type", str)
        if kind == "message_start":
            self._reply = Exchange(0, lenient(piece.get("message"), "id", str))
            self._is_streaming = self._reply_is_new = True
        elif kind == "message_stop":
            self._is_streaming = False

    def _take_reply(self, line: JsonObject) -> LineHint:
        reply_id = lines.reply_id(line)
        if (self._is_streaming or self._reply_is_new) and reply_id == self._reply.reply_id:
            self._reply.request = lines.request_of(line)
        elif reply_id is None or not self._reply.is_continued_by(line):
            self._reply, self._reply_is_new = Exchange(0, reply_id, lines.request_of(line)), True
        hint = LineHint(reuses_id=self._reply_is_new and reply_id == self._last_reply_id)
        self._last_reply_id, self._reply_is_new, self._awaits_summary = reply_id, False, False
        self._remember(line, reply_id)
        texts = lines.blocks_in(line, "text")
        self.has_spoken = bool(texts) and not lines.blocks_in(line, "tool_use")
        self._offer_title(content_text(texts))
        return hint

    def _take_user(self, line: JsonObject, hint: EventHint) -> EventHint:
        self._remember(line, lenient(line, "uuid", str))
        self.has_spoken = False
        if lines.blocks_in(line, "tool_result"):
            self._reply.has_result = True
        elif self._awaits_summary and line.get("isMeta"):
            self._awaits_summary = False
            return hint._replace(part="summary")
        elif prompt := lines.typed_prompt(line):
            self._reply = self._reply if self._is_streaming else Exchange(0)
            self._offer_title(prompt)
        return hint

    def _offer_title(self, text: str) -> None:
        if self.thread.title is None:
            self.thread.title = one_line(text, transcripts.TITLE_WIDTH) or None

    def _remember(self, line: JsonObject, message_id: str | None) -> None:
        if (uuid := lenient(line, "uuid", str)) and message_id:
            self._message_ids[uuid] = message_id

    def _ids_of(self, uuids: Json) -> tuple[str, ...]:
        named = (uuid for uuid in uuids if type(uuid) is str) if type(uuids) is list else ()
        return tuple(dict.fromkeys(filter(None, map(self._message_ids.get, named))))

    def _retraction(self, uuids: Json, hint: EventHint) -> EventHint:
        if not (ids := self._ids_of(uuids)):
            return hint
        gone = [uuid for uuid, message_id in self._message_ids.items() if message_id in ids]
        for uuid in gone:
            del self._message_ids[uuid]
        gap = hint.gap if all(uuid in uuids for uuid in gone) else _PART_RETRACTED
        return hint._replace(retracted=ids, gap=gap)

    def _compaction(self, event: JsonObject, hint: EventHint) -> EventHint:
        """The event lists the messages that stay, or names a stretch from its head to its tail."""
        self._reply, self._awaits_summary = Exchange(0), True
        facts = event.get("compact_metadata")
        listed, segment = (
            lenient(facts, f"preserved_{key}", dict) for key in ("messages", "segment")
        )
        uuids = lenient(listed, "uuids", list)
        if uuids is None and segment is not None:
            order = list(self._message_ids)
            head, tail = segment.get("head_uuid"), segment.get("tail_uuid")
            if head not in order or tail not in order:
                return hint._replace(gap="what a compaction preserved is not in the stream")
            uuids = order[order.index(head) : order.index(tail) + 1]
        anchor = lenient(listed or segment, "anchor_uuid", str)
        is_last = anchor is not None and anchor == event.get("uuid")
        return hint._replace(line=LineHint(preserved=self._ids_of(uuids), summary_is_last=is_last))


class Call(NamedTuple):
    """Where a tool call was made: any of them may turn out to run a sub-agent."""

    caller: Agent
    ref: Ref
    block: int


class StreamReader(OutputReader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._agents: dict[ThreadWriter, Agent] = {}
        self._calls: dict[str, Call] = {}
        self._answered: set[str] = set()
        # By the call that runs a sub-agent: its id, and once it has an event, the sub-agent.
        self._task_ids: dict[str, str] = {}
        self._run_by: dict[str, Agent] = {}
        self._sub_agents: dict[str, Agent] = {}
        self._seen: dict[str, Ref] = {}

    def begin(self, doc: Doc) -> None:
        transcripts.start_state(doc, "todos")

    def record(self, record: Json, ref: Ref) -> None:
        required(as_object(record, "an event"), "type", str)
        name = name_of(record)
        if name in ("user", "assistant", "result") and self._is_repeated(record, ref):
            return
        agent = self._agent_for(record, name)
        agent.add(ref, record)
        call_id = lenient(record, "tool_use_id", str) or ""
        if name == "init":
            facts = {"cwd": record.get("cwd"), "version": record.get("claude_code_version")}
            agent.thread.metadata = without_nulls(facts)
            agent.thread.project = agent.thread.project or lenient(record, "cwd", str)
        elif name in ("user", "assistant"):
            self._follow_calls(agent, ref, record)
        elif name == "task_started" and (task_id := lenient(record, "task_id", str)):
            self._task_ids[call_id] = task_id
        elif name == "task_notification" and call_id in self._answered and call_id in self._run_by:
            # It ran in the background, so its call was answered when it started.
            self._run_by[call_id].add(ref, record, "end")

    def takes_prefixed(self, record: Json) -> bool:
        return all(lenient(record, key, str) for key in ("type", "session_id"))

    def _is_repeated(self, event: JsonObject, ref: Ref) -> bool:
        uuid = lenient(event, "uuid", str)
        first = ref if uuid is None else self._seen.setdefault(uuid, ref)
        return first != ref and self.context.record(first) == event

    def _agent_for(self, event: JsonObject, name: str | None) -> Agent:
        session_id = optional(event, "session_id", str)
        # A hook may run before a resumed session has taken its id.
        if session_id and (name in (*_DIALOGUE, "init", "result") or self.thread_named(session_id)):
            self.switch_to(session_id)
        if self.current not in self._agents:
            self._agents[self.current] = Agent(self.current)
        session = self._agents[self.current]
        call_id = optional(event, "parent_tool_use_id", str)
        if call_id and name in _DIALOGUE:
            return self._sub_agent(call_id, event, session)
        # Progress names a call as its parent even when that is no sub-agent's.
        call = self._calls.get(call_id or lenient(event, "tool_use_id", str) or "")
        return self._run_by.get(call_id or "") or (call.caller if call else session)

    def _sub_agent(self, call_id: str, event: JsonObject, session: Agent) -> Agent:
        if call_id in self._run_by:
            return self._run_by[call_id]
        agent_id = lenient(event, "agent_id", str) or self._task_ids.get(call_id)
        call = self._calls.get(call_id)
        block = self.context.record(call.ref)["message"]["content"][call.block] if call else {}
        given = lenient(block, "input", dict) or {}
        # A sub-agent that is resumed keeps its id, under another call.
        agent = self._sub_agents.get(agent_id or "")
        if agent is None:
            caller = call.caller if call else session
            agent = self._open_sub_agent(agent_id or call_id, caller, call_id, given)
            self._sub_agents[agent_id or call_id] = agent
        self._run_by[call_id] = agent
        # One that runs in the background does not print its prompt.
        is_prompt = event["type"] == "user" and not lines.blocks_in(event, "tool_result")
        if call and not is_prompt and lenient(given, "prompt", str):
            ref = self.context.part(call.ref, "message", "content", call.block, "input")
            agent.add(ref, given, "prompt")
        agent.has_started |= call is not None or is_prompt
        return agent

    def _open_sub_agent(self, id: str, caller: Agent, call_id: str, given: JsonObject) -> Agent:
        thread, above = self.new_thread(id), caller.thread.head
        with thread.start() as doc:
            transcripts.set_if_changed(doc, "cwd", above.state.get(("cwd",)))
            doc.update_run(session_id=above.run.session_id)
        thread.parent, thread.parent_call = caller.thread.id, call_id
        thread.project = caller.thread.project
        task = lenient(given, "description", str) or ""
        thread.title = one_line(task, transcripts.TITLE_WIDTH) or None
        kind = lenient(given, "subagent_type", str)
        thread.metadata = without_nulls({"agentType": kind, "toolUseId": call_id})
        return Agent(thread)

    def _follow_calls(self, agent: Agent, ref: Ref, event: JsonObject) -> None:
        for at, block in enumerate(lenient(event.get("message"), "content", list) or []):
            kind = lenient(block, "type", str)
            if kind == "tool_use" and (call_id := lenient(block, "id", str)):
                self._calls[call_id] = Call(agent, ref, at)
                # Some gateways use an id again.
                self._answered.discard(call_id)
                self._run_by.pop(call_id, None)
            elif kind == "tool_result" and (call_id := lenient(block, "tool_use_id", str)):
                self._answered.add(call_id)
                self._end_sub_agent(call_id, agent, ref, event, at)

    def _end_sub_agent(
        self, call_id: str, caller: Agent, ref: Ref, event: JsonObject, at: int
    ) -> None:
        """If the call ran a sub-agent, give that the last reply and tokens from its result."""
        details = lenient(event, "tool_use_result", dict) or {}
        has_report = details.get("status") == "completed" and "agentId" in details
        agent = self._run_by.get(call_id)
        if agent is None or agent is caller or details.get("status") == "async_launched":
            return
        block = event["message"]["content"][at]
        if not (agent.has_spoken or agent.lacks_text or block.get("is_error")):
            agent.lacks_text = True
            with agent.thread.start() as doc:
                doc.set_trust("partial", _NO_TEXT)
        if has_report:
            is_new = not agent.has_spoken and type(details.get("content")) is list
            part = "report" if is_new else "end"
            agent.add(self.context.part(ref, "tool_use_result"), details, part)
        else:
            agent.add(self.context.part(ref, "message", "content", at), block, "end")
