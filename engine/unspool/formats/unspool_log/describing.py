"""The lines of an unspool log, in words."""

from unspool.formats.describing import describe_message, describe_patch
from unspool.formats.unspool_log.lines import is_header, read_message
from unspool.model.message import Message, custom_message
from unspool.replay.fold import Description
from unspool.values.fields import lenient
from unspool.values.preview import one_line, preview
from unspool.values.times import as_time
from unspool.values.types import Json, JsonObject


def describe_line(line: JsonObject) -> Description:
    about = _by_type(line)
    about.time = as_time(line.get("time"))
    about.actor = lenient(line, "source", str) or about.actor
    about.call_id = about.call_id or lenient(line, "tool_call_id", str)
    facts = lenient(line, "copied", dict)
    if facts:
        if summary := lenient(facts, "summary", str):
            about.summary, about.overwrite = summary, None
        about.inferred = lenient(facts, "inferred", str)
        about.only_counts |= facts.get("only_counts") is True
        named = [tool for tool in lenient(facts, "tools", list) or [] if type(tool) is str]
        about.tools = named or about.tools
    return about


def _by_type(line: JsonObject) -> Description:
    match "thread" if is_header(line) else line.get("type"):
        case "patch":
            about = describe_patch(line.get("ops"))
            if description := lenient(line, "description", str):
                about.summary = f"{one_line(description, 80)}: {about.summary}"
                about.content = [*about.content, description]
            return about
        case "message":
            return describe_message(read_message(line))
        case "custom":
            return describe_message(custom_message(line["name"], line.get("data")))
        case "checkpoint":
            name = lenient(line, "id", str) or ""
            return Description(one_line(name) or "checkpoint", content=[name])
        case "snapshot" | "thread":
            why = lenient(line, "reason", str) or "state replaced"
            state = line.get("state")
            return Description(f"{one_line(why, 80)}: {preview(state)}", content=[state])
        case "restore":
            target = lenient(line, "to", int)
            summary = "restored" if target is None else f"restored to step {preview(target)}"
            return Description(summary, content=[line.get("state")])
        case "event":
            return _event(line)
        case "step":
            return _copied_step(line)
    return Description(preview(line), content=[line])


def _event(line: JsonObject) -> Description:
    usage = lenient(line, "usage", dict) or {}
    counts = [(lenient(usage, f"{side}put_tokens", int), side) for side in ("in", "out")]
    texts = [lenient(line, key, str) for key in ("event", "error", "text", "model", "status")]
    parts = [*texts, *(f"{preview(count)} {side}" for count, side in counts if count is not None)]
    summary = " · ".join(one_line(part) for part in parts if part)
    only_counts = line.get("event") == "usage" and not line.get("text")
    return Description(
        summary or "event", content=list(filter(None, texts)), only_counts=only_counts
    )


def _copied_step(line: JsonObject) -> Description:
    about = describe_patch(line.get("edits", []))
    content: list[Json] = list(about.content)
    for edit in line.get("message_edits", ()):
        if "text" in edit:
            content = [edit["text"]]
        for message in edit.get("insert", ()):
            content += Message.from_json(message).searchable()
    about.content = content
    return about
