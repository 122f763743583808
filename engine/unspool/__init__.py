"""unspool: open, replay, fork and record the logs of AI agent runs.

Only what `__all__` lists is public; docs/python.md says which of their members are.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unspool.errors import UnspoolError
from unspool.version import __version__

if TYPE_CHECKING:
    from unspool.branching.chats import create_chat
    from unspool.model.chats import ChatSource, CreateChatParams
    from unspool.model.checkpoint import Checkpoint, CustomMessage, CustomMessageRegistry
    from unspool.model.message import Message, ToolCall
    from unspool.model.patch import TrackedPatch
    from unspool.model.run_state import RunState
    from unspool.model.thread import Thread
    from unspool.opening.log import Log
    from unspool.opening.log import open_log as open
    from unspool.recording.recorder import Recorder
    from unspool.replay.frame import Frame
    from unspool.replay.step import Step
    from unspool.replay.timeline import Timeline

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
    "create_chat",
    "open",
]

# Loaded on first use, so that an agent that only records imports only the recorder.
_MODULES = {
    "ChatSource": "model.chats",
    "Checkpoint": "model.checkpoint",
    "CreateChatParams": "model.chats",
    "CustomMessage": "model.checkpoint",
    "CustomMessageRegistry": "model.checkpoint",
    "Frame": "replay.frame",
    "Log": "opening.log",
    "Message": "model.message",
    "Recorder": "recording.recorder",
    "RunState": "model.run_state",
    "Step": "replay.step",
    "Thread": "model.thread",
    "Timeline": "replay.timeline",
    "ToolCall": "model.message",
    "TrackedPatch": "model.patch",
    "create_chat": "branching.chats",
    "open": "opening.log",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'unspool' has no attribute {name!r}")
    module = import_module(f"unspool.{_MODULES[name]}")
    globals()[name] = value = getattr(module, "open_log" if name == "open" else name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
