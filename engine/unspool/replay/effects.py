"""What each step did, in terms that no format owns. Forks, recordings and comparison use it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unspool.replay import kinds
from unspool.replay.doc import Doc, Splice, TextAppended
from unspool.replay.history import History
from unspool.values.diff import Change, diff
from unspool.values.editor import Edit
from unspool.values.equality import equal
from unspool.values.types import MISSING, JsonObject

_CHANGES_NOTHING = (kinds.FAILED_PATCH, kinds.DAMAGED, kinds.MARKER)


class Effects(NamedTuple):
    """What one step changed. `state` holds only real changes, in an order in which they apply."""

    step: int
    state: list[Edit]
    messages: list[Splice | TextAppended]
    # The fields of the run state that changed.
    run: JsonObject
    message_count_before: int


def effects_of(history: History, first: int, last: int) -> Iterator[Effects]:
    """The effects of steps `first` to `last`, both included."""
    doc = Doc(history.snapshot_at(first - 1))
    return (effects_on(history, doc, step) for step in range(first, last + 1))


def effects_at(history: History, steps: Iterable[int]) -> Iterator[Effects]:
    """The effects of these steps, which must rise."""
    doc, reached = None, 0
    for step in steps:
        start, snapshot = history.nearest_snapshot(step - 1)
        if doc is None or start > reached:
            doc, reached = Doc(snapshot), start
        history.replay(doc, reached, step - 1)
        yield effects_on(history, doc, reached := step)


def effects_on(history: History, doc: Doc, step: int) -> Effects:
    """Fold `step` on `doc`, which must stand just before it, and return what that changed."""
    edits: list[Edit] = []
    messages: list[Splice | TextAppended] = []
    run, count = doc.run, doc.message_count
    if history.kinds[step] not in _CHANGES_NOTHING:
        doc.state.journal, doc.message_journal = edits, messages
    history.replay(doc, step - 1, step)
    doc.state.journal = doc.message_journal = None
    changed = {
        key: value
        for key, value in (vars(doc.run).items() if doc.run is not run else ())
        if not equal(value, getattr(run, key))
    }
    return Effects(step, _real_edits(edits), messages, changed, count)


def _real_edits(edits: list[Edit]) -> list[Edit]:
    real: list[Edit] = []
    for edit in edits:
        if edit.op == "replace":
            real += map(_as_edit, diff(edit.before, edit.after, edit.path))
        elif edit.op != "append_text" or edit.after:
            real.append(edit)
    return real


def _as_edit(change: Change) -> Edit:
    op = "add" if change.before is MISSING else "remove" if change.after is MISSING else "replace"
    return Edit(op, *change)
