"""Checkpoints, loop checkpoints and interrupt files, with what a restore would drop from them."""

from collections import defaultdict
from collections.abc import Generator, Hashable
from dataclasses import dataclass, field
from operator import is_
from pathlib import Path
from typing import NamedTuple

from unspool.adapter import BadRecord, Context, Reader, ThreadWriter, lenient
from unspool.adapter.files import Document, read_document
from unspool.adapter.reader import Work
from unspool.formats.swink.conversations import (
    STEPS_PER_SLICE,
    Finding,
    MessagePool,
    Progress,
    Runs,
    StepBuilder,
    StoredMessage,
    refused,
    run_key,
    shared_length,
)
from unspool.formats.swink.files import (
    INTERRUPT_ENDING,
    FileKind,
    is_checkpoint,
    kind_of_object,
    parse_policy_id,
    raw_records,
    thread_id,
)
from unspool.formats.swink.steps import STATE_NOT_SAVED, SaveHint, take_settings
from unspool.model.origin import Origin
from unspool.model.swink import CHECKPOINT, LOOP_CHECKPOINT, Slot, plain_order
from unspool.values.equality import common_prefix, equal
from unspool.values.preview import counted, preview
from unspool.values.schema import faults_by_key
from unspool.values.types import Json, JsonObject

_REFUSAL = "refuses the whole file"
_MESSAGES_PER_SLICE = 100


# One file


class GroupKeys(NamedTuple):
    """The keys in a file of one group of messages: the history, or a queue."""

    for_model: str
    custom: str = ""
    order: str = ""


HISTORY = GroupKeys("messages", "custom_messages", "message_order")
QUEUES = {
    "steering": GroupKeys(*(f"pending_steering_{key}" for key in HISTORY)),
    "follow-up": GroupKeys(*(f"pending_{key}" for key in HISTORY)),
}
_SNAPSHOT = GroupKeys("context_snapshot")


@dataclass
class MessageGroup:
    """A group of messages as a restore orders them, with every custom one in place."""

    messages: list[StoredMessage] = field(default_factory=list)
    lines: list[int | None] = field(default_factory=list)
    # Places in `messages` whose slot was given before.
    repeats: set[int] = field(default_factory=set)
    # The messages that the order does not name, with their lines.
    lost: list[tuple[StoredMessage, int | None]] = field(default_factory=list)
    # A list or the order is invalid, so the group is a best guess.
    is_guess: bool = False


@dataclass(eq=False)
class SavedFile:
    """One checkpoint, loop checkpoint or interrupt file, parsed."""

    file: str
    kind: FileKind
    id: str
    # All of the file but its history.
    record: JsonObject
    line: int | None
    # The line and cause at which the file stops being JSON.
    damage: tuple[int, str] | None
    # The file holds other checkpoints too.
    is_joined: bool = False
    history: MessageGroup = field(default_factory=MessageGroup)
    queues: dict[str, MessageGroup] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    @property
    def rank(self) -> tuple[int, int, int]:
        """The key that sorts checkpoints by when they were saved.

        Times are whole seconds and often tie, and turn numbers start again at each prompt.
        """
        messages, time = self.history.messages, lenient(self.record, "created_at", int)
        if time is None:
            time = max(
                (lenient(each.record, "timestamp", int) or 0 for each in messages), default=0
            )
        return time, len(messages), (parse_policy_id(self.id) or ("", 0))[1]


def read_saved(
    data: bytes, file: str, stem: str, pool: MessagePool
) -> Generator[float | None, None, list[SavedFile]]:
    """The file's checkpoint; several if it is files joined by `cat` or `jq`."""
    document = read_document(data)
    found = []
    documents = (document.damage and _joined(data)) or [document]
    for each in documents:
        saved = _without_messages(each, file, stem)
        saved.is_joined = len(documents) > 1
        if saved.kind is FileKind.INTERRUPT:
            yield from _read_group(each, _SNAPSHOT, saved.history, saved.findings, pool)
        else:
            yield from _read_group(each, HISTORY, saved.history, saved.findings, pool)
        for name, keys in QUEUES.items() if saved.kind is FileKind.LOOP else ():
            saved.queues[name] = MessageGroup()
            yield from _read_group(each, keys, saved.queues[name], saved.findings, pool)
        found.append(saved)
    return found


def _joined(data: bytes) -> list[Document]:
    """The checkpoints of a file that holds several; none if it does not start with one."""
    documents: list[Document] = []
    for piece in raw_records(data):
        try:
            value = piece.parse()
            if not is_checkpoint(value):
                raise BadRecord("not a checkpoint")
        except BadRecord as error:
            if not documents:
                break
            documents[-1].damage = documents[-1].damage or (piece.line, str(error))
        else:
            documents.append(Document(value, dict.fromkeys(value, piece.line)))
    return documents


def _without_messages(document: Document, file: str, stem: str) -> SavedFile:
    value, lines = document.value, document.member_lines
    kind = kind_of_object(value)
    record = {key: value[key] for key in value if key not in (*HISTORY, _SNAPSHOT.for_model)}
    line = max(lines.values(), default=None)
    saved = SavedFile(file, kind, lenient(value, "id", str) or stem, record, line, document.damage)
    if kind is not FileKind.INTERRUPT and document.damage is None:
        faults = faults_by_key(value, LOOP_CHECKPOINT if kind is FileKind.LOOP else CHECKPOINT)
        saved.findings += [refused(lines.get(key, 1), faults[key], _REFUSAL) for key in faults]
    if value.get("state") is not None and type(value["state"]) is not dict:
        text = f"a restore fails: 'state' must be an object, not {preview(value['state'], 40)}"
        saved.findings.append(Finding(lines["state"], text))
    return saved


def _read_group(
    document: Document,
    keys: GroupKeys,
    group: MessageGroup,
    findings: list[Finding],
    pool: MessagePool,
) -> Work:
    """Fill `group` in the order of a restore, and add what that would drop to `findings`."""
    stored: dict[Slot, tuple[StoredMessage, int | None]] = {}
    for is_custom, key in ((False, keys.for_model), (True, keys.custom)):
        for position, record in enumerate(lenient(document.value, key, list) or []):
            message, line = pool.get(record, is_custom=is_custom), _line(document, key, position)
            stored[Slot(is_custom, position)] = message, line
            if message.faults:
                findings += message.findings(line, _REFUSAL)
            if position % _MESSAGES_PER_SLICE == 0:
                yield None
    shape = {key: LOOP_CHECKPOINT[key] for key in keys if key in LOOP_CHECKPOINT}
    faults = faults_by_key(document.value, shape)
    group.is_guess = bool(faults)
    named: set[Slot] = set()
    for number, slot in enumerate(_slots(document, keys, keys.order in faults, findings)):
        if slot not in stored or slot in named:
            fate = (
                "a second time, so a restore repeats it" if slot in stored else "but there is none"
            )
            text = f"{keys.order} names {_name(slot, keys)} {fate}"
            findings.append(Finding(_line(document, keys.order, number), text))
            if slot not in stored:
                continue
            group.repeats.add(len(group.messages))
        named.add(slot)
        group.messages.append(stored[slot][0])
        group.lines.append(stored[slot][1])
    for slot in (slot for slot in stored if slot not in named):
        group.lost.append(stored[slot])
        text = f"a restore drops {_name(slot, keys)}, because {keys.order} does not name it"
        findings.append(Finding(stored[slot][1], text))


def _slots(
    document: Document, keys: GroupKeys, is_bad: bool, findings: list[Finding]
) -> list[Slot]:
    """The group's order, or the default one if the file has none that is usable."""
    value = document.value
    # An order that is bad or cut short is reported as such, and must not hide any message.
    cut_short = document.damage and next(reversed(value), None) == keys.order
    if value.get(keys.order) and not (is_bad or cut_short):
        return [Slot(slot["kind"] == "Custom", slot["index"]) for slot in value[keys.order]]
    for_model, custom = (len(lenient(value, key, list) or []) for key in keys[:2])
    if for_model and custom and not value.get(keys.order) and not document.damage:
        moved = counted(custom, "custom message")
        text = f"there is no {keys.order}, so a restore puts {moved} after all the others"
        findings.append(Finding(document.member_lines[keys.custom], text))
    return list(plain_order(for_model, custom))


def _name(slot: Slot, keys: GroupKeys) -> str:
    return f"{keys.custom if slot.is_custom else keys.for_model}[{slot.position}]"


def _line(document: Document, key: str, position: int) -> int | None:
    lines = document.item_lines.get(key)
    return lines[position] if lines else document.member_lines.get(key)


# A group of files


class Applied(NamedTuple):
    """A checkpoint whose steps are on a thread, and the thread's progress after them."""

    saved: SavedFile
    progress: Progress


class CheckpointReader(Reader):
    """Reads a group's checkpoints, in the order they were saved, as a thread for each run."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pool = MessagePool()
        self._runs: Runs | None = None
        # Every checkpoint ever seen, overwritten and pruned ones too.
        self._ranks: dict[SavedFile, tuple[int, ...]] = {}
        self._in_file: dict[str, list[SavedFile]] = {}
        self._applied: defaultdict[ThreadWriter, list[Applied]] = defaultdict(list)

    def version(self, data: bytes) -> Work:
        context = self.context
        found = yield from read_saved(data, context.file, context.stem, self._pool)
        earlier = self._in_file.get(context.file, [])
        for number, saved in enumerate(found):
            for finding in saved.findings:
                context.report(*finding)
            if number < len(earlier) and _same(earlier[number], saved):
                found[number] = earlier[number]
            else:
                self._ranks[saved] = self._rank(saved, earlier if len(found) == 1 else [])
        for saved in earlier:
            # That version was read while it was being written in place.
            if saved.damage and saved not in found:
                del self._ranks[saved]
        self._in_file[context.file] = found
        name = thread_id(Path(context.file), found[0].kind, found[0].record)
        self._runs = self._runs or Runs(context, name)

    def caught_up(self) -> Work:
        if self._runs is None:
            return
        runs = _by_run(sorted(self._ranks, key=self._ranks.__getitem__))
        threads = self._runs.arrange(list(runs))
        for key, checkpoints in runs.items():
            yield from self._bring_up_to_date(threads[key], checkpoints)

    def _rank(self, saved: SavedFile, overwritten: list[SavedFile]) -> tuple[int, ...]:
        """The checkpoint's sort key. One that overwrites another follows it, whatever its time."""
        rank: tuple[int, ...] = saved.rank
        if any(rank <= self._ranks[each] for each in overwritten if not each.damage):
            rank = (*max(self._ranks.values())[:3], len(self._ranks))
        return rank

    def _bring_up_to_date(self, thread: ThreadWriter, checkpoints: list[SavedFile]) -> Work:
        applied = self._applied[thread]
        kept = common_prefix((each.saved for each in applied), checkpoints, is_)
        # Policies save in the background, so an earlier turn's file can appear after a later one.
        del applied[kept:]
        thread.truncate(applied[-1].progress.last_step if applied else 0)
        if not applied:
            _start(thread, checkpoints[0])
        _set_info(thread, checkpoints[-1])
        for saved in checkpoints[kept:]:
            before = applied[-1] if applied else None
            builder = StepBuilder(
                self.context, thread, saved.file, before.progress if before else Progress()
            )
            yield from _add_steps(builder, saved, before.saved if before else None)
            applied.append(Applied(saved, builder.finish()))


def _same(first: SavedFile, second: SavedFile) -> bool:
    return (
        first.damage == second.damage
        and equal(first.record, second.record)
        and [*map(id, first.history.messages)] == [*map(id, second.history.messages)]
    )


def _by_run(checkpoints: list[SavedFile]) -> dict[Hashable, list[SavedFile]]:
    """Group checkpoints by run, the run that saved last at the end.

    A checkpoint with no messages joins its neighbour's run.
    """
    openings = [run_key(saved.history.messages) for saved in checkpoints]
    key = next((opening for opening in openings if opening is not None), None)
    runs: dict[Hashable, list[SavedFile]] = {}
    for saved, opening in zip(checkpoints, openings, strict=True):
        key = key if opening is None else opening
        runs[key] = runs.pop(key, [])
        runs[key].append(saved)
    return runs


def _start(thread: ThreadWriter, first: SavedFile) -> None:
    with thread.start() as doc:
        take_settings(doc, first.record)
        doc.update_run(status="Pending")
        doc.set_trust("exact")
        if first.kind is FileKind.INTERRUPT:
            doc.set_trust("partial", "an interrupt file holds no state")
        elif first.damage or not equal(_state_of(first, {}), {}):
            doc.set_trust("partial", STATE_NOT_SAVED)


def _set_info(thread: ThreadWriter, newest: SavedFile) -> None:
    thread.file = newest.file
    thread.metadata = lenient(newest.record, "metadata", dict) or {}
    ours = lenient(thread.metadata, "unspool", dict) or {}
    thread.origin = Origin.from_json(ours.get("origin")) or thread.origin
    name = Path(newest.file).name
    if newest.kind is FileKind.INTERRUPT and name.endswith(INTERRUPT_ENDING):
        thread.origin = Origin(name.removesuffix(INTERRUPT_ENDING), None, "branch")


def _state_of(saved: SavedFile, if_unknown: Json) -> Json:
    if saved.record.get("state") is None:
        return if_unknown if saved.damage else {}
    return saved.record["state"]


def _add_steps(builder: StepBuilder, saved: SavedFile, previous: SavedFile | None) -> Work:
    own, before = saved.history, builder.progress
    # Messages that damage has cut off were not taken back.
    is_damaged = saved.damage is not None or own.is_guess
    cut_short = is_damaged and shared_length(before.messages, own.messages) == len(own.messages)
    messages = before.messages if cut_short else own.messages
    for at in range(builder.begin(messages, _state_of(saved, before.state)), len(messages)):
        builder.add_message(messages[at], own.lines[at], is_repeat=at in own.repeats)
        if at % STEPS_PER_SLICE == 0:
            yield None
    shown = {message.identity for message, _ in previous.history.lost} if previous else set()
    for message, line in own.lost:
        if message.identity not in shown:
            builder.add_excluded(message, line, "dropped by a restore", was_paid_for=True)
    for name, queue in saved.queues.items():
        for message, line in zip(queue.messages, queue.lines, strict=True):
            if not message.is_readable:
                builder.add_message(message, line)
            else:
                builder.add_excluded(message, line, f"queued {name}")
        for message, line in queue.lost:
            builder.add_excluded(message, line, "queued, but dropped by a restore")
    if saved.damage is None or "created_at" in saved.record:
        is_whole = not is_damaged and all(message.is_readable for message in messages)
        builder.save(
            saved.record, saved.line, SaveHint(saved.kind, is_whole, saved.id, saved.is_joined)
        )
    if saved.damage is not None:
        builder.add_damage(saved.record, *saved.damage)
    yield None
