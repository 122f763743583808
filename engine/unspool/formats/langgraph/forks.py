"""Forks: a new database with one checkpoint and all that LangGraph needs to resume from it.

LangGraph resumes only from a checkpoint. A cut among the writes of a superstep moves on to the
checkpoint that applied them, and the user's edits move with it.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from unspool.adapter import BadRecord, Draft, Message, ThreadView, Written, lenient
from unspool.adapter.servers import server_reader_of
from unspool.dialects import langchain
from unspool.dialects.langchain import is_message, message_id
from unspool.errors import PatchError, Refusal, SourceError
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.blobs import Decoder, as_blob, members, why_opaque
from unspool.formats.langgraph.checkpoints import (
    FORK_KEY,
    Checkpoint,
    CheckpointInfo,
    Namespace,
    Values,
    are_numbers,
    branch_id,
    enclosing,
    read_body,
    read_metadata,
)
from unspool.formats.langgraph.database import Blob, Database, Replacement, WriteRow
from unspool.formats.langgraph.edits import CheckpointEditor
from unspool.formats.langgraph.postgres import Mirror, PostgresReader
from unspool.formats.langgraph.steps import added_message
from unspool.model.detached import evolve, peek
from unspool.model.origin import Origin
from unspool.values.codec import dumps, loads
from unspool.values.diff import diff_ops
from unspool.values.equality import equal
from unspool.values.fields import as_object
from unspool.values.pointer import parse_pointer
from unspool.values.types import Json, JsonObject


@dataclass
class _Cut:
    """The checkpoint that a fork ends with, and what is to be changed in it."""

    checkpoint: str
    # The checkpoint's state as it is saved, and as the fork should have it.
    saved: JsonObject
    wanted: JsonObject
    conversation: str | None
    # The cut comes after an interrupt, so the fork should show the question.
    is_interrupted: bool
    ends_in_new_user_message: bool
    losses: list[str]
    is_final: bool


def write_fork(draft: Draft, path: Path) -> Written:
    new_thread = draft.id if draft.id_was_chosen else draft.source.metadata["thread_id"]
    return _write(draft, new_thread, path)


def write_server_fork(draft: Draft, name: str) -> Written:
    """The fork as a file would hold it, from which `postgres_forks` takes its rows."""
    return _write(draft, draft.id, name)


def _write(draft: Draft, new_thread: str, place: Path | str) -> Written:
    """`place` is the path of the fork's file, or the name of its database."""
    source, cut = draft.source, _cut_of(draft)
    thread, namespace = source.metadata["thread_id"], source.metadata["checkpoint_ns"]
    try:
        with _rows_of(source) as database:
            selection = _Selection(database, thread, namespace, cut)
            if isinstance(place, str):
                _check_fits_server(database, selection)
            elif isinstance(database, Mirror):
                _check_fits_file(database, selection)
            blob, metadata = database.checkpoint(selection.target.row)
            is_javascript = _is_from_javascript(blob)
            edited = Replacement(
                selection.target.row,
                _fork_metadata(metadata, selection.target.info, cut, draft.origin),
                None if equal(cut.saved, cut.wanted) else _edited(blob, metadata, cut),
            )
            rows = (each.row for each in selection.checkpoints())
            data = database.copy(rows, selection.writes(), new_thread, edited)
    except (SourceError, BadRecord, UnicodeEncodeError) as error:
        raise Refusal(f"{source.file}: its checkpoints cannot be copied: {error}") from None
    items = lenient(cut.wanted, cut.conversation, list) if cut.conversation else None
    messages = [langchain.read(item) for item in items or ()]
    if is_javascript:
        resume = _how_to_resume_in_javascript(place, new_thread, cut)
    else:
        resume = _how_to_resume(place, new_thread, cut, as_replay=selection.needs_replay())
    return Written(data, branch_id(new_thread, namespace), resume, cut.wanted, messages, cut.losses)


@contextmanager
def _rows_of(source: ThreadView) -> Iterator[Database]:
    if isinstance(reader := server_reader_of(source), PostgresReader):
        with reader.mirror.lock:
            yield reader.mirror
    else:
        with Database.open(Path(source.file)) as database:
            yield database


def _check_fits_file(mirror: Mirror, selection: "_Selection") -> None:
    """A file's checkpoint has one encoding, where a server has one for each channel."""
    for checkpoint in selection.checkpoints():
        blob, _ = mirror.checkpoint(checkpoint.row)
        values = members(members(blob.data)["channel_values"]) if blob.encoding == "msgpack" else {}
        for channel, packed in values.items():
            if (encoding := as_blob(packed).encoding) != "msgpack":
                what = why_opaque(encoding) or f"in the encoding '{encoding}'"
                raise Refusal(
                    f"the channel '{channel}' is {what}, and cannot be moved to an SQLite file; "
                    "fork to a database, with --out postgresql://…"
                )


def _check_fits_server(database: Database, selection: "_Selection") -> None:
    for checkpoint in selection.checkpoints():
        encoding, data = database.checkpoint(checkpoint.row)[0]
        packed = members(data).get("channel_versions") if encoding == "msgpack" else None
        if packed is None or are_numbers(as_object(Decoder().unpack(packed).value, "a checkpoint")):
            what = why_opaque(encoding) or "not in the form that Python's savers write now"
            raise Refusal(f"the checkpoints are {what}, so they can be forked only to a file")


class _Selection:
    """The rows of a fork: those on the way to the cut, in its namespace and each one around it."""

    def __init__(self, database: Database, thread: str, namespace: str, cut: _Cut) -> None:
        self._spaces = _namespaces_of(database, thread)
        self._keeps_interrupt = cut.is_interrupted
        self.target = self._find(namespace, cut.checkpoint)
        outer = [self._find(*place) for place in enclosing(namespace, self.target.info)]
        # The last checkpoint to keep, by namespace.
        self._ends = {checkpoint.row.namespace: checkpoint for checkpoint in [self.target, *outer]}
        # The checkpoint that follows each of the others.
        self._following: dict[Checkpoint, Checkpoint] = {}
        for end in self._ends.values():
            lineage = end.lineage()
            self._following.update(pairwise(lineage))
        # The checkpoints of subgraphs that ran before the cut.
        self._subgraphs: set[Checkpoint] = set()
        for space in self._spaces.values():
            for checkpoint in space.checkpoints.values() if space.name not in self._ends else ():
                self._add_if_called_before_cut(checkpoint)

    def checkpoints(self) -> list[Checkpoint]:
        return [*self._following, *self._ends.values(), *self._subgraphs]

    def writes(self) -> list[WriteRow]:
        return [row for checkpoint in self.checkpoints() for row in self._writes_of(checkpoint)]

    def needs_replay(self) -> bool:
        """Whether a subgraph keeps one history over all its calls, under a name with no task id.

        A plain resume would take that history's finished run for the call that is due.
        """
        inner = (checkpoint.row.namespace for checkpoint in self._subgraphs)
        return len(self._ends) == 1 and any(":" not in namespace for namespace in inner)

    def _writes_of(self, checkpoint: Checkpoint) -> Iterator[WriteRow]:
        following = self._following.get(checkpoint)
        for row in self._spaces[checkpoint.row.namespace].writes[checkpoint.id].values():
            if checkpoint in self._subgraphs or self._tasks_are_on_branch(checkpoint):
                yield row
            elif following is None:
                # With its results kept, the node would not run again and edits would be ignored.
                if self._keeps_interrupt and row.channel == channels.INTERRUPT:
                    yield row
            elif row.channel in following.info.deltas:
                yield row

    def _tasks_are_on_branch(self, checkpoint: Checkpoint) -> bool:
        """Whether the checkpoint's tasks belong to this branch, and not to an abandoned one."""
        following = self._following.get(checkpoint)
        if following is None:
            return False
        return following.info.source in ("loop", None) or following is checkpoint.successor()

    def _add_if_called_before_cut(self, checkpoint: Checkpoint) -> None:
        around = enclosing(checkpoint.row.namespace, checkpoint.info)
        place = next((place for place in around if place[0] in self._ends), None)
        caller = self._spaces[place[0]].checkpoints.get(place[1]) if place else None
        above = checkpoint if caller is not None and self._tasks_are_on_branch(caller) else None
        while above is not None and above not in self._subgraphs:
            self._subgraphs.add(above)
            above = above.parent

    def _find(self, namespace: str, checkpoint_id: str) -> Checkpoint:
        space = self._spaces.get(namespace)
        if space is None or checkpoint_id not in space.checkpoints:
            raise SourceError(f"checkpoint {checkpoint_id} is not in the file any more")
        return space.checkpoints[checkpoint_id]


def _namespaces_of(database: Database, thread: str) -> dict[str, Namespace]:
    """A thread's trees of checkpoints, with only their metadata read."""
    spaces: dict[str, Namespace] = {}
    for row in database.checkpoint_rows():
        if row.thread == thread:
            space = spaces.setdefault(row.namespace, Namespace(thread, row.namespace, spaces))
            space.add_checkpoint(row)
            space.checkpoints[row.id].info = read_metadata(row.id, database.metadata(row)).info
    for write in database.write_rows():
        if write.thread == thread and write.namespace in spaces:
            spaces[write.namespace].add_write(write)
    for space in spaces.values():
        space.link()
    return spaces


def _fork_metadata(metadata: bytes, info: CheckpointInfo, cut: _Cut, origin: Origin) -> bytes:
    """The last checkpoint's metadata, plus the fork's origin and a patch that undoes its edits."""
    undo = diff_ops(cut.wanted, cut.saved) + (lenient(info.fork_metadata, "undo", list) or [])
    about = {"checkpoint": cut.checkpoint, "origin": origin.to_json(), "undo": undo}
    earlier = as_object(loads(metadata), "the metadata") if metadata else {}
    return dumps({**earlier, FORK_KEY: about}).encode()


def _edited(blob: Blob, metadata: bytes, cut: _Cut) -> bytes:
    """The last checkpoint with the user's edits. Adds to the cut's losses."""
    if blob.encoding != "msgpack":
        what = why_opaque(blob.encoding) or f"in the encoding '{blob.encoding}'"
        raise Refusal(f"the checkpoint is {what}, so it can be forked but not edited")
    parsed = read_metadata(cut.checkpoint, metadata)
    read_body(parsed, blob, Decoder(), Values(), {})
    editor = CheckpointEditor(blob.data, parsed.info, cut.conversation)
    editor.edit(cut.saved, cut.wanted)
    cut.losses += editor.losses
    if channels.START in parsed.info.triggered:
        cut.losses.append("The run's input is still to come, and is applied on top of the edits.")
    had = "seems to have" if parsed.info.just_ran else "had"
    if cut.is_final and not (cut.ends_in_new_user_message and editor.start_over()):
        cut.losses.append(f"The run {had} finished here, so the graph needs new input to go on.")
    return editor.packed()


def _is_from_javascript(blob: Blob) -> bool:
    if blob.encoding != "json":
        return False
    return are_numbers(lenient(loads(blob.data), "channel_versions", dict) or {})


def _how_to_resume_in_javascript(path: Path | str, thread: str, cut: _Cut) -> str:
    given = "new Command({resume: ANSWER})" if cut.is_interrupted else "null"
    return (
        "With your own graph:\n"
        f"  const checkpointer = SqliteSaver.fromConnString({dumps(str(path))});\n"
        "  const graph = builder.compile({checkpointer});\n"
        f"  await graph.invoke({given}, {{configurable: {{thread_id: {dumps(thread)}}}}});"
    )


def _how_to_resume(place: Path | str, thread: str, cut: _Cut, *, as_replay: bool) -> str:
    saver = "SqliteSaver" if isinstance(place, Path) else "PostgresSaver"
    given = "Command(resume=ANSWER)" if cut.is_interrupted else "None"
    where = {"thread_id": thread}
    if as_replay and not cut.is_interrupted:
        where["checkpoint_id"] = cut.checkpoint
    return (
        "With your own graph:\n"
        f"  with {saver}.from_conn_string({str(place)!r}) as saver:\n"
        "      graph = builder.compile(checkpointer=saver)\n"
        f"      graph.invoke({given}, {{'configurable': {where!r}}})"
    )


# Where to cut, and the state that the fork should have there


def point_inside_subgraph(source: ThreadView, step: int) -> tuple[ThreadView, int]:
    """The thread and step to cut, for a step that adds one of a subgraph's messages.

    The caller gets all of those messages at once, so only the subgraph can be cut between them.
    """
    record = _record(source, step) if 0 < step < source.last else {}
    task, op = record.get("task"), record.get("ops") and added_message(record)
    if not op or not task or _record(source, step + 1).get("task") != task:
        return source, step
    for inner in source.relatives() if message_id(op["value"]) else ():
        if inner.metadata["checkpoint_ns"].endswith(f":{task}"):
            for at in range(1, inner.last + 1):
                written = _record(inner, at)
                added = written.get("ops") and added_message(written)
                if added and message_id(added["value"]) == message_id(op["value"]):
                    return point_inside_subgraph(inner, at)
    return source, step


def _cut_of(draft: Draft) -> _Cut:
    source, step = draft.source, draft.frame.step
    if type(draft.state) is not dict:
        raise Refusal("a LangGraph state is an object, with a key for each channel")
    at = _checkpoint_step(source, step)
    between = _between(source, step, at)
    before, saved = draft.base.state, source.at(at).state
    conversation = _conversation(source, at)
    wanted = dict(draft.state)
    losses: list[str] = []
    messages = _messages_wanted(draft, losses)
    old_messages = draft.frame.messages
    if messages != old_messages:
        if conversation is None and "messages" in wanted:
            raise Refusal("the channel 'messages' is not a list, so it cannot take messages")
        conversation = conversation or "messages"
        wanted[conversation] = _items(messages, old_messages, before, wanted, conversation)
    last_message = _last_item(wanted, conversation)
    is_new = last_message is not None and len(wanted[str(conversation)]) > len(old_messages)
    if at > step:
        wanted = _carry_edits_forward(before, wanted, saved, conversation)
    losses += _losses_of_moving(between, step, at)
    is_interrupted = at < step and any(record["type"] == "interrupt" for record in between)
    is_user_message = is_new and langchain.read(last_message).role == "user"
    checkpoint, is_final = _record(source, at)["id"], "is_final" in _record(source, at)
    return _Cut(
        checkpoint, saved, wanted, conversation, is_interrupted, is_user_message, losses, is_final
    )


def _record(source: ThreadView, step: int) -> JsonObject:
    record: JsonObject = source.record(step)
    return record


def _between(source: ThreadView, one: int, other: int) -> list[JsonObject]:
    """The records that lead from the earlier of two steps to the later."""
    return [_record(source, each) for each in range(min(one, other) + 1, max(one, other) + 1)]


def _checkpoint_step(source: ThreadView, step: int) -> int:
    """The step of the checkpoint to resume from: the next after a write, else the previous."""
    labels = [at for at, _ in source.checkpoints]
    kind = _record(source, step)["type"] if step else "write"
    if kind == "damaged":
        raise Refusal(f"the checkpoint at step {step} is damaged; fork from another")
    later = next((each for each in labels if each >= step), None)
    earlier = max((each for each in labels if each <= step), default=None)
    at = later if kind == "write" else earlier
    if at is None or any(record["type"] == "damaged" for record in _between(source, step, at)):
        raise Refusal(f"there is no sound checkpoint at step {step} for LangGraph to resume from")
    if at > step and any("node" not in record for record in _between(source, step, at - 1)):
        raise Refusal(
            f"LangGraph saved no checkpoint at step {step}, and resumes only from one; "
            f"the next is at step {at}"
        )
    return at


def _losses_of_moving(between: list[JsonObject], step: int, at: int) -> list[str]:
    """What differs because the cut moved from `step` to the checkpoint at `at`."""
    types = {record["type"] for record in between}
    losses = []
    if nodes := [str(record.get("node")) for record in between if at > step and record.get("ops")]:
        losses.append(
            f"LangGraph resumes only between supersteps, so the fork also holds what "
            f"{', '.join(dict.fromkeys(nodes))} wrote up to step {at}."
        )
    if at < step and "answer" in types:
        losses.append("The answer to the interrupt is left out, so that the node asks again.")
    if at < step and "pending" in types:
        losses.append("Pending writes are left out, so that their nodes run again.")
    return losses


def _conversation(source: ThreadView, last: int) -> str | None:
    """The channel that holds the conversation at step `last`."""
    records = (_record(source, step) for step in range(last, 0, -1))
    pointer = next((each["conversation"] for each in records if "conversation" in each), None)
    return None if pointer is None else parse_pointer(pointer)[0]


def _last_item(state: JsonObject, conversation: str | None) -> Json:
    items = lenient(state, conversation, list) if conversation else None
    return items[-1] if items else None


def _messages_wanted(draft: Draft, losses: list[str]) -> list[Message]:
    """The fork's conversation. Adds to `losses` the edits that a checkpoint cannot hold."""
    messages = [*draft.context, *draft.messages]
    if draft.context:
        losses.append("LangGraph has no separate context, so the history stays in the messages.")
    if "model" in draft.run_changes:
        losses.append("The model is chosen by the graph's code; change it there.")
    if "system_prompt" in draft.run_changes:
        if messages and messages[0].role == "system":
            messages[0] = messages[0].with_content(draft.run.system_prompt or "")
        else:
            losses.append("This graph keeps its system prompt in its code; change it there.")
    return messages


def _items(
    messages: list[Message], old: list[Message], before: JsonObject, state: JsonObject, channel: str
) -> list[Json]:
    """The conversation's channel for these messages, with any edits made to it as state."""
    items = lenient(state, channel, list) or []
    are_objects = not items or any(map(is_message, items))
    only_adds = len(messages) >= len(old) and all(map(Message.__eq__, old, messages))
    if only_adds:
        return items + [_item(each, None, are_objects) for each in messages[len(old) :]]
    if len(items) != len(lenient(before, channel, list) or []):
        raise Refusal(f"edit the conversation either as messages or as /{channel}, not as both")
    by_identity = {id(message): item for message, item in zip(old, items, strict=True)}
    by_id = {message.id: item for message, item in zip(old, items, strict=True) if message.id}
    return [
        by_identity.get(id(each)) or _item(each, by_id.get(each.id or ""), are_objects)
        for each in messages
    ]


def _item(message: Message, original: Json, as_object: bool) -> Json:
    """The channel's item for a message. `original` is the one that it was edited from, if any."""
    if message.dialect == langchain.DIALECT and peek(message, "native") is not None:
        return peek(message, "native")
    if original is not None and evolve(
        langchain.read(original), content=message.content
    ).says_the_same(message):
        return {**original, "content": message.content}
    if as_object:
        return langchain.fields_of(evolve(message, id=message.id or str(uuid.uuid4())))
    kept = {
        key: value
        for key, value in langchain.fields_of(message).items()
        if key.startswith("tool_") and value
    }
    return {"role": message.role, "content": message.content, **kept}


def _carry_edits_forward(
    before: JsonObject, edited: JsonObject, saved: JsonObject, conversation: str | None
) -> JsonObject:
    """`saved` with the edits that turned `before` into `edited`."""
    moved = dict(saved)
    for channel in {**before, **edited}:
        old, new, later = (
            {channel: side[channel]} if channel in side else {} for side in (before, edited, saved)
        )
        if equal(old, new):
            continue
        lists = [lenient(side, channel, list) for side in (old, new, later)]
        match lists:
            case [list(was), list(now), list(then)] if equal(was, then[: len(was)]):
                rest = then[len(was) :]
                moved[channel] = (
                    _merge_conversation(now, len(was), rest)
                    if channel == conversation
                    else now + rest
                )
            case [None, list(now), list(then)] if not old and channel == conversation:
                moved[channel] = then + now
            case _ if equal(old, later) or not (
                type(old.get(channel)) is type(new.get(channel)) is dict
            ):
                moved.pop(channel, None)
                moved.update(new)
            case _:
                try:
                    moved.update(channels.patched(later, diff_ops(old, new)))
                except PatchError:
                    raise Refusal(
                        f"a later write of this superstep changes what was edited in '{channel}'; "
                        "fork from its checkpoint"
                    ) from None
    return moved


def _merge_conversation(edited: list[Json], old_length: int, rest: list[Json]) -> list[Json]:
    """The edited conversation with `rest`, the later messages of its superstep.

    Those go before the messages that the user added, and replace stand-in results.
    """
    answered = {langchain.read(item).tool_call_id for item in rest} - {None}
    added = [
        item for item in edited[old_length:] if langchain.read(item).tool_call_id not in answered
    ]
    return [*edited[:old_length], *rest, *added]
