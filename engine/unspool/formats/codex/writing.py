"""A fork that Codex can resume: the lines up to the cut, standing alone under a new id."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from unspool.errors import Refusal
from unspool.formats import transcripts
from unspool.formats.codex import lines, sessions
from unspool.formats.codex.copying import Copy, enveloped, message_item
from unspool.formats.transcripts import UUID, ForkedMessages, fresh_id
from unspool.formats.writing import Draft, Written
from unspool.replay.frame import snapshot_of
from unspool.replay.history import NO_RECORD
from unspool.values.fields import lenient
from unspool.values.times import now
from unspool.values.types import MISSING, JsonObject

# These count in the ordinals of a fork that points into its parent.
_NUMBERED_FROM_PARENT = ("forked_from_ordinal_exclusive", "subagent_history_start_ordinal")
_SESSIONS_FOLDER = '"${CODEX_HOME:-$HOME/.codex}"/sessions'


def write_fork(draft: Draft, path: Path) -> Written:
    wanted = ForkedMessages.of(draft, lines.TOOL)
    history = draft.source.history
    if history.handles[0] == NO_RECORD:
        raise Refusal("Codex cannot resume a rollout whose session_meta line is missing")
    in_name = UUID.search(path.name)
    thread_id = transcripts.id_for_fork(draft, in_name[0] if in_name else None, lines.TOOL)
    losses = transcripts.shared_losses(draft, lines.TOOL)
    header = enveloped(history.store.record(history.handles[0]), now())
    inlines_parent = bool(header["payload"].pop("history_base", None))
    _rename(header, draft, thread_id, inlines_parent)
    records = [header, *_body(draft, wanted, header, losses)]
    if "ordinal" in header:
        _number(records, anew=inlines_parent)
    # Once inlined, what an ancestor was told as a sub-agent is part of the conversation.
    told = draft.source.context if inlines_parent and history.last else ()
    messages = [*told, *wanted.kept, *wanted.added]
    resume = _resume(draft, path, thread_id)
    return Written(transcripts.as_json_lines(records), thread_id, resume, MISSING, messages, losses)


def _rename(header: JsonObject, draft: Draft, thread_id: str, inlines_parent: bool) -> None:
    meta = header["payload"]
    header["timestamp"] = now()
    meta.update(id=thread_id, forked_from_id=draft.source.source_id, timestamp=header["timestamp"])
    if "session_id" in meta:
        meta["session_id"] = thread_id
    for key in _NUMBERED_FROM_PARENT if inlines_parent else ():
        meta.pop(key, None)
    if "system_prompt" in draft.run_changes:
        meta["base_instructions"] = {"text": draft.run.system_prompt}


def _body(
    draft: Draft, wanted: ForkedMessages, header: JsonObject, losses: list[str]
) -> Iterator[JsonObject]:
    history, last = draft.source.history, draft.frame.step
    copy = Copy(history, last, losses)
    is_edited = wanted.edits or wanted.calls
    sources = transcripts.steps_behind_messages(history, last) if is_edited else []
    for position, calls in wanted.calls.items():
        for call in calls:
            copy.edit_arguments(sources[position], call)
    for position, text in reversed(wanted.edits.items()):
        copy.edit(snapshot_of(draft.frame).messages.value, position, sources[position], text)
    records = copy.records()
    yield from records
    newest = wanted.kept[-1] if wanted.kept else None
    if newest and newest.role == "user" and copy.ends_with_unannounced(newest.content):
        yield _prompt_event(newest.content, header, records)
    for message in wanted.added:
        if message.role == "user":
            yield enveloped(message_item("user", message.content), now())
            yield _prompt_event(message.content, header, records)
        else:
            kind = _output_type(message.tool_call_id, records)
            output = {"type": kind, "call_id": message.tool_call_id, "output": message.content}
            yield enveloped(output, now())


def _prompt_event(text: str, header: JsonObject, records: list[JsonObject]) -> JsonObject:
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


def _output_type(call_id: str | None, records: list[JsonObject]) -> str:
    for line in map(lines.read_line, reversed(records)):
        if line.is_item("custom_tool_call") and lines.call_id_of(line) == call_id:
            return "custom_tool_call_output"
    return "function_call_output"


def _number(records: list[JsonObject], *, anew: bool) -> None:
    """Every line needs an ordinal, and they must rise; gaps are allowed."""
    ordinal = -1
    first_own = lenient(records[0]["payload"], "subagent_history_start_ordinal", int) or 0
    for record in records:
        own = None if anew else lenient(record, "ordinal", int)
        record["ordinal"] = ordinal = max(ordinal + 1, first_own if own is None else own)


def _resume(draft: Draft, path: Path, thread_id: str) -> str:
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
