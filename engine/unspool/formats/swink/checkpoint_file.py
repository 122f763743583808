"""Reading one checkpoint, loop checkpoint or interrupt file, and what a restore would drop."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.formats.reader import Work
from unspool.formats.swink.entries import Entry, EntryPool, Trouble, refused
from unspool.formats.swink.files import Kind, is_checkpoint, kind_of_object, policy_place
from unspool.formats.swink.framed import framed
from unspool.model.saved_messages import Slot, plain_order
from unspool.model.saved_shapes import CHECKPOINT, LOOP_CHECKPOINT, faults_by_key
from unspool.sources.document import Document, read_document
from unspool.values.fields import lenient
from unspool.values.preview import counted, preview
from unspool.values.types import JsonObject

_REFUSAL = "refuses the whole file"
_MESSAGES_PER_SLICE = 100


class Lists(NamedTuple):
    """The keys of one group of messages."""

    spoken: str
    custom: str = ""
    order: str = ""


HISTORY = Lists("messages", "custom_messages", "message_order")
QUEUES = {
    "steering": Lists(*(f"pending_steering_{key}" for key in HISTORY)),
    "follow-up": Lists(*(f"pending_{key}" for key in HISTORY)),
}
_SNAPSHOT = Lists("context_snapshot")


@dataclass
class Ordered:
    """A group of messages as a restore orders them, with every custom one in place."""

    entries: list[Entry] = field(default_factory=list)
    lines: list[int | None] = field(default_factory=list)
    # Places in `entries` whose slot was given before.
    repeats: set[int] = field(default_factory=set)
    # What no slot names, with its line.
    lost: list[tuple[Entry, int | None]] = field(default_factory=list)
    # A list or the order is unusable, so this is only what could be made out.
    is_guess: bool = False


@dataclass(eq=False)
class SavedFile:
    file: str
    kind: Kind
    id: str
    # All of the file but its history.
    record: JsonObject
    line: int | None
    # The line and cause at which the file stops being JSON.
    damage: tuple[int, str] | None
    is_joined: bool = False
    history: Ordered = field(default_factory=Ordered)
    queues: dict[str, Ordered] = field(default_factory=dict)
    troubles: list[Trouble] = field(default_factory=list)

    @property
    def rank(self) -> tuple[int, int, int]:
        """Turn numbers start again at each prompt, and seconds often tie."""
        entries, time = self.history.entries, lenient(self.record, "created_at", int)
        if time is None:
            time = max((lenient(each.record, "timestamp", int) or 0 for each in entries), default=0)
        return time, len(entries), (policy_place(self.id) or ("", 0))[1]


def read_saved(
    data: bytes, file: str, stem: str, pool: EntryPool
) -> Generator[None, None, list[SavedFile]]:
    """The file's checkpoint; several if it is files joined by `cat` or `jq`."""
    document = read_document(data)
    found = []
    documents = (document.damage and _joined(data)) or [document]
    for each in documents:
        saved = _without_messages(each, file, stem)
        saved.is_joined = len(documents) > 1
        if saved.kind is Kind.INTERRUPT:
            yield from _read_group(each, _SNAPSHOT, saved.history, saved.troubles, pool)
        else:
            yield from _read_group(each, HISTORY, saved.history, saved.troubles, pool)
        for name, keys in QUEUES.items() if saved.kind is Kind.LOOP else ():
            saved.queues[name] = Ordered()
            yield from _read_group(each, keys, saved.queues[name], saved.troubles, pool)
        found.append(saved)
    return found


def _joined(data: bytes) -> list[Document]:
    documents: list[Document] = []
    for piece in framed(data):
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
    record = {key: value[key] for key in value if key not in (*HISTORY, _SNAPSHOT.spoken)}
    line = max(lines.values(), default=None)
    saved = SavedFile(file, kind, lenient(value, "id", str) or stem, record, line, document.damage)
    if kind is not Kind.INTERRUPT and document.damage is None:
        faults = faults_by_key(value, LOOP_CHECKPOINT if kind is Kind.LOOP else CHECKPOINT)
        saved.troubles += [refused(lines.get(key, 1), faults[key], _REFUSAL) for key in faults]
    if value.get("state") is not None and type(value["state"]) is not dict:
        text = f"a restore fails: 'state' must be an object, not {preview(value['state'], 40)}"
        saved.troubles.append(Trouble(lines["state"], text))
    return saved


def _read_group(
    document: Document, keys: Lists, group: Ordered, troubles: list[Trouble], pool: EntryPool
) -> Work:
    held: dict[Slot, tuple[Entry, int | None]] = {}
    for is_custom, key in ((False, keys.spoken), (True, keys.custom)):
        for position, record in enumerate(lenient(document.value, key, list) or []):
            entry, line = pool.entry(record, is_custom=is_custom), _line(document, key, position)
            held[Slot(is_custom, position)] = entry, line
            if entry.faults:
                troubles += entry.troubles(line, _REFUSAL)
            if position % _MESSAGES_PER_SLICE == 0:
                yield
    shape = {key: LOOP_CHECKPOINT[key] for key in keys if key in LOOP_CHECKPOINT}
    faults = faults_by_key(document.value, shape)
    group.is_guess = bool(faults)
    named: set[Slot] = set()
    for number, slot in enumerate(_slots(document, keys, keys.order in faults, troubles)):
        if slot not in held or slot in named:
            fate = "a second time, so a restore repeats it" if slot in held else "but there is none"
            text = f"{keys.order} names {_name(slot, keys)} {fate}"
            troubles.append(Trouble(_line(document, keys.order, number), text))
            if slot not in held:
                continue
            group.repeats.add(len(group.entries))
        named.add(slot)
        group.entries.append(held[slot][0])
        group.lines.append(held[slot][1])
    for slot in (slot for slot in held if slot not in named):
        group.lost.append(held[slot])
        text = f"a restore drops {_name(slot, keys)}, because {keys.order} does not name it"
        troubles.append(Trouble(held[slot][1], text))


def _slots(document: Document, keys: Lists, is_bad: bool, troubles: list[Trouble]) -> list[Slot]:
    value = document.value
    # An order that is bad or cut short is reported as such, and must not hide any message.
    cut_short = document.damage and next(reversed(value), None) == keys.order
    if value.get(keys.order) and not (is_bad or cut_short):
        return [Slot(slot["kind"] == "Custom", slot["index"]) for slot in value[keys.order]]
    spoken, custom = (len(lenient(value, key, list) or []) for key in keys[:2])
    if spoken and custom and not value.get(keys.order) and not document.damage:
        moved = counted(custom, "custom message")
        text = f"there is no {keys.order}, so a restore puts {moved} after all the others"
        troubles.append(Trouble(document.member_lines[keys.custom], text))
    return list(plain_order(spoken, custom))


def _name(slot: Slot, keys: Lists) -> str:
    return f"{keys.custom if slot.is_custom else keys.spoken}[{slot.position}]"


def _line(document: Document, key: str, position: int) -> int | None:
    lines = document.item_lines.get(key)
    return lines[position] if lines else document.member_lines.get(key)
