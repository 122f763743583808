"""The steps that an event gives, and how each is folded and described."""

from typing import Any, NamedTuple

from unspool.adapter import Description, Doc, Message, chat, kinds, lenient, optional
from unspool.adapter.deltas import apply_delta, describe_delta, from_unix, one_line
from unspool.adapter.step_plans import Rewind
from unspool.adapter.steps import OWN_ACTOR
from unspool.dialects import gemini
from unspool.dialects.gemini import field, key_of

SESSION_KEY = ("app_name", "user_id", "id")
# The parts of an event that are not messages. `STORED` is no event's: it ends a session whose
# stored state is not what its deltas give.
PATCH, REWIND, ERROR, SUMMARY = "patch", "rewind", "error", "summary"
OTHER, STORED = "other", "stored"
_ROUTINE = ("id", "invocationid", "author", "timestamp", "actions", "nodeinfo", "branch")
# An event with no more than these is the runner's own: token counts, or where an agent has got to.
_BOOKKEEPING = {
    *("usage_metadata", "model_version", "turn_complete", "end_of_agent", "agent_state"),
    *("usageMetadata", "modelVersion", "turnComplete", "endOfAgent", "agentState"),
}


class Hint(NamedTuple):
    # One of the names above, or the position of a message among the event's.
    part: int | str
    is_first: bool = False
    begins_turn: bool = False
    rewind: Rewind | None = None
    # From this step on, the value of every key is known.
    settles: bool = False


def member(holder: Any, name: str, kind: type[Any]) -> Any:
    """A field in either spelling, or None. Raises `BadRecord` if it has another type."""
    return optional(holder or {}, key_of(holder, name), kind)


def action(event: Any, name: str, kind: type[Any]) -> Any:
    return member(member(event, "actions", dict), name, kind)


def delta_of(event: Any) -> dict[str, Any]:
    delta = action(event, "state_delta", dict) or {}
    return {key: value for key, value in delta.items() if not key.startswith("temp:")}


def fork_note(event: Any) -> dict[str, Any]:
    """What unspool noted in the last event of a fork."""
    return lenient(field(event, "custom_metadata"), "unspool", dict) or {}


def messages_of(event: Any) -> list[Message]:
    if not member(content := member(event, "content", dict), "parts", list):
        return []
    role = "user" if member(event, "author", str) == "user" else "assistant"
    return gemini.read_turn(content, role, str(event.get("id") or event.get("timestamp")))


def parts_of(event: Any) -> list[int | str]:
    """Raises `BadRecord`. A tool writes before it returns, so its patch precedes its result."""
    patch, messages = [PATCH] if delta_of(event) else [], messages_of(event)
    if action(event, "rewind_before_invocation_id", str):
        return [REWIND]
    said = range(len(messages))
    parts: list[int | str] = [*patch, *said] if _results(messages) else [*said, *patch]
    parts += [SUMMARY] if action(event, "compaction", dict) else []
    return parts + ([ERROR] if _error_of(event) else []) or [OTHER]


def _results(messages: list[Message]) -> list[Message]:
    return [each for each in messages if each.role == "tool"]


def _error_of(event: Any) -> str:
    return ": ".join(
        str(each) for k in ("error_code", "error_message") if (each := field(event, k))
    )


def fold(doc: Doc, event: Any, hint: Hint) -> int:
    if hint.settles and doc.trust and doc.trust[0] == "partial":
        doc.set_trust("exact")
    if hint.begins_turn:
        doc.begin_turn(member(event, "invocation_id", str))
    if hint.is_first and (usage := gemini.read_usage(field(event, "usage_metadata"))):
        chat.count_usage(doc, **usage)
    if hint.is_first and type(model := field(event, "model_version")) is str:
        doc.update_run(model=model)
    if type(hint.part) is int:
        kind = chat.add(doc, message := messages_of(event)[hint.part])
        if message.role == "tool" and field(event.get("actions"), "skip_summarization"):
            chat.set_status(doc, "WaitingForTools" if chat.open_calls(doc) else "Completed")
        return kind
    if hint.part == STORED:
        apply_delta(doc, event["set"], event["removed"])
        return kinds.SNAPSHOT
    if hint.part == ERROR:
        doc.mark_failed(error := _error_of(event))
        doc.update_run(status="Failed", last_error=error)
        return kinds.ERROR
    if hint.part in (SUMMARY, OTHER):
        if hint.part == SUMMARY:
            doc.mark_compaction()
        elif event.get("author") and _beyond_routine(event).keys() <= _BOOKKEEPING:
            doc.mark_bookkeeping()
        return kinds.EVENT if event.get("author") else kinds.UNKNOWN
    apply_delta(doc, delta_of(event))
    if hint.rewind:
        hint.rewind.apply(doc)
    elif hint.part == REWIND:
        doc.remark("it rewinds to an invocation that is not in the session, so no message goes")
    return kinds.PATCH if hint.part == PATCH else kinds.RESTORE


def describe(event: Any, hint: Hint) -> Description:
    if hint.part == STORED:
        about = describe_delta(event["set"], event["removed"])
        about.summary, about.actor = f"as stored now: {about.summary}", OWN_ACTOR
        about.inferred = "no event of this session made these changes, and their time is not known"
        return about
    about, author = _describe_part(event, hint.part), lenient(event, "author", str)
    about.actor = about.actor if about.call_id else author
    if hint.part == PATCH and fork_note(event).get("is_edit"):
        about.actor = OWN_ACTOR
    if (seconds := lenient(event, "timestamp", float)) is not None:
        about.time = from_unix(seconds)
    labels = {"agent": author, "branch": event.get("branch")}
    about.details = {label: value for label, value in labels.items() if value and value != "user"}
    return about


def _describe_part(event: Any, part: int | str) -> Description:
    if type(part) is int:
        return chat.describe(messages_of(event)[part])
    if part == PATCH:
        about, results = describe_delta(delta_of(event)), _results(messages_of(event))
        about.tools = [each.name for each in results if each.name]
        if len(results) == 1:  # Tools that ran side by side share one delta.
            about.actor, about.call_id = results[0].name, results[0].tool_call_id
        return about
    if part == REWIND:
        about = describe_delta(delta := delta_of(event))
        target = one_line(action(event, "rewind_before_invocation_id", str), 10)
        about.summary = f"rewind to before {target}" + (f": {about.summary}" if delta else "")
        return about
    if part == ERROR:
        return Description(one_line(_error_of(event)), content=[_error_of(event)])
    if part == SUMMARY:
        content = field(action(event, "compaction", dict), "compacted_content")
        text = " ".join(each.content for each in messages_of({"content": content}))
        return Description(one_line(f"compaction: {text}"), content=[text])
    rest = _beyond_routine(event)
    return chat.describe_unknown(None, rest) if rest else Description("(no content)")


def _beyond_routine(event: Any) -> dict[str, Any]:
    members = {**event, **(event.get("actions") or {})}.items()
    return {k: v for k, v in members if v and k.replace("_", "").lower() not in _ROUTINE}
