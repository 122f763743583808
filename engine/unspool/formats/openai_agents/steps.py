"""Folding and describing a session's steps: an item of the Responses API each, or a deletion."""

from collections.abc import Set
from typing import Any, NamedTuple

from unspool.adapter import BadRecord, Description, Doc, Message, chat, kinds, lenient
from unspool.adapter.message_lists import as_object, custom_message, evolve, parse_embedded
from unspool.dialects import openai, read_usage

NAME = "openai-agents"
ENCRYPTED = "encrypted"
# A failed tool has no flag. The SDK's own texts for a failure and for a refusal start like this.
_FAILURES = ("An error occurred while running the tool", "Tool execution was not approved")
_HOSTED_ENDINGS = ("_call", "_call_output")


class Stored(NamedTuple):
    """Where an item is stored. The last item of a turn also has the turn's usage."""

    row: str
    time: str | None
    usage: tuple[dict[str, Any], ...] = ()


class Deletion(NamedTuple):
    """Rows went while the file was followed. `positions` are those of their messages."""

    positions: tuple[int, ...]
    # The step that the thread is back at, if only its last rows went.
    back_to: int | None


def holds_items(columns: Set[str]) -> bool:
    return {"session_id", "message_data"} <= columns


def message_of(item: Any) -> Message:
    """Every item is one message, so that forks keep those of unknown types too."""
    if "__enc__" in as_object(item, "an item"):
        return Message("custom", "[encrypted item]", name=ENCRYPTED)
    if "type" not in item and "role" not in item:
        return custom_message("item", item)
    message = openai.read_item(item)
    if message.role == "tool" and message.content.startswith(_FAILURES):
        message = evolve(message, is_error=True)
    # Items from a Chat Completions model all have this id.
    return evolve(message, id=None) if message.id == "__fake_id__" else message


def handoff_target(message: Message) -> str | None:
    """The agent that a result hands the conversation to."""
    is_short_result = message.role == "tool" and len(message.content) < 500
    output = parse_embedded(message.content) if is_short_result else None
    return lenient(output, "assistant", str) if type(output) is dict and len(output) == 1 else None


def fold_item(doc: Doc, item: Any, stored: Stored) -> int:
    try:
        message = message_of(item)
    except BadRecord as error:
        raise BadRecord(f"{stored.row}: {error}") from None
    if message.role == "system" and not doc.message_count:
        doc.update_run(system_prompt=message.content)
    if model := lenient(item.get("provider_data"), "model", str):
        doc.update_run(model=model)
    for usage in stored.usage:
        chat.count_usage(doc, **read_usage(usage) or {})
    kind = chat.add(doc, message)
    if message.role != "custom":
        return kind
    if message.name == "compaction":
        doc.mark_compaction()
    elif message.name == "mcp_list_tools":
        doc.mark_bookkeeping()
    if message.name == ENCRYPTED:
        doc.set_trust("partial", "the session's items are encrypted")
        return kind
    return kind if (message.name or "").endswith(_HOSTED_ENDINGS) else kinds.UNKNOWN


def fold_deletion(doc: Doc, deletion: Deletion) -> int:
    for position in reversed(deletion.positions):
        doc.splice_messages(position, position + 1)
    if deletion.back_to is not None:
        doc.mark_rewind(deletion.back_to)
    messages = doc.messages
    opening = messages[0] if messages and messages[0].role == "system" else None
    doc.update_run(system_prompt=opening and opening.content)
    # The open calls and the status are those that the last remaining turn leads to.
    turns = (at for at in reversed(range(len(messages))) if messages[at].role == "user")
    replayed = chat.blank_doc()
    for message in messages[next(turns, 0) :]:
        chat.add(replayed, message)
    chat.forget_open_calls(doc)
    for call_id, (tool, _) in chat.open_calls(replayed).items():
        chat.open_call(doc, call_id, tool)
    chat.set_status(doc, replayed.run.status)
    return kinds.RESTORE


def describe_item(item: Any, stored: Stored) -> Description:
    message = message_of(item)
    about = chat.describe(message, stored.time)
    about.details = {"stored in": stored.row}
    if agent := handoff_target(message):
        about.summary = chat.describe(Message("tool", f"handoff to {agent}")).summary
    elif message.role == "custom" and (kind := message.name or "").endswith("_call"):
        about.tools = [lenient(item, "name", str) or kind.removesuffix("_call")]
    if message.is_error:
        about.inferred = "that the tool failed is told from the text of its result"
    return about


def describe_deletion(record: Any) -> Description:
    count = len(record["deleted_rows"])
    items = "1 item was" if count == 1 else f"{count:,} items were"
    return Description(f"{items} deleted from the session", actor="session")
