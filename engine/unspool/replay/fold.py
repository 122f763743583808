"""What replay asks of a format: how a record edits the document, and how to describe it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from unspool.model.request import Request
from unspool.replay.doc import Doc
from unspool.values.types import Json, JsonObject

if TYPE_CHECKING:
    from unspool.model.content import Block

_TYPE_KEYS = ("type", "kind", "subtype", "entry_type", "event", "op")
_HOLD_CHANGES = ("ops", "edits", "patch", "state", "snapshot", "changes", "replacement_history")
_SPEAKS_OF_CHANGE = re.compile(
    "state|patch|snapshot|roll(ed)?.?back|revert|rewind|restore|undo|compact|truncat|reset|"
    "clear|delet|remov|replac|edit|file|todo|plan",
    re.IGNORECASE,
)

# The actor of the steps that unspool adds itself: a fork's edits, a restore, the end of a run.
OWN_ACTOR = "unspool"


@dataclass
class Description:
    """A step in words. Times are RFC 3339."""

    summary: str
    time: str | None = None
    actor: str | None = None
    # The tools that the step calls, answers for, or writes on behalf of.
    tools: Sequence[str] = ()
    # The call that the step answers, or that the log names as the cause of its writes.
    call_id: str | None = None
    # What a text search looks at: texts, arguments, results and written values. For a step with no
    # hint, every word of it must stand in the record itself. A delta gives just its new text.
    content: Sequence[Json] = ()
    # What about this step is a guess, such as its place in the order.
    inferred: str | None = None
    # Further facts for the Step pane, by label. A value with the label "diff" is a unified diff.
    details: JsonObject = field(default_factory=dict)
    # The end of the summary, if it sets a whole object or array: that hides what changed.
    overwrite: str | None = None
    # The step tells of tokens or cost, and of nothing else. No two runs spend alike.
    only_counts: bool = False
    # Names what a delta adds to, since several texts can arrive at once. None: as the one before.
    stream: str | None = None
    # How long the step's work took, where the log says: a model's answer, or a tool's run.
    seconds: float | None = None
    # By call id, for a step with several results: when each came, if the log says.
    result_times: JsonObject = field(default_factory=dict)
    # The step as a person should read it, in place of `content`. For a result, without its call.
    blocks: Sequence["Block"] = ()


class Interruption(NamedTuple):
    """The hint of a step that the engine adds itself: a damaged record, or a marker."""

    kind: int
    text: str


class RequestSource(Protocol):
    """The reader of a thread, which knows where its log keeps the requests."""

    def request(self, record: Json, hint: Any, /) -> Request | None: ...


class Fold(ABC):
    """The part of a format that replay needs."""

    name: str
    # Top-level keys of the state that belong to the runtime. A trailing * matches any ending.
    reserved_keys: tuple[str, ...] = ()
    # Keys of a record that only say whose it is, and that the fold never reads.
    routing_keys: tuple[str, ...] = ()
    # Whether each user message starts a turn. If not, the fold calls `begin_turn` itself.
    turns_start_at_user_messages = True
    # Whether the fold sets every field of the run state, so that frames fill in none of them.
    folds_whole_run_state = False
    # If not, the hint holds all that `fold` needs, and replay passes it None for the record.
    folds_records = True
    # If not, a call is saved together with its result, so their times are not how long it took.
    times_tools = True
    keyframe_interval = 1000
    # The `NamedTuple` and `Enum` classes in the reader's hints, which are otherwise JSON or tuples.
    hint_types: tuple[type, ...] = ()

    @abstractmethod
    def fold(self, doc: Doc, record: Json, hint: Any, /) -> int:
        """Edit `doc` as `record` says, and return the step's kind.

        This runs again at every seek, so it may depend only on its arguments, and must change
        neither `record` nor `hint`. If it raises, its edits are undone and the step is an error.
        """

    @abstractmethod
    def describe(self, record: Json, hint: Any, /) -> Description: ...

    def may_change_state(self, record: Json) -> bool:
        """For a record that `fold` did not know: whether frames from here on may lack its effect.

        By default that goes by the words in its type and in its keys.
        """
        holders = [record, *record.values()] if type(record) is dict else []
        members = [pair for each in holders if type(each) is dict for pair in each.items()]
        names = [value for key, value in members if key in _TYPE_KEYS and type(value) is str]
        is_named_so = any(_SPEAKS_OF_CHANGE.search(name[:200]) for name in names)
        return is_named_so or any(key in _HOLD_CHANGES for key, _ in members)

    def redact(self, record: Json) -> Json:
        """The record as it may be shown or written: with its secrets masked."""
        return record

    def redact_text(self, text: str) -> str:
        """The same for a damaged line, which cannot be parsed."""
        return text

    def state_ops(self, record: Json, hint: Any, /) -> list[JsonObject] | None:
        """All that the record does to the state, if it says so in RFC 6902 ops. Speeds up blame."""
        return None
