"""Finding the recorded call that a request repeats, by its content and never by its position."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import islice

from unspool.rerun.apis import APIS
from unspool.rerun.digests import NOT_MATCHED, Digested, Digester, shape_of
from unspool.rerun.recording import TOOL, Call
from unspool.rerun.secrets import Secrets
from unspool.rerun.volatile import Clock, Correspondence
from unspool.values.codec import parse_embedded
from unspool.values.diff import Change, diff
from unspool.values.pointer import without
from unspool.values.text_diff import differing_parts
from unspool.values.types import MISSING, Json, JsonObject

_CALLS_COMPARED_ON_A_MISS = 200


class Matcher:
    """Hands out each recorded call once; equal requests get theirs in the recorded order."""

    def __init__(
        self,
        calls: Iterable[Call],
        digester: Digester,
        secrets: Secrets,
        ignored: Sequence[Sequence[str]] = (),
        typed: Iterable[str] = (),
    ) -> None:
        self.correspondence = Correspondence(typed)
        self._digester, self._secrets, self._ignored = digester, secrets, ignored
        self._by_key: dict[int, list[Call]] = {}
        self._unused = dict.fromkeys(calls)
        for call in self._unused:
            self._by_key.setdefault(self._recorded(call).key(call.kind), []).append(call)

    @property
    def unused(self) -> list[Call]:
        return sorted(self._unused, key=lambda call: call.line)

    def take(self, kind: str, request: Digested, now: Clock) -> Call | None:
        """A whole answer if there is one; failing that, the last attempt that failed."""
        request = self._digest(kind, request.body) if self._ignored else request
        tokens, found = request.tokens(), []
        for call in self._by_key.get(request.key(kind), ()):
            if call in self._unused:
                old = self._recorded(call).tokens() if tokens else []
                pairs = self.correspondence.pairs(old, tokens, call.clock, now)
                if pairs is not None:
                    has_failed = "failure" in call.stored
                    rank = (has_failed, old != tokens, -call.line if has_failed else call.line)
                    found.append((rank, call, pairs))
                    if not has_failed and old == tokens:
                        break
        if not found:
            return None
        _, call, pairs = min(found, key=lambda each: each[0])
        self.correspondence.adopt(pairs)
        del self._unused[call]
        return call

    def put_back(self, call: Call) -> None:
        self._unused[call] = None

    def explain(self, kind: str, body: JsonObject, now: Clock) -> str:
        """Why a request has no answer: its first real difference from the closest unused call."""
        request = self._digest(kind, body)
        same_kind = (call for call in self.unused if call.kind == kind)
        candidates = (call for call in same_kind if call.number or kind == TOOL)
        closest = max(
            islice(candidates, _CALLS_COMPARED_ON_A_MISS),
            key=lambda call: _likeness(self._recorded(call), request),
            default=None,
        )
        if closest is None:
            what = "tool run" if kind == TOOL else f"{APIS[kind].endpoint} call"
            return f"the recording has no further {what}"
        old, new = self._recorded(closest).body, self._secrets.value(request.body)
        changes = (each for each in _changes(old, new) if each.path[0] not in NOT_MATCHED)
        pending = deepcopy(self.correspondence)
        for change in changes:
            (old_shape, old_tokens), (shape, tokens) = map(_shape, (change.before, change.after))
            pairs = None
            if old_shape == shape:
                pairs = pending.pairs(old_tokens, tokens, closest.clock, now)
            if pairs is None:
                return f"{_name(closest)} {_change_text(change)} ({closest.place})"
            pending.adopt(pairs)
        return f"{_name(closest)} differs in its UUIDs, or in how its JSON is spelled"

    def _recorded(self, call: Call) -> Digested:
        return self._digest(call.kind, call.request)

    def _digest(self, kind: str, body: JsonObject) -> Digested:
        for path in self._ignored:
            body = without(body, path)
        return self._digester.request(body, APIS[kind].history_key if kind in APIS else None)


def _name(call: Call) -> str:
    return f"call {call.number}" if call.number else f"tool {call.request['name']}"


def _shape(value: Json) -> tuple[int | None, list[str]]:
    return (None, []) if value is MISSING else shape_of(value)


def _change_text(change: Change) -> str:
    return "{}: {} -> {}".format(change.pointer, *differing_parts(change.before, change.after, 100))


def _changes(old: Json, new: Json, path: tuple[str | int, ...] = ()) -> Iterator[Change]:
    """Like `diff`, but it also looks inside text that spells JSON."""
    for change in diff(old, new, path):
        sides = [parse_embedded(it) if type(it) is str else it for it in change[1:]]
        is_spelled = all(type(it) is str for it in change[1:]) and str not in map(type, sides)
        inner = list(_changes(sides[0], sides[1], change.path)) if is_spelled else []
        yield from inner or [change]


def _likeness(recorded: Digested, request: Digested) -> tuple[int, int]:
    """More is closer. Of equally close calls, `max` takes the earliest."""
    old, new = ({each.shape for each in it.items} for it in (recorded, request))
    names = recorded.members.keys() | request.members.keys()
    shapes = (
        {(name, each.shape) for name, each in it.members.items()} for it in (recorded, request)
    )
    unlike = len(names) - len(set.intersection(*shapes))
    return -len(old ^ new) - unlike, -abs(len(recorded.items) - len(request.items))
