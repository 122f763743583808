"""What passes between the code that forks and restores, and a format's writer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unspool.model.message import Message
from unspool.model.origin import Origin
from unspool.model.run_state import RunState
from unspool.replay.frame import Frame, snapshot_of
from unspool.replay.timeline import Timeline
from unspool.values.diff import Change, diff
from unspool.values.types import Json, JsonObject


@dataclass(frozen=True)
class Draft:
    """The thread as it should go on: `frame` with the user's edits. Treat the values as read only.

    Added messages have no native form. `run` has the system prompt and model to use.
    """

    frame: Frame
    # A fresh id of letters, digits and hyphens, or the one that the user asked for.
    id: str
    id_was_chosen: bool
    origin: Origin
    state: Json
    messages: Sequence[Message]
    run: RunState
    # For a side chat: the history that the model is told. `messages` then holds only new ones.
    context: Sequence[Message] = ()
    working_directories: Sequence[str] | None = None
    # If not, `working_directories` are inherited, or the session's.
    directories_were_chosen: bool = False

    @property
    def source(self) -> Timeline:
        return self.frame.timeline

    @property
    def state_changes(self) -> list[Change]:
        return list(diff(snapshot_of(self.frame).state.value, self.state))

    @property
    def unchanged_messages(self) -> int:
        """How many messages at the start are the frame's own, untouched."""
        pairs = zip(snapshot_of(self.frame).messages.value, self.messages, strict=False)
        count = 0
        for old, new in pairs:
            if old is not new:
                break
            count += 1
        return count

    @property
    def run_changes(self) -> JsonObject:
        """The edits to `system_prompt` and `model`."""
        before = snapshot_of(self.frame).run
        edited = {"system_prompt": self.run.system_prompt, "model": self.run.model}
        return {key: value for key, value in edited.items() if value != getattr(before, key)}


@dataclass(frozen=True)
class Written:
    """A fork's content, and what reading it back must give."""

    data: bytes
    id: str
    # How to continue from it. Quote anything in a command with `shlex.quote`.
    resume: str
    # MISSING if the format holds no state to compare, as where it is derived from the messages.
    state: Json
    # Compared by role, text and calls. None for a request, which is not a log and is not read back.
    messages: Sequence[Message] | None
    # What the format cannot carry, a sentence each.
    losses: Sequence[str] = ()


@dataclass(frozen=True)
class Restoration:
    """New content for `path`, bytes to append to it, or an `action` for the user to send."""

    path: Path | None = None
    data: bytes = b""
    append: bool = False
    action: JsonObject | None = None
    # As in `Written`: what the changed file must read back as.
    state: Json = None
    messages: Sequence[Message] | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class ChatRules:
    """A chat's session. None means that the log does not say, so that the rule does not apply."""

    session: str
    chats: Sequence[str] | None = None
    session_directories: Sequence[str] | None = None
    chat_directories: Sequence[str] | None = None
    # The agent's capabilities, in the Agent Host Protocol's form.
    capabilities: JsonObject | None = None
