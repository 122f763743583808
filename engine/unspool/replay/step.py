"""One entry of a timeline."""

import zlib
from dataclasses import dataclass, field

from unspool.replay import kinds
from unspool.replay.faults import is_bug, report_bug
from unspool.replay.fold import Description, Interruption
from unspool.replay.history import NO_RECORD, History
from unspool.replay.index import facts_at, up_to
from unspool.values.codec import dumps
from unspool.values.equality import clone
from unspool.values.preview import clip, preview
from unspool.values.types import Json, JsonObject

_CALLS_SEARCHED = 1000


@dataclass(frozen=True)
class Step:
    """One step of a timeline. `error` says what failed here, and `inferred` what is a guess."""

    number: int
    kind: str
    time: str | None
    actor: str | None
    summary: str
    error: str | None
    inferred: str | None
    file: str | None
    line: int | None
    _description: Description = field(repr=False, compare=False)
    _record: Json = field(repr=False, compare=False)

    @property
    def record(self) -> Json:
        """The raw record, with secrets masked; the text itself if it is not JSON."""
        return clone(self._record)

    def to_json(self) -> JsonObject:
        names = ("kind", "time", "actor", "summary", "error", "inferred", "file", "line")
        return {"step": self.number, **{name: getattr(self, name) for name in names}}


def description_of(step: Step) -> Description:
    return step._description


def record_of(step: Step) -> Json:
    """The record without a copy."""
    return step._record


def read_step(history: History, number: int, start_summary: str = "start") -> Step:
    ref = history.refs[number]
    file, line = (None, None) if ref == NO_RECORD else history.store.place(ref)
    record, about = describe(history, number)
    if number == 0:
        about.summary = start_summary
    failures = facts_at(history.index.failures, number)
    return Step(
        number,
        kinds.NAMES[history.kinds[number]],
        about.time,
        about.actor,
        clip(about.summary, 400),
        "; ".join(failure.message for failure in failures) if failures else None,
        about.inferred,
        file,
        line,
        about,
        record,
    )


def describe(history: History, number: int) -> tuple[Json, Description]:
    """A step's record with its secrets masked, and its description."""
    fold, ref, hint = history.fold, history.refs[number], history.hints.get(number)
    record = None if ref == NO_RECORD else history.store.record(ref)
    if type(hint) is Interruption:
        text = fold.redact_text(record) if type(record) is str else fold.redact(record)
        return text, Description(hint.text, content=[text or ""])
    try:
        record = fold.redact(record)
        about = fold.describe(record, hint) if number else Description("")
        # A record that could not be folded may have put anything in these.
        "".join(
            [about.summary, about.time or "", about.actor or "", about.call_id or "", *about.tools]
        )
    except Exception as error:
        # A format need not be able to describe a record that it could not fold.
        about = Description(preview(record), content=[record])
        if is_bug(error) and history.kinds[number] < kinds.FAILED_PATCH:
            about.summary = report_bug(error, f"the {fold.name} format")
    if about.call_id is not None and not about.tools:
        name = call_name(history, about.call_id, number)
        about.tools = () if name is None else (name,)
    if about.actor in (None, "tool") and history.kinds[number] == kinds.RESULT and about.tools:
        about.actor = about.tools[0]
    return record, about


def call_name(history: History, call_id: str, step: int) -> str | None:
    """The tool of the call that had this id at `step`; logs do use ids again."""
    latest = history.index.calls_by_id.get(call_id)
    if latest is None or latest.step <= step:
        return latest.name if latest else None
    calls = history.index.calls
    end = up_to(calls, step)
    earlier = reversed(calls[max(0, end - _CALLS_SEARCHED) : end])
    return next((call.name for call in earlier if call.id == call_id), latest.name)


def fingerprint(history: History, number: int) -> str:
    """A short hash of a step's record, by which the step is found again if the numbers shift."""
    ref = history.refs[number]
    return fingerprint_of(None if ref == NO_RECORD else history.store.record(ref))


def fingerprint_of(record: Json) -> str:
    return f"{zlib.crc32(dumps(record).encode()):08x}"


def find_again(history: History, number: int, mark: str | None, reach: int = 2000) -> int | None:
    """The step nearest to `number` that has this fingerprint."""
    if mark is None:
        return number if number <= history.last else None
    nearest = min(number, history.last)
    for distance in range(min(reach, history.last) + 1):
        for candidate in {nearest - distance, nearest + distance}:
            if 0 <= candidate <= history.last and fingerprint(history, candidate) == mark:
                return candidate
    return None
