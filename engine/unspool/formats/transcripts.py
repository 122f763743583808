"""What the formats of coding agents share: a state derived from tool calls, summaries and forks."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from unspool.adapter import Doc, Draft, Forks, Format, Lists, Message, Sample, ThreadView, ToolCall
from unspool.adapter.forks import ForkCaveats
from unspool.adapter.format import SpansFiles
from unspool.errors import Refusal
from unspool.values.codec import dumps
from unspool.values.equality import equal
from unspool.values.fields import lenient
from unspool.values.preview import clip, one_line
from unspool.values.types import MISSING, Json, JsonObject

UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
TITLE_WIDTH = 80
_LINES_SAMPLED_FOR_A_TITLE = 30
_TERMINAL_STYLES = re.compile(r"\x1b\[[0-9;]*m")
_TAGS = re.compile(r"</?[a-z][a-z_ -]*>")


class Transcript(Format, Lists, SpansFiles, Forks, ForkCaveats):
    """A log of messages with no state of its own, which only its own tool can continue."""

    resumes = True
    edits_state = False
    turns_start_at_user_messages = False

    def fork_refusal(self, source: ThreadView) -> str | None:
        if source.format == self.name:
            return None
        return f"a {self.name} fork is a copy of a {self.name} transcript, and this is not one"

    def fork_caveats(self, source: ThreadView) -> Iterable[str]:
        return ["Files that the agent changed are not restored to how they were at this step."]


def shows_enough(sample: Sample, first_prompt: Callable[[Sample], str | None]) -> bool:
    """Whether the sample is long enough to stop reading.

    A file in a folder may only get listed, so its sample should reach a prompt to use as a title.
    """
    if sample.named or sample.complete or len(sample.records) >= _LINES_SAMPLED_FOR_A_TITLE:
        return True
    return first_prompt(sample) is not None


# The derived state


class FileEdit(NamedTuple):
    path: str
    # created, updated or deleted
    change: str


def start_state(doc: Doc, plan_key: str) -> None:
    doc.state.set((), {plan_key: [], "files": {}})


def set_if_changed(doc: Doc, key: str, value: Json) -> None:
    """Set a key of the state if the value is known and new. Logs repeat it on every line."""
    if value is not None and not equal(doc.state.get((key,), MISSING), value):
        doc.state.set((key,), value)


def set_model(doc: Doc, model: str | None) -> None:
    if model and model != doc.run.model:
        doc.update_run(model=model)
        set_if_changed(doc, "model", model)


def touch_file(doc: Doc, edit: FileEdit) -> None:
    """Count an edit in the state's list of files."""
    count = doc.state.get(("files", edit.path, "edits"), 0) + 1
    doc.state.set(("files", edit.path), {"last_change": edit.change, "edits": count})


def add_result(doc: Doc, result: Message, unwrap: Callable[[str], str]) -> None:
    """Append a tool's result. If it failed, `unwrap` turns its text into the step's error."""
    cause = (unwrap(result.content).strip() or "the call failed") if result.is_error else None
    doc.add_message(result, cause)


# Summaries


def plain_line(text: str) -> str:
    """One line of text that a tool wrote, without its tags and colours."""
    return one_line(_TAGS.sub(" ", _TERMINAL_STYLES.sub("", text[:2000])))


def readable_name(name: str) -> str:
    return one_line(name.replace("_", " ").replace("-", " "), 60)


def plan_summary(items: Json, text_key: str) -> str:
    listed = items if type(items) is list else []
    statuses = [lenient(item, "status", str) for item in listed]
    summary = f"{statuses.count('completed')} of {len(listed)} done"
    if "in_progress" in statuses:
        summary += f", now: {lenient(listed[statuses.index('in_progress')], text_key, str)}"
    return one_line(summary)


def tokens_summary(counts: Iterable[tuple[Json, str]]) -> str:
    """Counts with their labels, leaving out those that the log does not give."""
    known = ((count, label) for count, label in counts if type(count) is int and count < 2**64)
    return " · ".join(f"{count:,} {label}" for count, label in known)


def diff_size(diff: str) -> str:
    """`+3 −1`, for a diff whose files each start with a `---` and a `+++` line."""
    files = len(re.findall(r"^--- .*\n\+\+\+ ", diff, re.MULTILINE))
    added, removed = (f"\n{diff}".count(f"\n{sign}") - files for sign in "+-")
    return f"+{added} −{removed}"


# Forks


class ForkedMessages(NamedTuple):
    """How a draft's conversation differs from that of its frame."""

    kept: Sequence[Message]
    # New texts, by position in `kept`.
    edits: dict[int, str]
    added: Sequence[Message]
    # The calls that have new arguments, by the position of their message.
    calls: dict[int, list[ToolCall]]

    @classmethod
    def of(cls, draft: Draft, tool: str) -> "ForkedMessages":
        """Compare the two. Raises `Refusal` for changes that a transcript has no place for."""
        if changes := draft.state_changes:
            raise Refusal(
                f"{clip(changes[0].pointer, 80) or 'the state'} cannot be edited in a {tool} fork, "
                "because its state is derived from the messages: edit or add a message instead, "
                "or fork to unspool"
            )
        before = draft.base.messages
        wanted = [*draft.context[len(draft.source.context) :], *draft.messages]
        kept, added = wanted[: len(before)], wanted[len(before) :]
        if len(kept) < len(before) or not all(
            old is new or _identity(old) == _identity(new)
            for old, new in zip(before, kept, strict=True)
        ):
            raise Refusal(f"a {tool} fork can change the text of messages, but not their order")
        if any(message.role not in ("user", "tool") for message in added):
            raise Refusal(f"only prompts and tool results can be added to a {tool} fork")
        edits = {
            at: new.content for at, new in enumerate(kept) if new.content != before[at].content
        }
        for at, text in edits.items():
            if not (text.strip() or kept[at].role == "tool" or (kept[at].tool_calls and not text)):
                raise Refusal(f"message {at} cannot be left blank in a {tool} fork")
        changed = (
            (at, [call for call in new.tool_calls if call not in before[at].tool_calls])
            for at, new in enumerate(kept)
            if new is not before[at]
        )
        return cls(kept, edits, added, {at: calls for at, calls in changed if calls})


def _identity(message: Message) -> object:
    return message.role, message.tool_call_id, [call.id for call in message.tool_calls]


def fresh_id() -> str:
    from uuid import uuid4

    return str(uuid4())


def id_for_fork(draft: Draft, in_file_name: str | None, tool: str) -> str:
    """The UUID of the new session. These tools find a session by the one in its file's name."""
    if not draft.id_was_chosen:
        return in_file_name or fresh_id()
    if not UUID.fullmatch(draft.id):
        raise Refusal(f"the id of a {tool} session must be a UUID, not '{clip(draft.id, 60)}'")
    if in_file_name not in (None, draft.id):
        raise Refusal(f"the id of a {tool} session must be the UUID in its file's name")
    return draft.id


def shared_losses(draft: Draft, tool: str) -> list[str]:
    """What the draft asks for that no transcript can hold, a sentence each."""
    losses = []
    if draft.origin.kind == "sideChat":
        losses.append(f"{tool} has no side chats, so the history is part of the new session.")
    if draft.origin.selection is not None:
        losses.append("The selected text is not carried; quote it in your message.")
    if draft.working_directories is not None:
        losses.append(f"The working directories are not carried; give them to {tool} itself.")
    return losses


def as_json_lines(lines: Iterable[JsonObject]) -> bytes:
    return b"".join(dumps(line).encode() + b"\n" for line in lines)
