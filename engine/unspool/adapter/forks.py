"""The optional interfaces for going on from a step: forks, restores and sessions."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import is_
from pathlib import Path
from typing import NamedTuple

from unspool.adapter.threads import Contents, ThreadView, contents_of
from unspool.errors import Refusal
from unspool.model.message import Message
from unspool.model.origin import Origin
from unspool.model.run_state import RunState
from unspool.replay.timeline import Frame, snapshot_of
from unspool.slices import Sliced
from unspool.values.diff import Change, diff
from unspool.values.equality import common_prefix
from unspool.values.types import MISSING, Json, JsonObject

__all__ = ["Sliced"]


@dataclass(frozen=True)
class Draft:
    """The thread as it should go on: `frame` with the user's edits. Do not change its values."""

    frame: Frame
    # A fresh id of letters, digits and hyphens, or the one that the user asked for.
    id: str
    id_was_chosen: bool
    origin: Origin
    state: Json
    messages: Sequence[Message]
    # It has the system prompt and model to use.
    run: RunState
    # For a side chat: the history that the model is told. `messages` then holds only new ones.
    context: Sequence[Message] = ()
    working_directories: Sequence[str] | None = None
    # If not, `working_directories` are inherited, or the session's.
    directories_were_chosen: bool = False

    @property
    def source(self) -> ThreadView:
        return ThreadView(self.frame.timeline)

    @property
    def base(self) -> Contents:
        """The frame's own values, before the edits."""
        return contents_of(snapshot_of(self.frame))

    @property
    def state_changes(self) -> list[Change]:
        return list(diff(self.base.state, self.state))

    @property
    def unchanged_messages(self) -> int:
        """How many messages at the start are the frame's own, untouched."""
        return common_prefix(self.base.messages, self.messages, is_)

    @property
    def run_changes(self) -> JsonObject:
        """The edits to `system_prompt` and `model`."""
        edited = {"system_prompt": self.run.system_prompt, "model": self.run.model}
        return {key: value for key, value in edited.items() if value != getattr(self.base.run, key)}


class Written(NamedTuple):
    """A fork's content, and what reading it back must give. If it does not, nothing is saved."""

    data: bytes
    id: str
    # How to continue from it. Quote anything in a command with `shlex.quote`.
    resume: str
    # Left out where the format holds no state to compare, as when that is derived from messages.
    state: Json = MISSING
    # Compared by role, text and calls. None for a request, which is not a log and is not read back.
    messages: Sequence[Message] | None = None
    # What the format cannot carry, a sentence each.
    losses: Sequence[str] = ()


class Forks:
    """A format that forks can be written in. Implement `write_fork`, or its sliced twin."""

    # Whether the runtime can continue from such a fork, which makes it the dialog's first choice.
    resumes = True
    # Whether a fork can have another state than its source.
    edits_state = True
    # What the runtime does with a tool call that a fork leaves without a result.
    unanswered_call = (
        "It stays pending for your agent to run; a model may refuse to go on without it"
    )

    def fork_refusal(self, source: ThreadView) -> str | None:
        """Why `source` cannot be forked to this format; None if it can."""
        return None

    def fork_point(self, source: ThreadView, step: int) -> tuple[ThreadView, int]:
        """Where a fork at this step must be cut, if the step only reports another thread's work."""
        return source, step

    def fork_file_name(self, draft: Draft) -> str:
        """The name of a fork whose place the user did not choose. Never from an id in the log."""
        return f"{draft.id}.json"

    def write_fork(self, draft: Draft, path: Path) -> Written:
        """The content of a fork to be saved at `path`. This writes nothing."""
        raise Refusal("this format writes no forks")

    def write_fork_in_slices(self, draft: Draft, path: Path) -> Sliced[Written]:
        """In place of `write_fork`, for a fork that can be too long to write between two keys."""
        yield 0.0
        return self.write_fork(draft, path)


class ForkCaveats(ABC):
    """A format whose threads lose something in any fork."""

    @abstractmethod
    def fork_caveats(self, source: ThreadView) -> Iterable[str]: ...


class Restoration(NamedTuple):
    """New content for `path`, bytes to append to it, or an `action` for the user to send."""

    path: Path | None = None
    data: bytes = b""
    append: bool = False
    action: JsonObject | None = None
    # As in `Written`: what the changed file must read back as.
    state: Json = None
    messages: Sequence[Message] | None = None
    notes: Sequence[str] = ()


class Restores(ABC):
    """A format whose threads can be taken back to a step in their own file."""

    @abstractmethod
    def restore(self, draft: Draft) -> Restoration:
        """How to take the thread back to the draft. This writes nothing."""


class ChatRules(NamedTuple):
    """A chat's session. None means that the log does not say, so that the rule does not apply."""

    session: str
    chats: Sequence[str] | None = None
    session_directories: Sequence[str] | None = None
    chat_directories: Sequence[str] | None = None
    # The agent's capabilities, in the Agent Host Protocol's form.
    capabilities: JsonObject | None = None


class Sessions(ABC):
    """A format whose chats belong to sessions, which have rules for starting new ones."""

    @abstractmethod
    def chat_rules(self, source: ThreadView, threads: Iterable[ThreadView]) -> ChatRules | None:
        """What the log says about the session of `source`."""
