"""A value's blame and its why chain, as sections of a report."""

from collections import deque
from itertools import islice

from unspool.analysis.blame import ValueChange, writes_to
from unspool.analysis.why.causes import blame_row
from unspool.analysis.why.hops import Chain, Place
from unspool.analysis.why.starts import in_the_state
from unspool.analysis.why.tracer import trace
from unspool.errors import MissingValue
from unspool.recording.masking import MASKED
from unspool.reports.excerpt import Excerpt
from unspool.reports.report import Item, Remark, Section
from unspool.slices import Sliced
from unspool.values.diff import Change, diff
from unspool.values.equality import equal
from unspool.values.pointer import format_pointer, lookup
from unspool.values.preview import counted, preview
from unspool.values.text_diff import differing_parts
from unspool.values.types import MISSING, Json

_MOST_CHANGES = 100
_MEMBERS_LISTED = 4
_VALUE_WIDTH = 120


def blame_section(excerpt: Excerpt, path: tuple[str, ...], last: int) -> Sliced[Section]:
    """The changes up to step `last`, also those before the excerpt."""
    masker, history = excerpt.masker, excerpt.history
    changes: deque[ValueChange] = deque(maxlen=_MOST_CHANGES)
    count = 0
    for change in writes_to(history, path):
        if change.step > last:
            break
        if not equal(change.before, change.after):
            changes.append(change)
            count += 1
        yield None
    start = lookup(history.snapshot_at(0).state.value, path)
    if not count and start is MISSING:
        raise MissingValue(f"there is no value at {format_pointer(path)} up to step {last}")
    items = []
    for change in changes:
        row = blame_row(excerpt.timeline, path, change)
        before, after = (masker.value(side, path) for side in change[1:])
        remarks = [Remark("By", masker.text(row["actor"] or row["kind"]))]
        if (cause := row["cause"]) and cause["step"] != change.step:
            label = (
                f"{'Probably because' if cause['inferred'] else 'Because'} of step {cause['step']}"
            )
            remarks.append(
                Remark(label, MASKED if masker.hides(path) else masker.text(cause["summary"]))
            )
        if row["trust"] != "exact":
            remarks.append(Remark("State", row["trust"]))
        items.append(Item(change.step, _difference(before, after), tuple(remarks)))
        yield None
    ending = f"Before these: {counted(count - len(items), 'change')}." if count > len(items) else ""
    if not count:
        ending = f"It is {preview(masker.value(start, path), _VALUE_WIDTH)} from the start."
    return Section("Blame", _subject(excerpt, path), items, ending)


def _difference(before: Json, after: Json) -> str:
    """Of an object or an array, only the members that changed."""
    changes = list(islice(diff(before, after), _MEMBERS_LISTED + 1)) or [Change((), before, after)]
    told = [
        f"{each.pointer} {' → '.join(differing_parts(*each[1:], _VALUE_WIDTH))}".strip()
        for each in changes[:_MEMBERS_LISTED]
    ]
    return "; ".join(told) + ("; …" if len(changes) > len(told) else "")


def why_section(excerpt: Excerpt, path: tuple[str, ...], step: int) -> Sliced[Section]:
    chain: Chain = yield from trace((yield from in_the_state(excerpt.timeline.at(step), path)))
    masker = excerpt.masker
    # A chain carries one value along, so a secret in one place is a secret in all of them.
    is_secret = any(masker.hides(hop.place.path) for hop in chain.hops)

    def told(place: Place) -> str:
        value = masker.value(place.value, place.path)
        shown = MASKED if is_secret else preview(value, _VALUE_WIDTH)
        return f"{masker.text(place.label)} = {shown}"

    items = []
    for hop in chain.hops:
        place = hop.place
        link = (hop.evidence or "").replace("-", " ") if is_secret else masker.text(hop.link)
        remarks = [Remark("Evidence", link)] if link else []
        for label, others in (("Other operand", hop.operands), ("Fits as well", hop.ties)):
            remarks += [Remark(f"{label}, at step {each.step}", told(each)) for each in others]
        is_own = place.timeline is excerpt.timeline
        if not is_own:
            remarks.append(Remark(f"At step {place.step} of", masker.text(place.timeline.id)))
        items.append(Item(place.step if is_own else None, told(place), tuple(remarks)))
    return Section("Why", _subject(excerpt, path), items, masker.text(chain.ending))


def _subject(excerpt: Excerpt, path: tuple[str, ...]) -> str:
    return format_pointer(excerpt.masker.path(path)) or "the state"
