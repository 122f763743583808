"""The kinds of line in a transcript, and the messages that they hold."""

import re
from itertools import groupby

from unspool.errors import BadRecord
from unspool.model.detached import Shared, peek
from unspool.model.message import Message, ToolCall, content_text
from unspool.model.native import block_text
from unspool.values.fields import as_object, lenient, optional, present, required
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

TOOL = "Claude Code"
DIALECT = "claude-code"
# The `agentId` under which calls such as compaction are logged. It is no sub-agent.
SIDE_CALLS = "model-calls"
INTERRUPTED = "[Request interrupted by user"

# Lines outside the tree, each with a key that tells it from other programs' lines of that type.
TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "leafUuid"}
BOOKKEEPING = {
    "api-request": "shapeHash",
    "api-request-blob": "hash",
    "api-request-route": "provider",
    "api-request-shape": "shapeHash",
    "atis-latch": "atis",
    "call-started": "toolUseId",
    "file-history-snapshot": "messageId",
    "last-prompt": "sessionId",
    "mode": "sessionId",
    "permission-mode": "permissionMode",
    "queue-operation": "operation",
    "tools-used": "sessionId",
}
# Lines that are shown as they are, and are known to change neither the conversation nor a file.
HARMLESS = ("attribution-snapshot", "file-history-delta", "worktree-state")
# What an editor or Claude Code itself puts before the words that were typed.
_INJECTED = re.compile(r"\s*<(ide_[a-z_]+|system-reminder)>.*?</\1>\s*", re.DOTALL)
_TELLING_KEYS = {**TITLES, **BOOKKEEPING, "cost-state": "totalCostUSD"}
# User lines that nobody typed, by how they start.
_NOT_TYPED = {
    "<command-name>": "command",
    "<command-message>": "command",
    "<local-command-": "command output",
    "<bash-input>": "shell",
    "<bash-": "shell output",
    "<task-notification>": "notification",
    INTERRUPTED: "interruption",
}


def is_tree_line(record: Json) -> bool:
    return bool(lenient(record, "uuid", str)) and "parentUuid" in record and "sessionId" in record


def is_known(record: Json) -> bool:
    key = _TELLING_KEYS.get(lenient(record, "type", str) or "")
    return is_tree_line(record) or (key is not None and key in record)


def is_sidechain(line: JsonObject) -> bool:
    return line.get("isSidechain", "agentId" in line) is True


def agent_of(line: JsonObject) -> str | None:
    return lenient(line, "agentId", str) if is_sidechain(line) else None


def is_boundary(line: JsonObject) -> bool:
    return line.get("type") == "system" and line.get("subtype") == "compact_boundary"


def parent_of(line: JsonObject) -> str | None:
    """The line before this one in the history, which goes on across a compaction."""
    return lenient(line, "parentUuid", str) or lenient(line, "logicalParentUuid", str)


def reply_id(line: JsonObject) -> str | None:
    """What the lines of one reply have in common."""
    return lenient(line.get("message"), "id", str) or lenient(line, "uuid", str)


def request_of(line: JsonObject) -> str | None:
    return lenient(line, "requestRef", str) or lenient(line, "requestId", str)


def is_copied(line: JsonObject, session: str | None) -> bool:
    """Whether the line was written in another session, from which this one was forked."""
    written_in = lenient(line, "requestSessionId", str) or lenient(line, "sessionId", str)
    return "forkedFrom" in line or written_in not in (None, session)


def is_server_result(block: JsonObject) -> bool:
    """The provider runs some tools itself, and their results come inside the reply."""
    return block["type"].endswith("_tool_result") and "tool_use_id" in block


def queued_prompt(line: JsonObject) -> Message | None:
    """What was typed while the model was working, and given to it with the next results."""
    attachment = lenient(line, "attachment", dict) or {}
    if attachment.get("type") != "queued_command" or attachment.get("isMeta"):
        return None
    content = attachment.get("prompt")
    text = content_text(content)
    is_typed = attachment.get("commandMode", "prompt") == "prompt" and not _written_by(line, text)
    is_typed &= lenient(attachment.get("origin"), "kind", str) in (None, "human")
    native = Shared({"role": "user", "content": content})
    role, name = ("user", None) if is_typed else ("system", "notification")
    return Message(role, text, id=line.get("uuid"), name=name, dialect=DIALECT, native=native)


def blocks_in(line: JsonObject, kind: str) -> list[JsonObject]:
    """The blocks of one type, in a line that may be malformed."""
    content = lenient(line.get("message"), "content", list) or []
    return [block for block in content if type(block) is dict and block.get("type") == kind]


def typed_prompt(line: JsonObject) -> str | None:
    if line.get("type") != "user" or blocks_in(line, "tool_result"):
        return None
    message = lenient(line, "message", dict) or {}
    text = content_text(message.get("content"))
    return None if _written_by(line, text) else _without_injected(text)


def _without_injected(text: str) -> str:
    at = 0
    while found := _INJECTED.match(text, at):
        at = found.end()
    return text[at:]


def user_messages(line: JsonObject) -> list[Message]:
    """One for each tool result, then one for whatever else the line says."""
    message, uuid = required(line, "message", dict), lenient(line, "uuid", str)
    blocks = blocks_of(message)
    found = [_result(block, uuid) for block in blocks if block["type"] == "tool_result"]
    rest = [block for block in blocks if block["type"] != "tool_result"]
    if rest or not found:
        text = content_text(rest)
        name = "context" if found else _written_by(line, text)
        native = Shared({"role": "user", "content": rest} if found else message)
        role = "system" if name else "user"
        found.append(Message(role, text, id=uuid, name=name, dialect=DIALECT, native=native))
    return found


def replies(line: JsonObject, so_far: Message | None = None) -> list[Message]:
    """The messages of an assistant line. The first takes the place of any `so_far`."""
    blocks, found = blocks_of(required(line, "message", dict)), []
    for is_result, run in groupby(blocks, is_server_result):
        if is_result:
            found += [so_far] if so_far else []
            found += [_result(block, reply_id(line)) for block in run]
        else:
            found.append(_reply(line, list(run), so_far))
        so_far = None
    return found or [_reply(line, [], so_far)]


def _reply(line: JsonObject, blocks: list[JsonObject], so_far: Message | None) -> Message:
    """The assistant's message, with these blocks after those that it has `so_far`."""
    texts = [so_far.content] if so_far else []
    thoughts = [so_far.thinking or ""] if so_far else []
    calls = list(so_far.tool_calls) if so_far else []
    for block in blocks:
        match block["type"]:
            case "text":
                texts.append(required(block, "text", str))
            case "thinking":
                thoughts.append(optional(block, "thinking", str) or "")
            case "redacted_thinking":
                thoughts.append("[redacted]")
            case kind if kind.endswith("tool_use"):
                call_id, name = required(block, "id", str), required(block, "name", str)
                calls.append(ToolCall(call_id, name, Shared(block.get("input"))))
            case _:
                texts.append(block_text(block))
    earlier = peek(so_far, "native")["content"] if so_far else []
    return Message(
        "assistant",
        "\n".join(text for text in texts if text and not text.isspace()),
        calls or (),
        id=reply_id(line),
        thinking="\n".join(filter(None, thoughts)) or None,
        dialect=DIALECT,
        native=Shared({"role": "assistant", "content": [*earlier, *blocks]}),
    )


def blocks_of(message: JsonObject) -> list[JsonObject]:
    content = present(message, "content")
    if type(content) is str:
        return [{"type": "text", "text": content}]
    if type(content) is not list:
        raise BadRecord(f"'content' must be a string or an array, not {preview(content, 40)}")
    for block in content:
        required(as_object(block, "a content block"), "type", str)
    return content


def _result(block: JsonObject, uuid: str | None) -> Message:
    content = block.get("content")
    inner = lenient(content, "type", str)
    return Message(
        "tool",
        content_text([content] if inner else content),
        tool_call_id=required(block, "tool_use_id", str),
        id=uuid,
        is_error=block.get("is_error") is True or (inner or "").endswith("_error"),
        dialect=DIALECT,
        native=Shared(block),
    )


def _written_by(line: JsonObject, text: str) -> str | None:
    """What a user line is, if it is not a prompt."""
    if line.get("isCompactSummary"):
        return "summary"
    if line.get("isMeta"):
        return "context"
    if text and not _without_injected(text):
        return "context"
    start = text[:80].lstrip()
    return next((name for prefix, name in _NOT_TYPED.items() if start.startswith(prefix)), None)
