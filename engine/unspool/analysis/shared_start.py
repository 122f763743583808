"""The steps that two threads took from the very same records, as a fork and its origin did."""

from unspool.replay import kinds
from unspool.replay.history import History
from unspool.slices import Sliced
from unspool.values.equality import equal
from unspool.values.identical import identical

_STEPS_PER_SLICE = 256


def last_shared_step(left: History, right: History) -> Sliced[int]:
    """A fold is pure, so up to here the two need no replay to be known alike."""
    if left.fold is not right.fold or not _start_alike(left, right):
        return 0
    shared, shorter = 0, min(left.last, right.last)
    while shared < shorter and _same_record(left, right, shared + 1):
        shared += 1
        if shared % _STEPS_PER_SLICE == 0:
            yield shared / shorter
    # A run of deltas is compared as a whole, and this one may go on.
    while left.kinds[shared] == kinds.DELTA:
        shared -= 1
    return shared


def _start_alike(left: History, right: History) -> bool:
    first, second = left.snapshot_at(0), right.snapshot_at(0)
    messages = ([each.to_json() for each in start.messages.value] for start in (first, second))
    return (
        equal(first.state.value, second.state.value)
        and equal(first.scratch.value, second.scratch.value)
        and equal(*messages)
    )


def _same_record(left: History, right: History, step: int) -> bool:
    if left.kinds[step] != right.kinds[step] or left.notes.get(step) is not right.notes.get(step):
        return False
    ours, theirs = left.handles[step], right.handles[step]
    raw = left.store.raw(ours)
    if raw is not None and raw == right.store.raw(theirs):
        return True
    records = [left.store.record(ours), right.store.record(theirs)]
    if (routing := left.fold.routing_keys) and all(type(each) is dict for each in records):
        records = [{key: each[key] for key in each if key not in routing} for each in records]
    return identical(*records)
