"""Forks and side chats: a new thread, in a new file, that goes on from a step of another."""

import contextlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from unspool.adapter import Forks, ThreadView
from unspool.adapter.forks import Draft, ForkCaveats, Written
from unspool.adapter.format import Format
from unspool.adapter.threads import timeline_of
from unspool.branching import chats
from unspool.branching.edits import Edits, PendingChoice, clean_cut, pending_calls, with_stand_ins
from unspool.branching.preview import check_reads_back, differences
from unspool.errors import Refusal, UnspoolError
from unspool.model.ahp import FORK, SIDE_CHAT, ChatSource
from unspool.model.message import ToolCall
from unspool.model.origin import Origin
from unspool.replay.faults import explain_fault
from unspool.replay.step import fingerprint
from unspool.replay.timeline import Frame, Timeline, snapshot_of
from unspool.replay.turns import Turn, turns_of
from unspool.slices import Sliced, finish
from unspool.sources.source import Location
from unspool.sources.url import is_database_url
from unspool.storage.folders import identity_of, make_private_folder
from unspool.storage.fork_list import forks_folder, remember_fork, remember_source
from unspool.storage.safe_write import create_file, refusing_os_errors
from unspool.values.types import JsonObject
from unspool.workspace.registry import all_formats, format_named

DEFAULT_FORMAT = "unspool"


@dataclass(frozen=True)
class ForkRequest:
    """What the user asked for: where to cut, the edits, the format and the place to save it."""

    at: int | str = "end"
    # Cut before the step that `at` names, not after it.
    before: bool = False
    edits: Edits = field(default_factory=Edits)
    to: str = DEFAULT_FORMAT
    out: Path | None = None
    id: str | None = None
    pending_calls: PendingChoice = "keep"
    side_chat: bool = False
    selection: JsonObject | None = None
    working_directories: Sequence[str] | None = None


@dataclass(frozen=True)
class ForkDraft:
    """A fork with its cut chosen and its edits applied, not yet written in any format."""

    request: ForkRequest
    draft: Draft
    # The calls that the asked-for cut leaves waiting, whatever was then done about them.
    pending: Sequence[ToolCall]
    warnings: Sequence[str]

    def preview(self) -> list[str]:
        return differences(self.draft.frame, self.draft)

    def plan(self) -> "ForkPlan":
        return finish(self.plan_in_slices())

    def plan_in_slices(self) -> Sliced["ForkPlan"]:
        target = forks_of(self.request.to)
        if self.request.out == Path("-"):
            raise Refusal("a fork is checked and saved as a file, so it cannot go to -; name one")
        path = self.request.out or forks_folder()
        if self.request.out is None or path.is_dir():
            # An id that the user chose may hold anything, and must not choose the folder too.
            name = re.sub(r"[/\\\0]", "_", target.fork_file_name(self.draft))
            path = path / name
        if os.path.lexists(path):
            raise Refusal(f"{path}: already exists, and a fork never overwrites a file")
        try:
            written = yield from target.write_fork_in_slices(self.draft, path.absolute())
        except (UnspoolError, OSError):
            raise
        except Exception as error:
            raise Refusal(f"nothing was written: {explain_fault(error, self.request.to)}") from None
        return ForkPlan(self, path, written)


@dataclass(frozen=True)
class PlannedFork:
    """A fork's content, and the file or database that it is for."""

    drafted: ForkDraft
    path: Location
    written: Written

    @property
    def origin(self) -> Origin:
        return self.drafted.draft.origin

    @property
    def is_log(self) -> bool:
        """Whether the fork can be opened. A request for a runtime cannot."""
        return self.written.messages is not None

    @property
    def warnings(self) -> list[str]:
        return [*self.drafted.warnings, *self.written.losses]

    def to_json(self) -> JsonObject:
        row = {"path": str(self.path), "id": self.written.id, "origin": self.origin.brief()}
        return row | {"resume": self.written.resume, "warnings": self.warnings}


@dataclass(frozen=True)
class ForkPlan(PlannedFork):
    """A fork that is ready to be saved as a file."""

    path: Path

    def save(self, *, remember: bool | None = None) -> Path:
        return finish(self.save_in_slices(remember=remember))

    def save_in_slices(self, *, remember: bool | None = None) -> Sliced[Path]:
        """Check the fork and write it. By default only forks in the data folder are remembered."""
        written, request = self.written, self.drafted.request
        if written.messages is not None:
            expected = (written.id, written.state, written.messages)
            yield from check_reads_back(written.data, self.path.name, request.to, *expected)
        if request.out is None:
            with refusing_os_errors(self.path.parent):
                make_private_folder(self.path.parent)
        create_file(self.path, written.data)
        remember = request.out is None if remember is None else remember
        if self.is_log and (source := self.origin.path) is not None:
            if remember:
                remember_fork(source, self.path, self.origin)
            # The fork is safe by now; without this note it only has no default to compare with.
            with contextlib.suppress(UnspoolError):
                remember_source(self.path, source)
        return self.path


def plan_fork(
    source: Timeline, request: ForkRequest, threads: Collection[Timeline] = ()
) -> ForkPlan:
    """Prepare a fork without saving it. `threads`, the log's others, may hold a session's rules."""
    return draft_fork(source, request, threads).plan()


def fork_targets(source: Timeline) -> list[Format]:
    return [each for each in all_formats() if _refusal(each, source) is None]


def forks_of(format_name: str) -> Forks:
    """A format's fork settings, or the defaults if it writes no forks."""
    format = format_named(format_name)
    return format if isinstance(format, Forks) else Forks()


def _refusal(format: Format, source: Timeline) -> str | None:
    if isinstance(format, Forks):
        try:
            return format.fork_refusal(ThreadView(source))
        except Exception as error:
            return explain_fault(error, format.name)
    return f"unspool does not write {format.name} forks"


def _caveats(source: Timeline) -> list[str]:
    format = format_named(source.format)
    return list(format.fork_caveats(ThreadView(source))) if isinstance(format, ForkCaveats) else []


def draft_fork(source: Timeline, request: ForkRequest, threads: Collection[Timeline]) -> ForkDraft:
    if refusal := _refusal(format_named(request.to), source):
        names = ", ".join(each.name for each in fork_targets(source))
        raise Refusal(f"{refusal}; this thread can be forked to {names}")
    if request.selection is not None and not request.side_chat:
        raise Refusal("only a side chat can have a selection")
    source, step = source.locate(request.at)
    if request.before:
        step = _step_before(source, request.at, step)
    warnings = [] if request.side_chat and source.history.index.model_calls else _caveats(source)
    target = forks_of(request.to)
    thread, inner_step = target.fork_point(ThreadView(source), step)
    if not request.side_chat and (inner := (timeline_of(thread), inner_step)) != (source, step):
        conversations = (source.at(step).messages, inner[0].at(inner[1]).messages)
        request = replace(request, edits=request.edits.renumbered(*conversations))
        source, step = inner
        warnings.append(f"That step is work of '{source.id}', so the cut is at its step {step}.")
    pending = [] if request.side_chat else pending_calls(source.at(step).messages)
    if pending and request.pending_calls == "move":
        step = clean_cut(source.history, step)
    frame = source.at(step)
    turn, directories = _chat_terms(frame, request, threads, warnings)
    if pending:
        warnings.append(_pending_warning(pending, request.pending_calls, step, target))
    if frame.trust != "exact":
        warnings.append(f"The state at step {step} is {frame.trust}: {frame.reason}.")
    return ForkDraft(request, _draft(frame, request, turn, directories), pending, warnings)


def origin_at(frame: Frame, kind: str = FORK) -> Origin:
    source = frame.timeline
    has_name = is_database_url(source.file) or (source.file != "-" and os.path.isfile(source.file))
    path = identity_of(source.file) if has_name else None
    return Origin(source.source_id, frame.step, kind, path, fingerprint(source.history, frame.step))


def _names_a_turn(request: ForkRequest) -> bool:
    return str(request.at).strip().startswith("turn:")


def _step_before(source: Timeline, at: int | str, step: int) -> int:
    if str(at).strip().startswith("turn:"):
        step = chats.check_turn(source, SIDE_CHAT, str(at).strip().removeprefix("turn:")).first
    if step == 0:
        raise Refusal("there is nothing before step 0")
    return step - 1


def _chat_terms(
    frame: Frame, request: ForkRequest, threads: Collection[Timeline], warnings: list[str]
) -> tuple[Turn | None, Sequence[str] | None]:
    """The turn of the cut and the working directories, once the rules for chats are met."""
    source, kind = frame.timeline, SIDE_CHAT if request.side_chat else FORK
    begun = [turn for turn in turns_of(source.history) if turn.first <= frame.step]
    turn = begun[-1] if begun else None
    by_turn = _names_a_turn(request) and not request.before
    rules = chats.rules_for(source, threads)
    # A host that has sessions copies whole turns, whatever step was named.
    by_host = rules is not None and request.to == source.format
    if by_turn:
        turn = chats.check_turn(source, kind, str(request.at).strip().removeprefix("turn:"))
    elif by_host and turn is not None:
        chats.check_turn(source, kind, turn.id)
        if frame.step < turn.last:
            warnings.append(f"The host takes all of turn '{turn.id}', up to step {turn.last}.")
    if request.working_directories is not None and kind == FORK:
        warnings.append(
            "A fork inherits its source's working directories; those given are ignored."
        )
    if not (by_turn or by_host or request.side_chat):
        return turn, None
    return turn, chats.check_session(rules, kind, request.working_directories)


def _draft(
    frame: Frame, request: ForkRequest, turn: Turn | None, directories: Sequence[str] | None
) -> Draft:
    edits, kind = request.edits, SIDE_CHAT if request.side_chat else FORK
    whole_turn = turn is not None and _names_a_turn(request) and not request.before
    messages = edits.messages_from(
        frame.messages[: turn.message_count if turn and whole_turn else None]
    )
    if request.pending_calls == "stand-in":
        messages = with_stand_ins(messages, pending_calls(messages))
    if request.selection is not None:
        ChatSource(kind, frame.timeline.source_id, turn.id if turn else "", request.selection)
    origin = replace(
        origin_at(frame, kind), turn=turn.id if turn else None, selection=request.selection
    )
    context = [*frame.timeline.context, *(messages if request.side_chat else ())]
    return Draft(
        frame,
        request.id
        or f"{'side' if request.side_chat else 'fork'}-{frame.step}-{os.urandom(3).hex()}",
        request.id is not None,
        origin,
        edits.state_from(snapshot_of(frame).state.value),
        (*(() if request.side_chat else messages), *edits.added_messages()),
        edits.run_from(frame.run),
        context,
        directories,
        request.side_chat and request.working_directories is not None,
    )


def _pending_warning(
    calls: Sequence[ToolCall], choice: PendingChoice, step: int, target: Forks
) -> str:
    named = ", ".join(f"{call.id} ({call.name})" for call in calls)
    outcome = {
        "keep": target.unanswered_call,
        "move": f"The cut was moved to step {step}",
        "stand-in": "A labelled stand-in result was added",
    }[choice]
    return f"The cut leaves tool call {named} unanswered. {outcome}."
