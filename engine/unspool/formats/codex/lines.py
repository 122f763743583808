"""The kinds of line in a rollout."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from unspool.formats.transcripts import UUID
from unspool.model.message import content_text
from unspool.values.fields import as_object, lenient, required
from unspool.values.types import Json, JsonObject

TOOL = "Codex"
_TYPES = (
    *("session_meta", "response_item", "event_msg", "turn_context"),
    *("token_usage_record", "compacted", "world_state"),
)
# Lines that are shown as they are, and change neither the conversation nor the state.
NOTES = (
    *("dynamic_tools_updated", "inter_agent_communication_metadata", "retained_context"),
    *("security_risk_score", "realtime_item"),
)
CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
OUTPUTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
# Items that go to the model, but are neither its words nor a call that gets an output.
OTHER_ITEMS = ("web_search_call", "image_generation_call", "agent_message", "compaction")
CONTROL_ITEMS = (
    "additional_tools",
    "configuration_update",
    "compaction_trigger",
    "context_compaction",
)
_EARLY_ITEMS = ("message", "reasoning", *CALLS, *OUTPUTS, *OTHER_ITEMS)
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


class Line(NamedTuple):
    """`name` is the type of a response item or event; for `item_completed`, that of its item."""

    type: str
    name: str | None
    payload: JsonObject

    def is_item(self, *names: str) -> bool:
        return self.type == "response_item" and self.name in names

    def is_event(self, *names: str) -> bool:
        return self.type == "event_msg" and self.name in names

    @property
    def role(self) -> str | None:
        return lenient(self.payload, "role", str) if self.is_item("message") else None

    @property
    def is_from_model(self) -> bool:
        return self.role == "assistant" or self.is_item("reasoning", *CALLS)

    @property
    def is_silent(self) -> bool:
        """Whether it is an event that says nothing that another line does not."""
        name = self.name if self.type == "event_msg" else None
        return name is not None and (name in SILENT_EVENTS or name.endswith(_SILENT_ENDINGS))

    @property
    def is_notice(self) -> bool:
        is_event = self.type == "event_msg" and _NOTICES.fullmatch(self.name or "")
        return bool(is_event) or self.type in NOTES

    @property
    def announces_prompt(self) -> bool:
        return self.is_event(*_PROMPT_EVENTS)

    @property
    def text(self) -> str:
        """Of a message, or of an event that repeats one."""
        return lenient(self.payload, "message", str) or content_text(self.payload.get("content"))


def read_line(record: Json) -> Line:
    """Very early versions wrote the header and the items bare, with no envelope."""
    if "payload" not in as_object(record, "a line"):
        if "record_type" in record:
            return Line("world_state", None, record)
        if "type" not in record and "id" in record:
            return Line("session_meta", None, record)
        if record.get("type") in _EARLY_ITEMS:
            return Line("response_item", record["type"], record)
    kind = required(record, "type", str)
    if kind == "inter_agent_communication":
        item = {**required(record, "payload", dict), "type": "agent_message"}
        return Line("response_item", "agent_message", item)
    if kind not in _TYPES:
        return Line(kind, None, record)
    payload = required(record, "payload", dict)
    if kind == "event_msg" and payload.get("type") == "item_completed":
        payload = required(payload, "item", dict)
    named = kind in ("response_item", "event_msg")
    return Line(kind, required(payload, "type", str) if named else None, payload)


def is_known(record: Json) -> bool:
    return lenient(record, "type", str) in _TYPES and bool(lenient(record, "payload", dict))


def start_in_early_form(records: Sequence[JsonObject]) -> bool:
    if not records or not {"id", "timestamp"} <= records[0].keys() <= _EARLY_HEADER_KEYS:
        return False
    if "instructions" in records[0] and UUID.fullmatch(str(records[0]["id"])):
        return True
    return any("record_type" in each or each.get("type") in _EARLY_ITEMS for each in records[1:3])


def call_id_of(ending: Line) -> str | None:
    return lenient(ending.payload, "call_id", str) or lenient(ending.payload, "id", str)


def reports_failure(ending: Line) -> bool:
    payload = ending.payload
    failed = payload.get("success") is False or payload.get("status") in ("failed", "declined")
    result = lenient(payload, "result", dict) or {}
    failed |= "Err" in result or lenient(result.get("Ok", result), "isError", bool) is True
    return failed or bool(lenient(payload, "exit_code", int))
