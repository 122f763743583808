"""Finding the steps that match a query."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from glob import escape

from unspool.analysis.query import Query, Term
from unspool.analysis.state_terms import judge_steps
from unspool.analysis.text_scan import candidate_steps, needle_for
from unspool.replay import kinds
from unspool.replay.fold import Description
from unspool.replay.history import History
from unspool.replay.step import describe
from unspool.values.codec import parse_embedded, scalar_text
from unspool.values.equality import leaves

_STEPS_PER_SLICE = 128
_DELTAS_SEARCHED_BACK = 200


class Search:
    """`hits` grows, in order, as `update` is driven; it keeps up with a growing timeline."""

    def __init__(self, history: History, query: Query) -> None:
        self.history = history
        self.query = query
        self.hits: list[int] = []
        self.done = 0
        self._reached = 0
        self._revision = history.revision
        self._described = [t for t in query.terms if t.field in ("text", "actor", "tool")]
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
                if term.field in ("changed", "compare") or count % 4096 == 0:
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
                if count % _STEPS_PER_SLICE == 0:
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
            yield steps if allowed is None else [at for at in steps if at in allowed], through

    def _judge(self, term: Term, first: int, last: int) -> Iterator[tuple[int, bool]]:
        history = self.history
        if term.field in ("changed", "compare"):
            return judge_steps(history, term, first)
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
        if term.field != "text":
            names = about.tools if term.field == "tool" else [about.actor or ""]
            pattern = "*".join(map(escape, wanted.split("*")))
            return any(fnmatchcase(name.casefold(), pattern) for name in names)
        if any(wanted in text for text in _texts(about)):
            return True
        return self.history.kinds[step] == kinds.DELTA and self._completes(wanted, about, step)

    def _completes(self, wanted: str, about: Description, step: int) -> bool:
        """Whether this delta brings the end of `wanted`, which earlier deltas began."""
        piece = "".join(_texts(about))
        if not piece or piece[0] not in wanted[1:]:
            return False
        before = ""
        for at in range(step - 1, max(0, step - _DELTAS_SEARCHED_BACK), -1):
            if len(before) >= len(wanted) or self.history.kinds[at] != kinds.DELTA:
                break
            before = "".join(_texts(describe(self.history, at)[1])) + before
        return wanted in before[1 - len(wanted) :] + piece


def _texts(about: Description) -> Iterator[str]:
    for leaf in leaves(list(about.content), keys=True):
        if type(leaf) is not str:
            yield scalar_text(leaf).casefold()
            continue
        yield leaf.casefold()
        # Tools return JSON as text, where a word may be escaped a second time.
        if "\\" in leaf and (inner := parse_embedded(leaf)) is not leaf:
            yield from (each.casefold() for each in leaves(inner) if type(each) is str)
