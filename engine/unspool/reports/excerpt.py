"""A range of a thread's steps, with what each of them did, masked."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from unspool.adapter.patches import write_summary
from unspool.analysis.blame import CONVERSATION_KINDS
from unspool.analysis.summaries import SummaryRefiner
from unspool.model.message import Message
from unspool.recording.masking import MASKED
from unspool.replay import kinds
from unspool.replay.doc import Splice, TextAppended
from unspool.replay.effects import Effects, effects_of
from unspool.replay.step import Step, describe, description_of, read_step
from unspool.replay.timeline import Timeline
from unspool.reports.masker import Masker
from unspool.slices import Sliced
from unspool.values.editor import Edit
from unspool.values.equality import equal
from unspool.values.pointer import format_pointer, lookup
from unspool.values.preview import one_line
from unspool.values.types import MISSING, JsonObject, KeyPath

# How far a streamed text is followed beyond the range, whose edge may lie inside a secret.
_DELTAS_FOLLOWED = 300
_WRITES = ("patch", "snapshot", "checkpoint", "event")


class MaskedStep(NamedTuple):
    """`step` is as the log has it. The rest is masked."""

    step: Step
    summary: str
    effects: Effects
    # The text that a delta adds.
    streamed: str | None
    # Whether masking changed what the step wrote to the state, and what it took from it.
    hid_written: bool
    hid_removed: bool


@dataclass
class _Stream:
    """A text that grows. Each piece has a place: its step, its list of edits, and where in that."""

    pieces: list[str] = field(default_factory=list)
    places: list[Hashable] = field(default_factory=list)


class Excerpt:
    """Steps `first` to `last` of a thread. `study` comes before `steps`."""

    def __init__(self, timeline: Timeline, first: int, last: int, masker: Masker) -> None:
        self.timeline, self.history = timeline, timeline.history
        self.first, self.last = first, last
        self.masker = masker
        self._streams: list[_Stream] = []
        self._pieces: dict[Hashable, str] = {}

    def study(self) -> Sliced[None]:
        """Join the streamed texts, and show the masker what was said before the range."""
        first, last = self._widened()
        growing: dict[Hashable, _Stream] = {}
        stale: set[Hashable] = set()
        told: dict[str | None, _Stream] = {}
        name = None
        for effects in effects_of(self.history, first, last):
            self._follow_edits(effects, growing, stale)
            kind = self.history.kinds[effects.step]
            if kind == kinds.DELTA:
                about = describe(self.history, effects.step)[1]
                name = about.stream or name
                if name not in told:
                    self._streams.append(told.setdefault(name, _Stream()))
                told[name].pieces.append("".join(it for it in about.content if type(it) is str))
                told[name].places.append(effects.step)
            elif kind in CONVERSATION_KINDS:
                told.pop(None, None)
            yield (effects.step - first) / (last - first + 1)
        if self.masker.is_on:
            end = self.history.snapshot_at(self.last)
            self.masker.value(end.state.value)
            for message in end.messages.value:
                self.message(message.to_json())
                yield 1.0

    def mask_streams(self) -> Sliced[None]:
        for stream in self._streams:
            self._pieces.update(zip(stream.places, self.masker.pieces(stream.pieces), strict=True))
            yield 0.0

    def steps(self) -> Iterator[MaskedStep]:
        refiner = SummaryRefiner(self.history)
        for effects in effects_of(self.history, max(1, self.first), self.last):
            yield self._masked(refiner.refine(read_step(self.history, effects.step)), effects)

    def message(self, message: JsonObject) -> JsonObject:
        """A message in the form of `Message.to_json`, whose own keys are never masked."""
        masker = self.masker
        masked = {key: masker.value(item, (key,)) for key, item in message.items()}
        for key in message.keys() & {"content", "thinking", "name", "id", "tool_call_id"}:
            masked[key] = masker.text(message[key])
        if "tool_calls" in message:
            masked["tool_calls"] = [
                {key: masker.value(item) for key, item in call.items()}
                for call in message["tool_calls"]
            ]
        return masked | {key: message[key] for key in ("role", "is_error") if key in message}

    def _widened(self) -> tuple[int, int]:
        codes, first, last = self.history.kinds, max(1, self.first), self.last
        before = codes.find(kinds.DELTA, max(1, first - _DELTAS_FOLLOWED), first)
        after = codes.rfind(kinds.DELTA, last + 1, last + 1 + _DELTAS_FOLLOWED)
        return first if before < 0 else before, max(last, after)

    def _follow_edits(
        self, effects: Effects, growing: dict[Hashable, _Stream], stale: set[Hashable]
    ) -> None:
        """`stale` has the texts that another edit may have replaced since their last piece."""
        appended: list[tuple[Hashable, str, Hashable]] = []
        for at, edit in enumerate(effects.state):
            if edit.op == "append_text":
                appended.append((("state", edit.path), edit.after, (effects.step, "state", at)))
        for at, added in enumerate(effects.messages):
            if isinstance(added, TextAppended):
                grown = (added.field, added.position)
                appended.append((grown, added.text, (effects.step, "messages", at)))
        if len(appended) < len(effects.state) + len(effects.messages):
            stale.update(growing)
        for key, text, place in appended:
            if key not in growing or key in stale:
                stale.discard(key)
                added_now = "".join(piece for each, piece, _ in appended if each == key)
                start = self._text_at(effects.step, key).removesuffix(added_now)
                if key not in growing or "".join(growing[key].pieces) != start:
                    growing[key] = _Stream([start], [None])
                    self._streams.append(growing[key])
            growing[key].pieces.append(text)
            growing[key].places.append(place)

    def _text_at(self, step: int, key: Hashable) -> str:
        assert isinstance(key, tuple)
        snapshot, (part, where) = self.history.snapshot_at(step), key
        if part == "state":
            text = lookup(snapshot.state.value, where)
        else:
            messages = snapshot.messages.value
            text = getattr(messages[where], part) if where < len(messages) else None
        return text if type(text) is str else ""

    def _masked(self, step: Step, effects: Effects) -> MaskedStep:
        masker, number = self.masker, step.number
        state, hid_written, hid_removed = [], False, False
        for at, edit in enumerate(effects.state):
            masked = self._edit(edit, (number, "state", at))
            is_moved = masked is None or masked.path != edit.path
            hid_written |= is_moved or masked is None or not equal(masked.after, edit.after)
            hid_removed |= is_moved or masked is None or not equal(masked.before, edit.before)
            state += [masked] if masked else []
        messages = [
            edit._replace(text=self._pieces[number, "messages", at])
            if isinstance(edit, TextAppended)
            else self._splice(edit)
            for at, edit in enumerate(effects.messages)
        ]
        streamed = self._pieces.get(number)
        if streamed is not None and streamed != _text_of(step):
            summary = one_line(streamed) or MASKED
        elif streamed is None and (hid_written or hid_removed) and step.kind in _WRITES:
            # The format's own words may quote a value without the name that gives it away.
            writes = [(edit.op, format_pointer(edit.path), edit.after) for edit in state]
            summary = write_summary(writes) if writes else MASKED
        else:
            summary = masker.text(step.summary)
        masked_effects = effects._replace(state=state, messages=messages)
        return MaskedStep(step, summary, masked_effects, streamed, hid_written, hid_removed)

    def _edit(self, edit: Edit, place: Hashable) -> Edit | None:
        masker = self.masker
        before, after = (masker.value(side, edit.path) for side in (edit.before, edit.after))
        if masker.drops(edit.path):
            return None
        path: KeyPath = masker.path(edit.path)
        if edit.op != "append_text":
            return Edit(edit.op, path, before, after)
        if masker.hides(edit.path):
            return Edit("replace", path, MISSING, MASKED)
        return Edit(edit.op, path, before, self._pieces[place])

    def _splice(self, splice: Splice) -> Splice:
        if not self.masker.is_on:
            return splice
        masked = [Message.from_json(self.message(each.to_json())) for each in splice.inserted]
        return splice._replace(inserted=masked)


def _text_of(step: Step) -> str:
    return "".join(part for part in description_of(step).content if type(part) is str)
