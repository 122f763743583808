"""The kinds of line in a transcript, and the messages that they hold."""

import re

from unspool.adapter import Message
from unspool.dialects import anthropic
from unspool.model.detached import Shared, evolve
from unspool.model.message import content_text
from unspool.values.fields import lenient, required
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
_IDENTIFYING_KEYS = {**TITLES, **BOOKKEEPING, "cost-state": "totalCostUSD"}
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
    """Whether it has an id and a parent link. Such lines form the conversation's tree."""
    return bool(lenient(record, "uuid", str)) and "parentUuid" in record and "sessionId" in record


def is_known(record: Json) -> bool:
    key = _IDENTIFYING_KEYS.get(lenient(record, "type", str) or "")
    return is_tree_line(record) or (key is not None and key in record)


def is_sidechain(line: JsonObject) -> bool:
    """Whether the line is a sub-agent's."""
    return line.get("isSidechain", "agentId" in line) is True


def agent_of(line: JsonObject) -> str | None:
    return lenient(line, "agentId", str) if is_sidechain(line) else None


def is_boundary(line: JsonObject) -> bool:
    """Whether the line marks a compaction."""
    return line.get("type") == "system" and line.get("subtype") == "compact_boundary"


def parent_of(line: JsonObject) -> str | None:
    """The line before this one in the history, which goes on across a compaction."""
    return lenient(line, "parentUuid", str) or lenient(line, "logicalParentUuid", str)


def reply_id(line: JsonObject) -> str | None:
    """The id that the lines of one reply have in common."""
    return lenient(line.get("message"), "id", str) or lenient(line, "uuid", str)


def request_of(line: JsonObject) -> str | None:
    return lenient(line, "requestRef", str) or lenient(line, "requestId", str)


def is_copied(line: JsonObject, session: str | None) -> bool:
    """Whether the line was written in another session, from which this one was forked."""
    written_in = lenient(line, "requestSessionId", str) or lenient(line, "sessionId", str)
    return "forkedFrom" in line or written_in not in (None, session)


def queued_prompt(line: JsonObject) -> Message | None:
    """A prompt that was typed while the model was working, and sent with the next results."""
    attachment = lenient(line, "attachment", dict) or {}
    if attachment.get("type") != "queued_command" or attachment.get("isMeta"):
        return None
    content = attachment.get("prompt")
    text = content_text(content)
    is_typed = attachment.get("commandMode", "prompt") == "prompt" and not _system_name(line, text)
    is_typed &= lenient(attachment.get("origin"), "kind", str) in (None, "human")
    native = Shared({"role": "user", "content": content})
    role, name = ("user", None) if is_typed else ("system", "notification")
    return Message(role, text, id=line.get("uuid"), name=name, dialect=DIALECT, native=native)


def blocks_in(line: JsonObject, kind: str) -> list[JsonObject]:
    """The blocks of one type, in a line that may be malformed."""
    content = lenient(line.get("message"), "content", list) or []
    return [block for block in content if type(block) is dict and block.get("type") == kind]


def typed_prompt(line: JsonObject) -> str | None:
    """The text that the user typed, without what was put before it; None for any other line."""
    if line.get("type") != "user" or blocks_in(line, "tool_result"):
        return None
    message = lenient(line, "message", dict) or {}
    text = content_text(message.get("content"))
    return None if _system_name(line, text) else _without_injected(text)


def _without_injected(text: str) -> str:
    at = 0
    while found := _INJECTED.match(text, at):
        at = found.end()
    return text[at:]


def user_messages(line: JsonObject) -> list[Message]:
    """The messages of a user line: one for each tool result, then one for any other blocks."""
    message, uuid = required(line, "message", dict), lenient(line, "uuid", str)
    blocks = anthropic.blocks_of(message)
    found = anthropic.read_content("user", blocks, message, id=uuid, dialect=DIALECT)
    if found[-1].role == "user":
        name = "context" if len(found) > 1 else _system_name(line, found[-1].content)
        if name:
            found[-1] = evolve(found[-1], role="system", name=name)
    return found


def reply_parts(line: JsonObject) -> list[Message]:
    """The messages of an assistant line: a piece of a reply, and any results of server tools."""
    blocks = anthropic.blocks_of(required(line, "message", dict))
    return anthropic.read_content("assistant", blocks, id=reply_id(line), dialect=DIALECT)


def response_in(line: JsonObject) -> JsonObject:
    """The API's response, in an assistant line or in the record of a side call."""
    if line.get("type") == "assistant":
        return lenient(line, "message", dict) or {}
    return lenient(line.get("attachment"), "came", dict) or {}


def _system_name(line: JsonObject, text: str) -> str | None:
    """The name of the system message that a user line stands for; None for a typed prompt."""
    if line.get("isCompactSummary"):
        return "summary"
    if line.get("isMeta"):
        return "context"
    if text and not _without_injected(text):
        return "context"
    start = text[:80].lstrip()
    return next((name for prefix, name in _NOT_TYPED.items() if start.startswith(prefix)), None)
