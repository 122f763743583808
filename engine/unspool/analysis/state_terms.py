"""The query terms that look at the state: `changed:POINTER` and `POINTER OP JSON`."""

import operator
from collections.abc import Iterator, Sequence

from unspool.analysis.blame import ValueChange, change_steps, writes_to
from unspool.analysis.query import Term
from unspool.analysis.tracking import Tracker
from unspool.replay.history import History
from unspool.values.codec import dumps
from unspool.values.equality import equal
from unspool.values.pointer import lookup
from unspool.values.types import MISSING, Json

WILDCARD = "*"
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_Values = dict[tuple[str, ...], Json]


def judge_steps(history: History, term: Term, first: int) -> Iterator[tuple[int, bool]]:
    """The steps from `first` on at which the term could hold, with whether it does."""
    fixed = term.path.index(WILDCARD) if WILDCARD in term.path else len(term.path)
    above, pattern = term.path[:fixed], term.path[fixed:]
    if term.field == "changed" and not pattern:
        yield from change_steps(history, above, first)
        return
    writes = _writes_to_members if pattern else writes_to
    for step, before, after in writes(history, above, first):
        old, new = _differing(before, after, pattern)
        if term.field == "changed":
            yield step, not equal(old, new)
        else:
            become_true = (
                holds(value, term) and not holds(old.get(path, MISSING), term)
                for path, value in new.items()
            )
            yield step, any(become_true)


def _writes_to_members(history: History, path: Sequence[str], first: int) -> Iterator[ValueChange]:
    """Like `writes_to`, but each side may leave out the members that the step did not write."""
    written = sorted(history.index.members_written(path, first).items())
    tracker = Tracker(history, path, written[0][0] - 1) if written else None
    for step, keys in written:
        assert tracker is not None
        if keys is None:
            yield ValueChange(step, tracker.skip_to(step - 1), tracker.skip_to(step))
        else:
            yield ValueChange(
                step, tracker.members_at(step - 1, keys), tracker.members_at(step, keys)
            )


def _differing(before: Json, after: Json, pattern: Sequence[str]) -> tuple[_Values, _Values]:
    """The values that `pattern` names on each side, leaving out those that both sides share."""
    pairs: list[tuple[tuple[str, ...], Json, Json]] = [((), before, after)]
    for token in pattern:
        below = []
        for path, old, new in pairs:
            if token == WILDCARD:
                olds, news = _members(old), _members(new)
                for key in olds.keys() | news.keys():
                    left, right = olds.get(key, MISSING), news.get(key, MISSING)
                    if left is not right:
                        below.append(((*path, key), left, right))
            else:
                below.append(((*path, token), lookup(old, [token]), lookup(new, [token])))
        pairs = below
    return (
        {path: old for path, old, _ in pairs if old is not MISSING},
        {path: new for path, _, new in pairs if new is not MISSING},
    )


def _members(value: Json) -> dict[str, Json]:
    if type(value) is list:
        return {str(index): item for index, item in enumerate(value)}
    return value if type(value) is dict else {}


def holds(value: Json, term: Term) -> bool:
    """No comparison holds for a missing value, and none orders a number against a string."""
    operand = term.operand
    if value is MISSING:
        return False
    if term.operator in ("=", "!="):
        return equal(value, operand) == (term.operator == "=")
    if term.operator == "~":
        return _contains(value, operand)
    comparable = (str,) if type(operand) is str else (int, float)
    return type(value) in comparable and bool(_ORDERINGS[term.operator](value, operand))


def _contains(value: Json, operand: Json) -> bool:
    if type(operand) is str:
        return operand.casefold() in (value if type(value) is str else dumps(value)).casefold()
    return type(value) is list and any(equal(item, operand) for item in value)
