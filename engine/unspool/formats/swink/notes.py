"""What the readers tell the fold about a step."""

from collections.abc import Sequence
from typing import NamedTuple

from unspool.formats.swink.files import Kind
from unspool.model.message import Message
from unspool.values.types import JsonObject

STATE_NOT_SAVED = "swink did not save the state at this point"


class Said(NamedTuple):
    """A message joins the conversation."""

    message: Message
    # The order names it a second time.
    is_repeat: bool = False
    # The thread has had it before, so its tokens are in the totals.
    is_counted: bool = False
    # The state changed at some unknown step from here on.
    state_unknown: bool = False


class Aside(NamedTuple):
    """A record that is shown, but is no part of what swink restores."""

    label: str
    message: Message | None = None
    was_paid_for: bool = False


class Cut(NamedTuple):
    """The conversation does not extend the one before, and becomes `messages`."""

    messages: tuple[Message, ...]
    dropped: int
    added: int
    # Only its end was taken off.
    went_back: bool


class Saved(NamedTuple):
    """A checkpoint or a session's state line. `ops` take the previous state to its own."""

    kind: Kind
    # No damage casts doubt on it.
    is_whole: bool
    id: str = ""
    # Its file holds other checkpoints too.
    is_joined: bool = False
    ops: Sequence[JsonObject] = ()
    # The conversation, if the file holds earlier messages with other cache hints.
    messages: tuple[Message, ...] | None = None
    # The calls answered since the state was last saved.
    call_ids: tuple[str, ...] = ()


class Noted(NamedTuple):
    """A session's entry, or a line of an unknown kind."""

    moved: bool = False
