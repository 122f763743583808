"""The kinds of line in a rollout, and the messages that its response items stand for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from unspool.adapter import Message
from unspool.dialects import openai
from unspool.formats.transcripts import UUID
from unspool.model.detached import Shared, evolve
from unspool.model.message import content_text
from unspool.values.codec import parse_embedded
from unspool.values.fields import as_object, lenient, required
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

TOOL = "Codex"
DIALECT = "codex"
_TYPES = (
    *("session_meta", "response_item", "event_msg", "turn_context"),
    *("token_usage_record", "compacted", "world_state"),
)
_NAMED_TYPES = ("response_item", "event_msg")
# Lines that are shown as they are, and change neither the conversation nor the state.
NOTICE_TYPES = (
    *("dynamic_tools_updated", "inter_agent_communication_metadata", "retained_context"),
    *("security_risk_score", "realtime_item"),
)
# Items that go to the model, but are neither its words nor a call that gets an output.
OTHER_ITEMS = ("web_search_call", "image_generation_call", "agent_message", "compaction")
CONTROL_ITEMS = (
    "additional_tools",
    "configuration_update",
    "compaction_trigger",
    "context_compaction",
)
_EARLY_ITEMS = ("message", "reasoning", *openai.CALLS, *openai.OUTPUTS, *OTHER_ITEMS)
_EARLY_HEADER_KEYS = {"id", "timestamp", "instructions", "git"}

_PROMPT_EVENTS = ("user_message", "UserMessage")
# Events that say again what a response item says.
ECHOES = (*_PROMPT_EVENTS, "agent_message", "AgentMessage")
# Events about a call whose output item follows.
PATCH_ENDINGS = ("patch_apply_end", "FileChange")
CALL_ENDINGS = (
    *("exec_command_end", "CommandExecution", *PATCH_ENDINGS, "mcp_tool_call_end", "McpToolCall"),
    *("dynamic_tool_call_response", "DynamicToolCall", "CollabAgentToolCall"),
)
SILENT_EVENTS = (
    *ECHOES,
    *("agent_reasoning", "agent_reasoning_raw_content", "Reasoning", "thread_settings_applied"),
    *("ContextCompaction", "context_compacted", "WebSearch", "web_search_end", "Plan"),
    *("FunctionCallOutput", "HookPrompt", "ImageView", "ImageGeneration", "item_started"),
    *("raw_response_item", "raw_response_completed", "agent_reasoning_section_break"),
    *("view_image_tool_call", "image_generation_end", "patch_apply_updated", "turn_diff"),
)
# The start of what a response item records anyway, and pieces of it as it streams.
_SILENT_ENDINGS = ("_begin", "_delta")
# Events that tell the user something, or ask, and change nothing.
_NOTICES = re.compile(
    r"(auth_recovery|realtime_conversation|environment|mcp_startup|collab|hook|guardian)_\w+"
    r"|(elicitation|request)_\w+|\w+_request|\w+_review_mode|\w+ReviewMode|SubAgentActivity"
    r"|Extension|warning|model_verification|turn_moderation_metadata|safety_buffering"
    r"|session_configured|thread_goal_updated|thread_queue_changed|terminal_interaction"
    r"|deprecation_notice|shutdown_complete|sub_agent_activity"
)

# The notices among them that a person reading the run has no need of.
_ROUTINE_NOTICES = re.compile(
    r"(mcp_startup|environment|hook)_\w+|turn_moderation_metadata|safety_buffering"
    r"|session_configured|thread_queue_changed|deprecation_notice|shutdown_complete"
    r"|dynamic_tools_updated|inter_agent_communication_metadata|retained_context"
    r"|security_risk_score"
)
# Text that Codex adds to tell the model of something that happened.
_NEWS = re.compile(r"\s*<(subagent_notification|turn_aborted|user_shell_command|user_action)>")

# How a user item starts when Codex wrote it itself.
_INJECTED = re.compile(r"\s*(# AGENTS\.md|<[a-z]+[_ ][a-z_ ]+>|<skill>)")
# The heading that Codex puts before a command's output.
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,9})$", re.MULTILINE)
_OUTPUT_HEADING = re.compile(r"^Output:\n?", re.MULTILINE)
_DURATION = re.compile(r'"duration_seconds": ?(\d+(?:\.\d+)?)\}\}$')
_HEADING_STARTS = ("Exit code:", "Chunk ID:", "Wall time:", "Process exited", "Script ")
_SESSION = re.compile(r"^Process running with session ID (\d{1,18})$", re.MULTILINE)
_HEADING_LENGTH = 200
# Tools in any other namespace are shown with it as a prefix.
_OWN_NAMESPACES = ("functions", "multi_agent", "collaboration")
# How an output starts when its call failed with no exit code.
_FAILURE_STARTS = (
    "apply_patch verification failed",
    "patch rejected",
    "failed to parse function",
    "unsupported call: ",
    "Script failed",
    "update_plan is a TODO/checklist tool",
    "update_plan handler received",
)


class Line(NamedTuple):
    """A line without its envelope.

    `name` is the type of a response item or event; for `item_completed`, that of its item.
    """

    type: str
    name: str | None
    payload: JsonObject

    def is_item(self, *names: str) -> bool:
        return self.type == "response_item" and self.name in names

    def is_event(self, *names: str) -> bool:
        return self.type == "event_msg" and self.name in names

    @property
    def role(self) -> str | None:
        is_message = self.name == "message" and self.type == "response_item"
        return lenient(self.payload, "role", str) if is_message else None

    @property
    def is_from_model(self) -> bool:
        if self.type != "response_item":
            return False
        return self.name == "reasoning" or self.name in openai.CALLS or self.role == "assistant"

    @property
    def is_silent(self) -> bool:
        """Whether it is an event that only repeats what another line holds."""
        name = self.name if self.type == "event_msg" else None
        return name is not None and (name in SILENT_EVENTS or name.endswith(_SILENT_ENDINGS))

    @property
    def is_notice(self) -> bool:
        is_event = self.type == "event_msg" and _NOTICES.fullmatch(self.name or "")
        return bool(is_event) or self.type in NOTICE_TYPES

    @property
    def is_routine_notice(self) -> bool:
        return bool(_ROUTINE_NOTICES.fullmatch(self.name or self.type))

    @property
    def announces_prompt(self) -> bool:
        return self.is_event(*_PROMPT_EVENTS)

    @property
    def text(self) -> str:
        """The text of a message, or of an event that repeats one."""
        return lenient(self.payload, "message", str) or content_text(self.payload.get("content"))


def read_line(record: Json) -> Line:
    """Unwrap a line. Very early versions wrote the header and the items with no envelope."""
    # Most lines are sound items and events, which need none of the checks below.
    if type(record) is dict and type(payload := record.get("payload")) is dict:
        kind, name = record.get("type"), payload.get("type")
        if kind in _NAMED_TYPES and type(name) is str and name != "item_completed":
            return Line(kind, name, payload)
    if "payload" not in as_object(record, "a line"):
        if "record_type" in record:
            return Line("world_state", None, record)
        if "type" not in record and "id" in record:
            return Line("session_meta", None, record)
        if record.get("type") in _EARLY_ITEMS:
            return Line("response_item", record["type"], record)
    kind = lenient(record, "type", str) or required(record, "type", str)
    if kind == "inter_agent_communication":
        item = {**required(record, "payload", dict), "type": "agent_message"}
        return Line("response_item", "agent_message", item)
    if kind not in _TYPES:
        return Line(kind, None, record)
    payload = required(record, "payload", dict)
    if kind == "event_msg" and payload.get("type") == "item_completed":
        payload = required(payload, "item", dict)
    named = kind in _NAMED_TYPES
    return Line(kind, required(payload, "type", str) if named else None, payload)


def is_known(record: Json) -> bool:
    return lenient(record, "type", str) in _TYPES and bool(lenient(record, "payload", dict))


def start_in_early_form(records: Sequence[JsonObject]) -> bool:
    """Whether these are the first lines of a rollout with no envelopes."""
    if not records or not {"id", "timestamp"} <= records[0].keys() <= _EARLY_HEADER_KEYS:
        return False
    if "instructions" in records[0] and UUID.fullmatch(str(records[0]["id"])):
        return True
    return any("record_type" in each or each.get("type") in _EARLY_ITEMS for each in records[1:3])


def call_id_of(ending: Line) -> str | None:
    return lenient(ending.payload, "call_id", str) or lenient(ending.payload, "id", str)


def reports_failure(ending: Line) -> bool:
    """Whether one of the `CALL_ENDINGS` says that its call failed."""
    payload = ending.payload
    failed = payload.get("success") is False or payload.get("status") in ("failed", "declined")
    result = lenient(payload, "result", dict) or {}
    failed |= "Err" in result or lenient(result.get("Ok", result), "isError", bool) is True
    return failed or bool(lenient(payload, "exit_code", int))


# Response items, which are what the model sees


def looks_typed(item: JsonObject) -> bool:
    """A guess at whether a person wrote a user item, for when no event says so."""
    if kinds := _content_kinds(item):
        return any(str(kind).startswith("user.") for kind in kinds)
    return not _INJECTED.match(content_text(item.get("content")))


def is_labelled(item: JsonObject) -> bool:
    """Whether the item itself says where its text came from, as in newer versions."""
    return bool(_content_kinds(item))


def message_of(item: JsonObject, *, typed: bool | None = None) -> Message:
    """A response item as a message. `typed` says who wrote a user item, where that is known.

    The message's `native` is a list of items, since one reply is made of several.
    """
    kind = lenient(item, "type", str) or required(as_object(item, "a response item"), "type", str)
    if kind == "agent_message":
        text = f"{item.get('author')}: {content_text(item.get('content'))}"
        return Message("custom", text, name=kind, native=Shared(item))
    message = openai.read_item(item, dialect=DIALECT, native=[item])
    if kind == "message":
        role, name = _role(item, typed)
        if (role, name) != (message.role, message.name):
            message = evolve(message, role=role, name=name)
    elif message.role == "tool" and _is_failure(message.content):
        message = evolve(message, is_error=True)
    elif message.tool_calls and (prefix := _tool_prefix(item)):
        call = message.tool_calls[0]
        message = evolve(message, tool_calls=(evolve(call, name=prefix + call.name),))
    return message


def stated_seconds(text: str) -> float | None:
    """Early versions log a call and its result at the same moment, and state its duration here."""
    stated = _DURATION.search(text[-80:]) if text.startswith("{") else None
    return float(stated[1]) if stated else None


def exit_code_and_output(text: str) -> tuple[int | None, str]:
    """A command's result without its wrapping, which each version writes in its own way."""
    if text.startswith("{") and '"exit_code"' in text:
        wrapped = parse_embedded(text)
        code = lenient(lenient(wrapped, "metadata", dict), "exit_code", int)
        if code is not None:
            return code, content_text(wrapped.get("output"))
    code = None
    # A patch sent through the shell is wrapped twice, with the code in the inner heading.
    for _ in range(2):
        if code is None and text.startswith(_HEADING_STARTS):
            heading, *body = _OUTPUT_HEADING.split(text, maxsplit=1)
            found = _EXIT_CODE.search(heading)
            code, text = int(found[1]) if found else None, "".join(body)
    return code, text


def session_left_running(output: str) -> int | None:
    """The id by which the model asks for more of a command that has not ended."""
    if not output.startswith(_HEADING_STARTS):
        return None
    found = _SESSION.search(output[:_HEADING_LENGTH].partition("\nOutput:")[0])
    return int(found[1]) if found else None


def is_running(output: str) -> bool:
    return session_left_running(output) is not None or output.startswith("Script running")


def is_failed_output(item: JsonObject) -> bool:
    output = item.get("output")
    return _is_failure(lenient(output, "content", str) or content_text(output))


def is_routine(message: Message) -> bool:
    """Whether it is injected context, or reasoning that has no text to read."""
    if message.role == "system":
        return not _NEWS.match(message.content)
    is_empty = not (message.content or message.thinking or message.tool_calls)
    return message.role == "assistant" and is_empty


def output_summary(text: str) -> str:
    code, output = exit_code_and_output(text)
    return (f"exit code {code}: " if code else "") + (one_line(output) or "(no output)")


def _content_kinds(item: JsonObject) -> list[Json] | None:
    facts = item.get("internal_chat_message_metadata_passthrough")
    return lenient(facts, "content_item_kinds", list)


def _role(item: JsonObject, typed: bool | None) -> tuple[str, str | None]:
    match role := item["role"]:
        case "assistant":
            return role, None
        case "user":
            is_typed = looks_typed(item) if typed is None else typed
            return ("user", None) if is_typed else ("system", "context")
        case "developer" | "system":
            return "system", role
    return "custom", role


def _is_failure(output: str) -> bool:
    return bool(exit_code_and_output(output)[0]) or output.startswith(_FAILURE_STARTS)


def _tool_prefix(call: JsonObject) -> str | None:
    namespace = lenient(call, "namespace", str)
    if not namespace or namespace.startswith(_OWN_NAMESPACES):
        return None
    return f"{namespace.removesuffix('__')}__"
