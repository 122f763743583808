"""unspool: open, replay, fork and record the logs of AI agent runs.

Only what `__all__` lists is public; docs/python.md says which of their members are.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unspool.errors import UnspoolError
from unspool.version import __version__

if TYPE_CHECKING:
    from unspool.api import blame, compare, fork, search, why
    from unspool.branching.chats import create_chat
    from unspool.dialects import to_provider
    from unspool.model.ahp import ChatSource, CreateChatParams
    from unspool.model.checkpoint import Checkpoint, CustomMessage, CustomMessageRegistry
    from unspool.model.message import Message, ToolCall
    from unspool.model.run_state import RunState
    from unspool.model.tirea import Thread, TrackedPatch
    from unspool.recording.recorder import Recorder
    from unspool.recording.tool import tool
    from unspool.replay.step import Step
    from unspool.replay.timeline import Frame, Timeline
    from unspool.workspace.log import Log
    from unspool.workspace.log import open_log as open

__all__ = [
    "ChatSource",
    "Checkpoint",
    "CreateChatParams",
    "CustomMessage",
    "CustomMessageRegistry",
    "Frame",
    "Log",
    "Message",
    "Recorder",
    "RunState",
    "Step",
    "Thread",
    "Timeline",
    "ToolCall",
    "TrackedPatch",
    "UnspoolError",
    "__version__",
    "blame",
    "compare",
    "create_chat",
    "fork",
    "open",
    "search",
    "to_provider",
    "tool",
    "why",
]

# Loaded on first use, so that an agent that only records imports only the recorder.
_MODULES = {
    "ChatSource": "model.ahp",
    "Checkpoint": "model.checkpoint",
    "CreateChatParams": "model.ahp",
    "CustomMessage": "model.checkpoint",
    "CustomMessageRegistry": "model.checkpoint",
    "Frame": "replay.timeline",
    "Log": "workspace.log",
    "Message": "model.message",
    "Recorder": "recording.recorder",
    "RunState": "model.run_state",
    "Step": "replay.step",
    "Thread": "model.tirea",
    "Timeline": "replay.timeline",
    "ToolCall": "model.message",
    "TrackedPatch": "model.tirea",
    **dict.fromkeys(("blame", "compare", "fork", "search", "why"), "api"),
    "create_chat": "branching.chats",
    "open": "workspace.log",
    "to_provider": "dialects",
    "tool": "recording.tool",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'unspool' has no attribute {name!r}")
    module = import_module(f"unspool.{_MODULES[name]}")
    globals()[name] = value = getattr(module, "open_log" if name == "open" else name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
