"""A fork that Codex can resume: the lines up to the cut, standing alone under a new id."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from unspool.adapter import Draft, Message, ThreadView, ToolCall, Written, kinds
from unspool.dialects import openai
from unspool.errors import Refusal
from unspool.formats import transcripts
from unspool.formats.codex import lines, sessions
from unspool.formats.codex.lines import Line, read_line
from unspool.formats.codex.steps import NO_HINT
from unspool.formats.transcripts import UUID, ForkedMessages, fresh_id
from unspool.model.detached import peek
from unspool.model.native import with_arguments, with_text
from unspool.values.equality import clone
from unspool.values.fields import lenient
from unspool.values.times import now
from unspool.values.types import MISSING, JsonObject

# These count in the ordinals of a fork that points into its parent.
_NUMBERED_FROM_PARENT = ("forked_from_ordinal_exclusive", "subagent_history_start_ordinal")
_SESSIONS_FOLDER = '"${CODEX_HOME:-$HOME/.codex}"/sessions'
# How far from a message the event that repeats it is looked for.
_ECHO_REACH = 12


def write_fork(draft: Draft, path: Path) -> Written:
    wanted = ForkedMessages.of(draft, lines.TOOL)
    source = draft.source
    if source.ref(0) is None:
        raise Refusal("Codex cannot resume a rollout whose session_meta line is missing")
    in_name = UUID.search(path.name)
    thread_id = transcripts.id_for_fork(draft, in_name[0] if in_name else None, lines.TOOL)
    losses = transcripts.shared_losses(draft, lines.TOOL)
    header = _enveloped(source.record(0), now())
    inlines_parent = bool(header["payload"].pop("history_base", None))
    _update_header(header, draft, thread_id, inlines_parent)
    records = [header, *_body(draft, wanted, header, losses)]
    if "ordinal" in header:
        _number(records, anew=inlines_parent)
    # Once inlined, the context that an ancestor got as a sub-agent is part of the conversation.
    context = source.context if inlines_parent and source.last else ()
    messages = [*context, *wanted.kept, *wanted.added]
    resume = _resume(draft, path, thread_id)
    return Written(transcripts.as_json_lines(records), thread_id, resume, MISSING, messages, losses)


def _update_header(header: JsonObject, draft: Draft, thread_id: str, inlines_parent: bool) -> None:
    meta = header["payload"]
    header["timestamp"] = now()
    meta.update(id=thread_id, forked_from_id=draft.source.id, timestamp=header["timestamp"])
    if "session_id" in meta:
        meta["session_id"] = thread_id
    for key in _NUMBERED_FROM_PARENT if inlines_parent else ():
        meta.pop(key, None)
    if "system_prompt" in draft.run_changes:
        meta["base_instructions"] = {"text": draft.run.system_prompt}


def _body(
    draft: Draft, wanted: ForkedMessages, header: JsonObject, losses: list[str]
) -> Iterator[JsonObject]:
    """The lines after the header, with the draft's edits and new messages."""
    source, last = draft.source, draft.frame.step
    copy = RolloutCopy(source, last, losses)
    is_edited = wanted.edits or wanted.calls
    sources = source.steps_behind_messages(last) if is_edited else []
    for position, calls in wanted.calls.items():
        for call in calls:
            copy.edit_arguments(sources[position], call)
    for position, text in reversed(wanted.edits.items()):
        copy.edit(draft.base.messages, position, sources[position], text)
    records = copy.records()
    yield from records
    newest = wanted.kept[-1] if wanted.kept else None
    if newest and newest.role == "user" and copy.ends_with_unannounced(newest.content):
        yield _prompt_event(newest.content, header, records)
    for message in wanted.added:
        if message.role == "user":
            yield _enveloped(openai.message_item("user", message.content), now())
            yield _prompt_event(message.content, header, records)
        else:
            custom = _is_custom_call(message.tool_call_id, records)
            output = openai.output_item(message.tool_call_id, message.content, custom=custom)
            yield _enveloped(output, now())


def _prompt_event(text: str, header: JsonObject, records: list[JsonObject]) -> JsonObject:
    """The event that marks a prompt as typed, in the form that this rollout uses."""
    payload: JsonObject = {"type": "user_message", "message": text}
    if "ordinal" in header:
        turns = (lenient(each.get("payload"), "turn_id", str) for each in reversed(records))
        content = [{"type": "text", "text": text, "text_elements": []}]
        payload = {
            "type": "item_completed",
            "thread_id": header["payload"]["id"],
            "turn_id": next(filter(None, turns), fresh_id()),
            "item": {"type": "UserMessage", "id": fresh_id(), "content": content},
        }
    return {"timestamp": now(), "type": "event_msg", "payload": payload}


def _is_custom_call(call_id: str | None, records: list[JsonObject]) -> bool:
    return any(
        line.is_item("custom_tool_call") and lines.call_id_of(line) == call_id
        for line in map(read_line, reversed(records))
    )


def _number(records: list[JsonObject], *, anew: bool) -> None:
    """Give every line an ordinal. Codex needs them to rise, and allows gaps."""
    ordinal = -1
    first_own = lenient(records[0]["payload"], "subagent_history_start_ordinal", int) or 0
    for record in records:
        own = None if anew else lenient(record, "ordinal", int)
        record["ordinal"] = ordinal = max(ordinal + 1, first_own if own is None else own)


def _resume(draft: Draft, path: Path, thread_id: str) -> str:
    """The instructions for resuming the fork."""
    model = [f"--model={draft.run.model}"] if "model" in draft.run_changes else []
    command = shlex.join(["codex", "exec", *model, "resume", thread_id, "Continue."])
    provider = draft.run.provider
    run = f"With {shlex.quote(provider)} as the model provider, run" if provider else "Run"
    steps = [f"{run}:", command]
    if not sessions.is_found_by_codex(path):
        standard = sessions.FILE_NAME.fullmatch(path.name)
        name = path.name if standard else sessions.file_name_for(thread_id)
        folder = f"{_SESSIONS_FOLDER}/{name.removeprefix('rollout-')[:10].replace('-', '/')}"
        copy = f"mkdir -p {folder} && cp -n {shlex.quote(str(path))} {folder}/{name}"
        steps[:0] = ["Codex looks for sessions only in its own folder, so copy it there:", copy]
    return "\n".join(steps)


def _enveloped(record: JsonObject, time: str) -> JsonObject:
    """A copy of a line, in today's form if it is a bare one of a very early version."""
    line = read_line(record)
    if "payload" not in record and line.type in ("session_meta", "response_item"):
        record = {"timestamp": time, "type": line.type, "payload": record}
    copied: JsonObject = clone(record)
    return copied


class RolloutCopy:
    """The lines of a rollout up to a step, copied so that their messages can be edited."""

    def __init__(self, source: ThreadView, last: int, losses: list[str]) -> None:
        self._records: list[JsonObject] = []
        self._position_of_step: dict[int, int] = {}
        # New lines, by the position of the line that they go before.
        self._inserted: dict[int, JsonObject] = {}
        self._time = lenient(source.record(0), "timestamp", str) or now()
        # What a sub-agent inherits comes before its first step, and belongs to any cut.
        for step in range(1, max(last, 1) + 1):
            for record in map(source.resolve, (source.hint(step) or NO_HINT).skipped):
                if "record_type" not in record:
                    self._records.append(_enveloped(record, self._time))
            if step > last:
                break
            if source.kind(step) == kinds.DAMAGED:
                losses.append(f"The damaged record of step {step} is left out.")
            elif source.kind(step) != kinds.MARKER:
                self._position_of_step[step] = len(self._records)
                record = source.record(step)
                self._records.append(_enveloped(record, self._time))

    def records(self) -> list[JsonObject]:
        placed = ((self._inserted.get(at), each) for at, each in enumerate([*self._records, None]))
        return [record for pair in placed for record in pair if record is not None]

    def ends_with_unannounced(self, prompt: str) -> bool:
        """Whether the cut falls between a prompt and the event that marks it as typed."""
        tail = [read_line(record) for record in self._records[-_ECHO_REACH:]]
        messages = [line for line in tail if line.role or line.announces_prompt]
        if not messages or messages[-1].role != "user":
            return False
        return not any(line.announces_prompt and line.text == prompt for line in messages[-2:])

    def edit(self, messages: Sequence[Message], position: int, steps: list[int], text: str) -> None:
        """Give `messages[position]` a new text. Later messages must be edited first."""
        message, places = messages[position], [self._position_of_step[step] for step in steps]
        if message.role == "custom" or any("tools" in each for each in _items_of(message)):
            raise Refusal(f"message {position} is not text that a {lines.TOOL} fork can edit")
        first = read_line(self._records[places[0]])
        if first.type == "compacted":
            self._edit_compacted(first.payload, messages, position, text)
            return
        found = [(at, read_line(self._records[at])) for at in places]
        for at, line in found:
            if line.is_item("message", *openai.OUTPUTS):
                self._set_text(line.payload, text)
                self._edit_echoes(at, line, message.content, text)
                return
        at = next((at for at, line in found if line.is_item(*openai.CALLS)), places[-1] + 1)
        time = self._records[places[0]].get("timestamp", self._time)
        self._inserted[at] = _enveloped(openai.message_item("assistant", text), time)

    def _edit_compacted(
        self, payload: JsonObject, messages: Sequence[Message], position: int, text: str
    ) -> None:
        if messages[position].name == "summary":
            payload["message"] = text
        replacement = payload.get("replacement_history")
        if replacement is None:
            return
        start = sum(len(_items_of(each)) for each in messages[:position])
        at = start + sum(each.get("type") == "reasoning" for each in _items_of(messages[position]))
        if at < len(replacement) and replacement[at]["type"] in ("message", *openai.OUTPUTS):
            self._set_text(replacement[at], text)
        else:
            replacement.insert(at, openai.message_item("assistant", text))

    def _set_text(self, item: JsonObject, text: str) -> None:
        item.update(with_text(item, text) or {})

    def edit_arguments(self, steps: list[int], call: ToolCall) -> None:
        for at in (self._position_of_step[step] for step in steps):
            self._records[at] = with_arguments(self._records[at], call.id, call.arguments)

    def _edit_echoes(self, at: int, item: Line, old: str, new: str) -> None:
        """Edit the events that repeat a message, from which Codex shows its history."""
        reach = range(max(0, at - _ECHO_REACH), min(len(self._records), at + _ECHO_REACH))
        nearest_first = sorted(reach, key=lambda other: (abs(other - at), other < at))
        near = [read_line(self._records[other]) for other in nearest_first] if item.role else []
        is_prompt = item.role == "user"
        echoes = (line for line in near if line.is_event(*lines.ECHOES))
        for echo in echoes:
            if echo.announces_prompt == is_prompt and echo.text and echo.text in old:
                if "message" in echo.payload:
                    echo.payload["message"] = new
                else:
                    block = {"type": "text" if is_prompt else "Text", "text": new}
                    echo.payload["content"] = [block]
                break
        for line in () if is_prompt else near:
            if line.payload.get("last_agent_message") == old:
                line.payload["last_agent_message"] = new
                break


def _items_of(message: Message) -> list[JsonObject]:
    native = peek(message, "native")
    return native if type(native) is list else [native or {}]
