"""The stream's events as steps. Its tool items become the calls that a rollout has for them."""

import re

from unspool.adapter import (
    Description,
    Doc,
    Message,
    ToolCall,
    chat,
    kinds,
    lenient,
    optional,
    required,
)
from unspool.adapter.content import (
    Block,
    Checklist,
    Code,
    Command,
    Deleted,
    Edited,
    FileEvent,
    Output,
    Prose,
    Ran,
    Read,
    Task,
)
from unspool.adapter.program_output import (
    Json,
    JsonObject,
    Shared,
    call_preview,
    content_text,
    one_line,
    parse_embedded,
    token_usage,
    without_nulls,
)
from unspool.dialects import openai
from unspool.formats import transcripts
from unspool.formats.codex.reads import plain_read, read_event
from unspool.formats.transcripts import FileEdit, plan_summary, set_if_changed, tokens_summary

DIALECT = "codex-exec"
ITEM_EVENTS = ("item.started", "item.updated", "item.completed")
_TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call")
_TEXT_ITEMS = ("agent_message", "reasoning", "plan")
_CHANGES = {"add": "created", "update": "updated", "delete": "deleted"}
_USAGE_LABELS = {
    "input_tokens": "in",
    "cached_input_tokens": "of them cached",
    "output_tokens": "out",
}
_NO_START = "the stream's start is missing: it has no 'thread.started' event before its turn"
_SHELL = re.compile(r"(?:\S*/)?(?:ba|z|da)?sh -l?c ")
_QUOTED = re.compile(r"""'([^']*+)'|"((?:[^"\\]++|\\.)*+)"|([^\s'"\\]++)""", re.DOTALL)
_ESCAPED = re.compile(r'\\([$`"\\])')


# Items


def _call_of(item: JsonObject, run: int | None) -> ToolCall:
    """Each run numbers its items from 0, so the calls of later runs add the run's number."""
    call_id = required(item, "id", str) + (f"-{run}" if run else "")
    arguments: Json
    match item["type"]:
        case "command_execution":
            name, arguments = "exec_command", {"cmd": _script_in(required(item, "command", str))}
        case "file_change":
            name, arguments = "apply_patch", {"changes": required(item, "changes", list)}
        case "mcp_tool_call":
            name = f"mcp__{required(item, 'server', str)}__{required(item, 'tool', str)}"
            arguments = item.get("arguments")
        case _:
            given = {"message": item.get("prompt"), "ids": item.get("receiver_thread_ids") or None}
            name, arguments = required(item, "tool", str), without_nulls(given)
    return ToolCall(call_id, name, Shared(arguments))


def _script_in(command: str) -> str:
    """What the model asked for, without the shell that Codex quotes it for."""
    shell = _SHELL.match(command)
    at, pieces = shell.end() if shell else len(command), []
    while found := _QUOTED.match(command, at):
        pieces.append(found[1] or found[3] or _ESCAPED.sub(r"\1", found[2] or ""))
        at = found.end()
    return "".join(pieces) if pieces and at == len(command) else command


def _edits_in(item: JsonObject) -> list[FileEdit]:
    return [
        FileEdit(required(each, "path", str), _CHANGES.get(required(each, "kind", str), "updated"))
        for each in item["changes"]
    ]


def _result_of(item: JsonObject, call: ToolCall) -> Message:
    failed = item.get("status") in ("failed", "declined") or bool(lenient(item, "exit_code", int))
    native = item
    match item["type"]:
        case "command_execution":
            text = optional(item, "aggregated_output", str) or ""
        case "file_change":
            done = (f"{edit.change} {edit.path}" for edit in _edits_in(item))
            text = "the patch was not applied" if failed else "\n".join(done)
        case "mcp_tool_call":
            native = optional(item, "result", dict) or item
            error = lenient(item.get("error"), "message", str)
            text = error or content_text(native.get("content") or native.get("structured_content"))
            failed |= error is not None
        case _:
            text = content_text(item.get("agents_states") or None)
    own: JsonObject = {"name": call.name, "dialect": DIALECT, "native": Shared(native)}
    return Message("tool", text, tool_call_id=call.id, is_error=failed, **own)


def _outcome(item: JsonObject, result: Message) -> str:
    code = lenient(item, "exit_code", int)
    exited = f"exit code {code}" if code else None
    status = "declined" if item.get("status") == "declined" else exited
    fallback = "the call failed" if result.is_error else "(no output)"
    return ": ".join(filter(None, [status, one_line(result.content, 400)])) or fallback


def _command_event(item: JsonObject, command: str) -> FileEvent:
    read, text = plain_read(command), lenient(item, "aggregated_output", str)
    if read is None or text is None or lenient(item, "exit_code", int) != 0:
        return Ran(command)
    return read_event(read, read.path, text) or Ran(command)


def _reply_of(item: JsonObject) -> Message:
    text = required(item, "text", str)
    if item["type"] == "reasoning":
        return Message("assistant", thinking=text or None)
    return Message("assistant", text)


def _plan_of(item: JsonObject) -> list[JsonObject]:
    return [
        {
            "step": required(each, "text", str),
            "status": "completed" if each.get("completed") else "pending",
        }
        for each in required(item, "items", list)
    ]


def _search_in(item: JsonObject) -> str:
    return lenient(item, "query", str) or lenient(item.get("action"), "url", str) or ""


def _error_in(holder: Json) -> str:
    """Codex passes on a provider's error as the JSON text that it got."""
    text = lenient(holder, "message", str) or ""
    inner = lenient(parse_embedded(text), "error", dict)
    return one_line(lenient(inner, "message", str) or text, 400) or "error"


# Folding


def fold_event(doc: Doc, event: JsonObject, run: int | None) -> int:
    kind = event["type"]
    if kind.startswith(("turn.", "item.")) and doc.run.session_id is None:
        doc.set_trust("partial", _NO_START)
    match kind:
        case "thread.started":
            doc.update_run(session_id=event["thread_id"], status="Pending")
            doc.mark_bookkeeping()
        case "turn.started":
            doc.begin_turn()
            doc.scratch.delete(("reply",))
            doc.scratch.delete(("error",))
            chat.forget_open_calls(doc)
            chat.set_status(doc, "CallingModel")
            doc.mark_bookkeeping()
        case "turn.completed":
            _count(doc, optional(event, "usage", dict) or {})
            chat.end_turn(doc)
            doc.update_run(last_finish="completed")
            doc.mark_bookkeeping()
        case "turn.failed":
            error = _error_in(event.get("error"))
            # The same error comes first as an event of its own.
            if error != doc.scratch.get(("error",)):
                doc.mark_failed(error)
            chat.end_turn(doc, "Failed")
            doc.update_run(last_error=error, last_finish="error")
            return kinds.ERROR
        case "error":
            doc.mark_failed(error := _error_in(event))
            doc.scratch.set(("error",), error)
            if not error.startswith("Reconnecting"):
                doc.update_run(status="Failed", last_error=error)
            return kinds.ERROR
        case "item.plan.delta":
            return kinds.DELTA
        case _ if kind in ITEM_EVENTS:
            return _fold_item(doc, required(event, "item", dict), kind == "item.completed", run)
        case _:
            return kinds.UNKNOWN
    return kinds.EVENT


def _count(doc: Doc, usage: JsonObject) -> None:
    """Codex reports the thread's running total. One that has not grown has started again."""
    counts = {key: usage.get(key) for key in _USAGE_LABELS}
    counts["cache_creation_input_tokens"] = usage.get("cache_write_input_tokens") or None
    checked = token_usage(**counts)
    sizes = [checked["input_tokens"] or 0, checked["output_tokens"] or 0]
    if not any(sizes):
        return  # Codex writes zeros when the provider gave no counts.
    series, before, reasoned = doc.scratch.get(("total",), (0, [0, 0], 0))
    if sizes[0] <= before[0] or sizes[1] < before[1]:
        series, reasoned = series + 1, 0
    chat.count_usage(doc, str(series), input_includes_cache=True, **counts)
    key = "reasoning_output_tokens"
    if (reasoning := lenient(usage, key, int)) is not None:
        earlier = lenient(doc.run.metadata, key, int) or 0
        doc.update_run(metadata={key: earlier - reasoned + reasoning})
    doc.scratch.set(("total",), [series, sizes, reasoned if reasoning is None else reasoning])


def _fold_item(doc: Doc, item: JsonObject, is_complete: bool, run: int | None) -> int:
    kind = required(item, "type", str)
    if kind in _TOOL_ITEMS:
        return _fold_tool(doc, item, is_complete, run)
    if kind == "todo_list":
        set_if_changed(doc, "plan", _plan_of(item))
        if is_complete:
            doc.mark_bookkeeping()  # The end of a turn repeats the plan.
        return kinds.EVENT if is_complete else kinds.PATCH
    if kind not in (*_TEXT_ITEMS, "web_search", "error"):
        return kinds.UNKNOWN
    if not is_complete:
        doc.mark_bookkeeping()
        return kinds.NOTE
    if kind == "error":
        doc.mark_failed(_error_in(item))
        return kinds.ERROR
    if kind == "web_search":
        # The provider runs it, and the model's history has no result for it.
        doc.add_message(Message("custom", _search_in(item), name="web_search_call"))
        return kinds.EVENT
    _add_to_reply(doc, _reply_of(item))
    return kinds.MESSAGE


def _fold_tool(doc: Doc, item: JsonObject, is_complete: bool, run: int | None) -> int:
    call = _call_of(item, run)
    # Some versions print only the end of a patch, or of a command that was declined.
    is_new = call.id not in chat.open_calls(doc)
    if is_new:
        _add_to_reply(doc, Message("assistant", "", [call]))
        chat.open_call(doc, call.id, call.name)
    if not is_complete:
        if not is_new:
            doc.mark_bookkeeping()
        return kinds.CALL if is_new else kinds.NOTE
    result = _result_of(item, call)
    chat.close_call(doc, call.id)
    doc.add_message(result, _outcome(item, result))
    if item["type"] == "file_change" and item.get("status") == "completed":
        for edit in _edits_in(item):
            transcripts.touch_file(doc, edit)
            doc.touch_file(Deleted(edit.path) if edit.change == "deleted" else Edited(edit.path))
    elif item["type"] == "command_execution" and item.get("status") != "declined":
        command = _script_in(item["command"])
        doc.touch_file(_command_event(item, command) if doc.wants_files else Ran(command))
    return kinds.RESULT


def _add_to_reply(doc: Doc, part: Message) -> None:
    """Reasoning, text and calls make one message, but never across turns."""
    last = doc.message_count - 1
    if doc.scratch.get(("reply",)) == last and openai.continues(doc.messages[last], part):
        doc.replace_message(last, openai.joined(doc.messages[last], part))
    else:
        doc.scratch.set(("reply",), last + 1)
        doc.add_message(part)


# Descriptions


def describe_event(event: JsonObject, run: int | None) -> Description:
    description = _describe_by_type(event, run)
    description.actor = description.actor or "system"
    return description


def _describe_by_type(event: JsonObject, run: int | None) -> Description:
    match kind := event["type"]:
        case "thread.started":
            return Description("thread resumed" if run else "thread started")
        case "turn.started":
            return Description("turn started")
        case "turn.completed":
            counts = (lenient(event.get("usage"), key, int) for key in _USAGE_LABELS)
            tokens = tokens_summary(zip(counts, _USAGE_LABELS.values(), strict=True))
            summary = f"turn ended · tokens so far: {tokens}" if tokens else "turn ended"
            return Description(summary, only_counts=True)
        case "turn.failed":
            error = event.get("error")
            return Description(one_line(f"turn failed: {_error_in(error)}"), content=[error])
        case "error":
            return Description(one_line(_error_in(event)), content=[event.get("message")])
        case "item.plan.delta":
            text = lenient(event, "delta", str) or ""
            return Description(one_line(text) or "(space)", actor="assistant", content=[text])
        case _ if kind in ITEM_EVENTS:
            return _describe_item(event["item"], kind == "item.completed", run)
    return chat.describe_unknown(kind, {key: event[key] for key in event if key != "type"})


def _describe_item(item: JsonObject, is_complete: bool, run: int | None) -> Description:
    match kind := item["type"]:
        case _ if kind in _TOOL_ITEMS:
            return _describe_tool(item, is_complete, run)
        case _ if kind in _TEXT_ITEMS:
            text = lenient(item, "text", str) or ""
            label = "thinking: " if kind == "reasoning" else ""
            summary = one_line(label + text) or "(no text)"
            blocks = [Prose(text, is_thinking=True)] if kind == "reasoning" and text else []
            return Description(summary, actor="assistant", content=[text], blocks=blocks)
        case "todo_list":
            return _describe_plan(item)
        case "web_search":
            summary = one_line(f"web search{'' if is_complete else ' started'}: {_search_in(item)}")
            content = [item.get("query"), item.get("action")]
            return Description(summary, None, "assistant", ["web_search"], content=content)
        case "error":
            return Description(one_line(_error_in(item)), content=[item.get("message")])
    return chat.describe_unknown(kind, {key: item[key] for key in item if key != "type"})


def _describe_plan(item: JsonObject) -> Description:
    plan = _plan_of(item)
    tasks = [
        Task(each["step"], "done" if each["status"] == "completed" else "pending") for each in plan
    ]
    return Description(
        f"plan: {plan_summary(plan, 'step')}",
        actor="assistant",
        tools=["update_plan"],
        content=[item["items"]],
        blocks=[Checklist(tasks)],
    )


def _result_blocks(item: JsonObject, result: Message) -> list[Block]:
    if item["type"] == "file_change":
        return [Output(result.content)]
    if item["type"] != "command_execution":
        return []
    shown = _command_event(item, _script_in(item["command"]))
    if isinstance(shown, Read) and shown.text:
        return [Code(shown.text, path=shown.path, first_line=shown.first_line)]
    return [Output(result.content, lenient(item, "exit_code", int))]


def _describe_tool(item: JsonObject, is_complete: bool, run: int | None) -> Description:
    call = _call_of(item, run)
    asked = [item[key] for key in ("command", "changes", "arguments", "prompt") if item.get(key)]
    if is_complete:
        result = _result_of(item, call)
        summary, blocks = one_line(_outcome(item, result)), _result_blocks(item, result)
        keys = ("aggregated_output", "result", "error", "agents_states")
        # With what was asked, since this may be the call's only step.
        content = [*asked, *(item[key] for key in keys if item.get(key))]
        return Description(summary, None, call.name, [call.name], call.id, content, blocks=blocks)
    blocks = []
    if item["type"] == "command_execution":
        blocks = [Command(call.arguments["cmd"])]
        summary = f"{call.name}: {call.arguments['cmd']}"
    elif item["type"] == "file_change":
        paths = (lenient(each, "path", str) or "?" for each in item["changes"])
        summary = f"{call.name} {', '.join(paths)}"
    else:
        summary = call_preview(call.name, call.arguments)
    return Description(
        one_line(summary), None, "assistant", [call.name], content=asked, blocks=blocks
    )
