"""Finding the steps that match a query."""

import operator
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import escape

from unspool.analysis.blame import ValueChange, change_steps, writes_to
from unspool.analysis.query import Query, Term
from unspool.analysis.tracking import Tracker
from unspool.errors import BadRecord, SourceError, UnspoolError
from unspool.model.message import Message
from unspool.replay import kinds
from unspool.replay.doc import Splice
from unspool.replay.effects import effects_at
from unspool.replay.fold import Description
from unspool.replay.history import History
from unspool.replay.index import facts_at, up_to
from unspool.replay.step import describe
from unspool.sources.store import PLACE_BITS, PLACE_MASK
from unspool.values.cache import LruCache
from unspool.values.codec import dumps, loads, parse_embedded, scalar_text
from unspool.values.equality import equal, leaves
from unspool.values.pointer import WILDCARD, lookup
from unspool.values.preview import clip
from unspool.values.printed import opened
from unspool.values.types import MISSING, Json

_MESSAGES_REMEMBERED = 20_000
_DELTAS_SEARCHED_BACK = 200
_SECONDS_FOR_A_PATTERN = 1
_DESCRIBED = ("text", "actor", "tool", "sent", "re")


class Search:
    """A query run over one thread. `hits` fills in step order as `update` is driven."""

    def __init__(self, history: History, query: Query) -> None:
        self.history = history
        self.query = query
        self.hits: list[int] = []
        self.done = 0
        self._reached = 0
        self._revision = history.revision
        # By a text and a message's id, which is safe because the entry holds the message.
        self._messages = LruCache[tuple[str, int], tuple[Message, bool]](_MESSAGES_REMEMBERED)
        self._described = [t for t in query.terms if t.field in _DESCRIBED]
        self._indexed = [t for t in query.terms if t not in self._described]

    @property
    def complete(self) -> bool:
        return self._revision == self.history.revision and self.done >= self.history.last

    @property
    def progress(self) -> float:
        return max(self.done, self._reached) / max(self.history.last, 1)

    def update(self) -> Iterator[None]:
        """Search the steps that there are now. Stopping early loses nothing."""
        history = self.history
        if self._revision != history.revision:
            self._revision, self.done, self.hits = history.revision, 0, []
        for _ in self._search(self.done + 1, history.last):
            yield
            if self._revision != history.revision:
                yield from self.update()
                return

    def run(self) -> list[int]:
        for _ in self.update():
            pass
        return self.hits

    def _search(self, first: int, last: int) -> Iterator[None]:
        allowed: set[int] | None = None
        barred: set[int] = set()
        for term in self._indexed if first <= last else ():
            found: set[int] = set()
            for count, (step, holds) in enumerate(self._judge(term, first, last)):
                if holds:
                    found.add(step)
                if term.field not in ("kind", "error") or count % 4096 == 0:
                    self._reached = step
                    yield
            if term.negated:
                barred |= found
            else:
                allowed = found if allowed is None else allowed & found
        self._reached = 0
        for steps, through in self._candidates(allowed, first, last):
            for count, step in enumerate(steps, 1):
                if self.done < step <= last and step not in barred and self._reads_right(step):
                    self.hits.append(step)
                    self.done = step
                if count % _STEPS_PER_SLICE == 0 or self.history.index.model_calls:
                    self.done = max(self.done, min(step, last))
                    yield
            self.done = max(self.done, through)
            yield

    def _candidates(
        self, allowed: set[int] | None, first: int, last: int
    ) -> Iterator[tuple[Sequence[int], int]]:
        needle = needle_for(self.query.words)
        if needle is None or (allowed is not None and len(allowed) < 1000):
            yield range(first, last + 1) if allowed is None else sorted(allowed), last
            return
        for steps, through in candidate_steps(self.history, needle, first, last):
            # A request's text may be stored on other lines than its step's.
            if calls := self.history.index.model_calls:
                asking = calls[up_to(calls, first - 1) : up_to(calls, through)]
                steps, first = sorted({*steps, *(each.step for each in asking)}), through + 1
            yield steps if allowed is None else [at for at in steps if at in allowed], through

    def _judge(self, term: Term, first: int, last: int) -> Iterator[tuple[int, bool]]:
        history = self.history
        if term.field in ("changed", "compare"):
            return judge_steps(history, term, first)
        if term.field == "arg":
            calls = history.index.calls[up_to(history.index.calls, first - 1) :]
            return ((call.step, _holds_inside(call.arguments, term)) for call in calls)
        if term.field == "result":
            return _judge_results(history, term, first)
        if term.field == "error":
            return ((each.step, True) for each in history.index.failures if each.step >= first)
        codes = enumerate(history.kinds[first : last + 1], first)
        return ((step, kinds.NAMES[code] == term.text) for step, code in codes)

    def _reads_right(self, step: int) -> bool:
        if not self._described:
            return True
        about = describe(self.history, step)[1]
        return all(self._holds(term, about, step) != term.negated for term in self._described)

    def _holds(self, term: Term, about: Description, step: int) -> bool:
        wanted = term.text.casefold()
        if term.field == "re":
            return _matches(term, about, step)
        if term.field == "sent":
            return self._request_holds(wanted, step, whole=True)
        if term.field != "text":
            names = about.tools if term.field == "tool" else [about.actor or ""]
            pattern = "*".join(map(escape, wanted.split("*")))
            return any(fnmatchcase(name.casefold(), pattern) for name in names)
        if any(wanted in text for text in _texts(about.content)):
            return True
        if self._request_holds(wanted, step, whole=False):
            return True
        return self.history.kinds[step] == kinds.DELTA and self._completes(wanted, about, step)

    def _request_holds(self, wanted: str, step: int, *, whole: bool) -> bool:
        """Without `whole`, only in what the request brings and the conversation lacks."""
        if not facts_at(self.history.index.model_calls, step):
            return False
        from unspool.analysis import requests  # Loads the dialects.

        try:
            if not whole:
                return any(
                    wanted in it for it in _texts(requests.unseen_content(self.history, step))
                )
            sent = requests.read_request(self.history, step)
        except SourceError:
            return False
        parts = [sent.system_prompt or "", sent.tools, sent.parameters]
        found = any(wanted in text for text in _texts(parts))
        return found or any(self._message_holds(wanted, each) for each in sent.messages)

    def _message_holds(self, wanted: str, message: Message) -> bool:
        """Each request repeats the messages of the one before."""
        if (known := self._messages.get((wanted, id(message)))) is None:
            found = any(wanted in text for text in _texts(message.searchable()))
            known = self._messages.put((wanted, id(message)), (message, found))
        return known[1]

    def _completes(self, wanted: str, about: Description, step: int) -> bool:
        """Whether this delta brings the end of `wanted`, which earlier deltas began."""
        piece = "".join(_texts(about.content))
        if not piece or piece[0] not in wanted[1:]:
            return False
        before = ""
        for at in range(step - 1, max(0, step - _DELTAS_SEARCHED_BACK), -1):
            if len(before) >= len(wanted) or self.history.kinds[at] != kinds.DELTA:
                break
            before = "".join(_texts(describe(self.history, at)[1].content)) + before
        return wanted in before[1 - len(wanted) :] + piece


def _texts(content: Sequence[Json]) -> Iterator[str]:
    return map(str.casefold, _texts_as_written(content))


def _texts_as_written(content: Sequence[Json]) -> Iterator[str]:
    for leaf in leaves(list(content), keys=True):
        yield leaf if type(leaf) is str else scalar_text(leaf)
        # Tools return JSON as text, where a word may be escaped a second time.
        if type(leaf) is str and "\\" in leaf and (inner := parse_embedded(leaf)) is not leaf:
            yield from (each for each in leaves(inner) if type(each) is str)


def _matches(term: Term, about: Description, step: int) -> bool:
    try:
        texts = _texts_as_written(about.content)
        return any(term.operand.search(text, timeout=_SECONDS_FOR_A_PATTERN) for text in texts)
    except TimeoutError:
        cause = f"takes more than {_SECONDS_FOR_A_PATTERN} s at step {step}; make it simpler"
        raise UnspoolError(f"the pattern {clip(term.text, 60)} {cause}") from None


# The query terms that look at calls: `arg:` and `result:`.


def _judge_results(history: History, term: Term, first: int) -> Iterator[tuple[int, bool]]:
    answers = history.index.answers[up_to(history.index.answers, first - 1) :]
    for effects in effects_at(history, dict.fromkeys(each.step for each in answers)):
        added = (it for edit in effects.messages if type(edit) is Splice for it in edit.inserted)
        results = (each.content for each in added if each.role == "tool")
        yield effects.step, any(_holds_inside(each, term) for each in results)


def _holds_inside(value: Json, term: Term) -> bool:
    """Text that spells JSON counts as JSON. To a model, 5 and 5.0 are the same."""
    values = [value]
    for token in term.path:
        members = (
            _members(it).values() if token == WILDCARD else [lookup(it, [token])]
            for it in map(opened, values)
        )
        values = [member for each in members for member in each]
    for at, each in enumerate(values):
        if type(each) is str and type(term.operand) is not str:
            with suppress(BadRecord):
                values[at] = loads(each)
    return any(holds(each, term, numbers_by_value=True) for each in values)


# The query terms that look at the state: `changed:POINTER` and `POINTER OP JSON`.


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


def holds(value: Json, term: Term, *, numbers_by_value: bool = False) -> bool:
    """Whether a value meets a term's comparison. A missing value never does."""
    operand = term.operand
    if value is MISSING:
        return False
    if term.operator in ("=", "!="):
        return equal(value, operand, numbers_by_value=numbers_by_value) == (term.operator == "=")
    if term.operator == "~":
        return _contains(value, operand)
    comparable = (str,) if type(operand) is str else (int, float)
    return type(value) in comparable and bool(_ORDERINGS[term.operator](value, operand))


def _contains(value: Json, operand: Json) -> bool:
    if type(operand) is str:
        return operand.casefold() in (value if type(value) is str else dumps(value)).casefold()
    return type(value) is list and any(equal(item, operand) for item in value)


# Ruling steps out of a text search by their raw bytes, without parsing them.


# JSON writers escape quotes, slashes and anything beyond ASCII, each in their own way, and numbers
# have many spellings. Only a run of letters is sure to stand in the bytes as it does in the text.
_LETTERS = re.compile(r"[a-z_]+")
_SPELLED_ALIKE = re.compile(r"[a-z_][a-z0-9_-]*")
# An escaped letter or digit, and the few other letters that fold to ASCII ones.
_DISGUISES = re.compile(rb"\\u(?:00[2-7d]|01[37]|1e9|212a|fb0)")
_RAW_DISGUISES = tuple(letter.encode() for letter in "ßẞſKİﬀﬁﬂﬃﬄﬅﬆ")
_NUMBER_WORDS = "infinity nan e"
_STEPS_PER_SLICE = 2048


def needle_for(words: Sequence[str]) -> bytes | None:
    """Lower-case bytes that any record holding all the words must contain."""
    runs = [run for word in words for run in _SPELLED_ALIKE.findall(word.casefold())]
    usable = [run for run in runs if _LETTERS.findall(run)[0] not in _NUMBER_WORDS or len(run) > 8]
    return max(usable, key=len).encode() if usable else None


def candidate_steps(
    history: History, needle: bytes, first: int, last: int
) -> Iterator[tuple[Sequence[int], int]]:
    """In slices: the steps that may hold `needle`, and the last step that the slice covers."""
    refs, step = history.refs, first
    while step <= last:
        block = refs[step] >> PLACE_BITS
        limit = min(last + 1, step + _STEPS_PER_SLICE)
        stop = max(step + 1, bisect_left(refs, (block + 1) << PLACE_BITS, step, limit))
        together = refs[step:stop]
        if not min(together) >> PLACE_BITS == block == max(together) >> PLACE_BITS:
            stop = step + 1
        yield _in_block(history, needle, range(step, stop)), stop - 1
        step = stop


def _in_block(history: History, needle: bytes, steps: range) -> Sequence[int]:
    data = history.store.block_bytes(history.refs[steps.start])
    if data is None:
        return steps
    lowered = data.lower()
    if _DISGUISES.search(lowered) or (
        not data.isascii() and any(each in data for each in _RAW_DISGUISES)
    ):
        return steps
    # A hint may add text of its own, and a word may be split between deltas.
    unseen = history.hints or history.kinds.find(kinds.DELTA, steps.start, steps.stop) >= 0
    if needle not in lowered and not unseen:
        return ()
    places = {place for place, line in enumerate(lowered.split(b"\n")) if needle in line}
    refs, hints, codes = history.refs, history.hints, history.kinds
    return [
        step
        for step in steps
        if refs[step] & PLACE_MASK in places or step in hints or codes[step] == kinds.DELTA
    ]
