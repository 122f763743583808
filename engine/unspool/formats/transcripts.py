"""What the transcripts of coding agents share: a derived state, edits as diffs, and forks."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from unspool.errors import Refusal, SourceError
from unspool.formats.base import Format
from unspool.formats.writing import Draft
from unspool.model.message import Message, ToolCall
from unspool.replay.doc import Doc, Splice
from unspool.replay.fold import Description
from unspool.replay.frame import snapshot_of
from unspool.replay.history import History
from unspool.replay.timeline import Timeline
from unspool.sources.open_file import OpenFile
from unspool.sources.sample import Sample, growing_samples
from unspool.values.codec import dumps
from unspool.values.equality import equal
from unspool.values.fields import lenient
from unspool.values.preview import clip, one_line, preview
from unspool.values.types import MISSING, Json, JsonObject

UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
TITLE_WIDTH = 80
_LINES_SAMPLED_FOR_A_TITLE = 30
_TERMINAL_STYLES = re.compile(r"\x1b\[[0-9;]*m")
_TAGS = re.compile(r"</?[a-z][a-z_ -]*>")


class Transcript(Format):
    """A log of messages with no state of its own, which only its own tool can continue."""

    resumes = True
    edits_state = False
    turns_start_at_user_messages = False

    def fork_refusal(self, source: Timeline) -> str | None:
        if source.format == self.name:
            return None
        return f"a {self.name} fork is a copy of a {self.name} transcript, and this is not one"

    def fork_caveats(self, source: Timeline) -> Iterable[str]:
        return ["Files that the agent changed are not restored to how they were at this step."]


def shows_enough(sample: Sample, first_prompt: Callable[[Sample], str | None]) -> bool:
    """A file in a folder may only get listed, so its sample should reach a prompt for a title."""
    if sample.named or sample.complete or len(sample.records) >= _LINES_SAMPLED_FOR_A_TITLE:
        return True
    return first_prompt(sample) is not None


def first_records(path: Path) -> list[JsonObject]:
    """The first few objects of a file that may be anything, or gone."""
    try:
        file = OpenFile(path)
        try:
            samples = growing_samples(file, named=False)
            return next(each for each in samples if each.records or each.complete).objects
        finally:
            file.release()
    except SourceError:
        return []


# The derived state


class FileEdit(NamedTuple):
    path: str
    # created, updated or deleted
    change: str


def start_state(doc: Doc, plan_key: str) -> None:
    doc.state.set((), {plan_key: [], "files": {}})
    doc.scratch.set((), {"waiting": {}})


def set_fact(doc: Doc, key: str, value: Json) -> None:
    """Logs repeat their facts on every line; only a change is a write."""
    if value is not None and not equal(doc.state.get((key,), MISSING), value):
        doc.state.set((key,), value)


def set_model(doc: Doc, model: str | None) -> None:
    if model and model != doc.run.model:
        doc.update_run(model=model)
        set_fact(doc, "model", model)


def set_status(doc: Doc, status: str) -> None:
    if status != doc.run.status:
        doc.update_run(status=status)


def await_result(doc: Doc, call_id: str, tool: str, edits: Iterable[FileEdit] = ()) -> None:
    """The files of `edits` count as touched only once the call has succeeded."""
    doc.scratch.set(("waiting", call_id), [tool, [list(edit) for edit in edits]])
    set_status(doc, "WaitingForTools")


def take_result(doc: Doc, call_id: str, *, failed: bool, change: str | None = None) -> str | None:
    """Returns the tool that was called. Pass `change` if the result knows better than the call."""
    tool, edits = doc.scratch.get(("waiting", call_id), (None, ()))
    doc.scratch.delete(("waiting", call_id))
    for path, expected in () if failed else edits:
        touch_file(doc, FileEdit(path, change or expected))
    if tool is not None:
        set_status(doc, "WaitingForTools" if doc.scratch.get(("waiting",)) else "CallingModel")
    return None if tool is None else str(tool)


def touch_file(doc: Doc, edit: FileEdit) -> None:
    count = doc.state.get(("files", edit.path, "edits"), 0) + 1
    doc.state.set(("files", edit.path), {"last_change": edit.change, "edits": count})


def add_result(doc: Doc, result: Message, in_short: Callable[[str], str]) -> None:
    """`in_short` takes the wrapping off a failed result's text, for the step's error."""
    cause = (in_short(result.content).strip() or "the call failed") if result.is_error else None
    doc.add_message(result, cause)


def stop_waiting(doc: Doc) -> None:
    if doc.scratch.get(("waiting",)):
        doc.scratch.set(("waiting",), {})


# In words


def plain_line(text: str) -> str:
    """One line of text that a tool wrote, without its tags and colours."""
    return one_line(_TAGS.sub(" ", _TERMINAL_STYLES.sub("", text[:2000])))


def in_words(name: str) -> str:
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


def describe_unknown(name: str | None, data: Json) -> Description:
    return Description(
        one_line(f"{name}: {preview(data)}" if name else preview(data)), content=[data]
    )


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
        """Raises `Refusal` for changes that a transcript has no place for."""
        if changes := draft.state_changes:
            raise Refusal(
                f"{clip(changes[0].pointer, 80) or 'the state'} cannot be edited in a {tool} fork, "
                "because its state is derived from the messages: edit or add a message instead, "
                "or fork to unspool"
            )
        before = snapshot_of(draft.frame).messages.value
        wanted = [*draft.context[len(draft.source.context) :], *draft.messages]
        kept, added = wanted[: len(before)], wanted[len(before) :]
        if len(kept) < len(before) or not all(
            old is new or _place_of(old) == _place_of(new)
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


def _place_of(message: Message) -> object:
    return message.role, message.tool_call_id, [call.id for call in message.tool_calls]


def steps_behind_messages(history: History, last: int) -> list[list[int]]:
    """For each message at step `last`, the steps whose records it was made from."""
    doc = Doc(history.snapshot_at(0))
    journal = doc.message_journal = []
    made: list[tuple[Message, list[int]]] = []
    for step in range(1, last + 1):
        history.replay(doc, step - 1, step)
        for splice in journal:
            assert type(splice) is Splice
            removed = made[splice.start : splice.stop]
            known = {id(message): steps for message, steps in removed}
            made[splice.start : splice.stop] = [
                (message, known.get(id(message)) or _steps_with(step, message, removed))
                for message in splice.inserted
            ]
        journal.clear()
    return [steps for _, steps in made]


def _steps_with(step: int, new: Message, removed: list[tuple[Message, list[int]]]) -> list[int]:
    grew_from_one = len(removed) == 1 and removed[0][0].role == new.role == "assistant"
    return [*removed[0][1], step] if grew_from_one else [step]


def fresh_id() -> str:
    from uuid import uuid4

    return str(uuid4())


def id_for_fork(draft: Draft, in_file_name: str | None, tool: str) -> str:
    """These tools find a session by the UUID in its file's name."""
    if not draft.id_was_chosen:
        return in_file_name or fresh_id()
    if not UUID.fullmatch(draft.id):
        raise Refusal(f"the id of a {tool} session must be a UUID, not '{clip(draft.id, 60)}'")
    if in_file_name not in (None, draft.id):
        raise Refusal(f"the id of a {tool} session must be the UUID in its file's name")
    return draft.id


def shared_losses(draft: Draft, tool: str) -> list[str]:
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
