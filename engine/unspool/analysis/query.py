"""The query language of search, filter, breakpoints and `log --where`. It is only ever parsed."""

import json
import re
from dataclasses import dataclass, replace
from typing import Literal

from unspool.errors import BadPointer, BadRecord, QueryError
from unspool.model.run_state import STATUSES
from unspool.replay import kinds
from unspool.values.codec import EXACT_DECODER
from unspool.values.pointer import parse_pointer
from unspool.values.preview import clip
from unspool.values.times import to_unix
from unspool.values.types import Json

FIELDS = ("kind", "actor", "tool", "changed", "sent", "arg", "result", "re")
THREAD_FIELDS = ("status", "model", "format", "since")
KIND_NAMES = tuple(dict.fromkeys(kinds.NAMES[1:]))
_MOST_REPEATS = 10_000
_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?)([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SPACE = re.compile(r"\s*")
_WORD = re.compile(r"\S*")
_FIELD = re.compile(r"(changed|[A-Za-z]++(?!://)):")
_BARE_POINTER = re.compile(r"/(?:[^\s=<>!~]|!(?!=)|~[01])*")
_OPERATOR = re.compile(r"\s*(!=|<=|>=|==?|<|>|~)\s*")
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*)"|'([^']*)'""", re.DOTALL)


@dataclass(frozen=True)
class Term:
    """One condition of a query.

    `text` is its word or name; the other fields are for comparisons. The `operand` of a
    `re:` term is its compiled pattern. That of `since:` is an age in seconds, or with the
    `operator` "date" a Unix time.
    """

    field: Literal[
        "text",
        "kind",
        "actor",
        "tool",
        "error",
        "changed",
        "compare",
        "sent",
        "arg",
        "result",
        "re",
        "status",
        "model",
        "format",
        "since",
    ]
    negated: bool = False
    text: str = ""
    path: tuple[str, ...] = ()
    operator: str = ""
    operand: Json = None


@dataclass(frozen=True)
class Query:
    """A parsed query: a step matches if it meets all the terms."""

    source: str
    terms: tuple[Term, ...]

    @property
    def words(self) -> list[str]:
        return [term.text for term in self.terms if term.field == "text" and not term.negated]


def parse_query(source: str, *, over_threads: bool = False) -> Query:
    parser = _Parser(source, (*FIELDS, *THREAD_FIELDS) if over_threads else FIELDS)
    terms = []
    while parser.skip_space():
        terms.append(parser.term())
    if not terms:
        raise QueryError("the query is empty", 1)
    return Query(source.strip(), tuple(terms))


class _Parser:
    def __init__(self, source: str, fields: tuple[str, ...]) -> None:
        self._fields = fields
        self._source = source
        self._at = 0

    def skip_space(self) -> bool:
        self._take(_SPACE)
        return self._at < len(self._source)

    def term(self) -> Term:
        negated = self._source[self._at] == "-"
        self._at += negated
        start = self._at
        if not self._source[start : start + 1].strip():
            raise self._error("a term must follow -", start - 1)
        if named := self._take(_FIELD):
            return self._field_term(named[1], negated, start)
        if pointer := self._take(_BARE_POINTER):
            return self._comparison(pointer[0], negated, start)
        if _OPERATOR.match(self._source, start) and self._source[start:].split()[0] in _OPERATORS:
            raise self._error("a comparison starts with a pointer, as in /cart/total > 100", start)
        quoted = self._source[start] in "\"'"
        text = self._text()
        if quoted and text[:1] in ("/", "") and _OPERATOR.match(self._source, self._at):
            return self._comparison(text, negated, start)
        if not text:
            raise self._error("the quoted text is empty", start)
        if text == "error" and not quoted:
            return Term("error", negated)
        return Term("text", negated, text)

    def _field_term(self, name: str, negated: bool, start: int) -> Term:
        if name in THREAD_FIELDS and name not in self._fields:
            where = "the table of runs, `threads` and `log --all`"
            raise self._error(f"'{name}:' is for {where}; quote it to find the text", start)
        if name not in self._fields:
            known = ", ".join(f"{field}:" for field in self._fields)
            raise self._error(f"'{name}:' is not one of {known}; quote it to find the text", start)
        if name in ("arg", "result"):
            return self._exchange_term(name, negated)
        value_start, text = self._at, self._text()
        if self._at == value_start or (not text and name != "changed"):
            raise self._error(f"'{name}:' needs a value", value_start)
        if name == "changed":
            return Term("changed", negated, path=self._path(text, value_start))
        if name == "re":
            return Term("re", negated, text, operand=self._pattern(text, value_start))
        if name == "since":
            return self._since(text, negated, value_start)
        if name == "status":
            return Term("status", negated, self._status(text, value_start))
        if name == "kind" and text.lower() not in KIND_NAMES:
            known = ", ".join(KIND_NAMES)
            raise self._error(f"'{clip(text, 30)}' is not a kind: use {known}", value_start)
        return Term(name, negated, text.lower() if name == "kind" else text)  # type: ignore[arg-type]

    def _since(self, text: str, negated: bool, start: int) -> Term:
        if age := _AGE.fullmatch(text):
            return Term("since", negated, text, operand=float(age[1]) * _SECONDS[age[2]])
        if (moment := to_unix(text)) is None:
            raise self._error("since: takes an age such as 90m, 2h or 3d, or a date", start)
        return Term("since", negated, text, operator="date", operand=moment)

    def _status(self, text: str, start: int) -> str:
        """The start of a status is enough, and spaces in it do not count."""
        word = re.sub(r"[ _-]", "", text.lower())
        if not any(each.lower().startswith(word) for each in (*STATUSES, "running")):
            known = "failed, completed, cancelled, running, waiting or unknown"
            raise self._error(f"'{clip(text, 30)}' is not a status: use {known}", start)
        return word

    def _exchange_term(self, name: str, negated: bool) -> Term:
        start = self._at
        if self._source[start : start + 1] in ('"', "'"):
            pointer = self._text()
        elif bare := self._take(_BARE_POINTER):
            pointer = bare[0]
        elif _OPERATOR.match(self._source, start):
            pointer = ""
        else:
            raise self._error(f"a pointer must follow {name}:, as in {name}:/amount > 100", start)
        if not _OPERATOR.match(self._source, self._at):
            raise self._error(f"one of {' '.join(_OPERATORS)} must follow the pointer", self._at)
        return replace(self._comparison(pointer, negated, start), field=name)  # type: ignore[arg-type]

    def _pattern(self, text: str, start: int) -> object:
        import regex  # Unlike `re`, it can be stopped when a pattern backtracks without end.

        has_capitals = any(map(str.isupper, re.sub(r"\\[pPN]\{.*?\}|\\.|\(\?P", "", text)))
        if any(int(each) > _MOST_REPEATS for each in re.findall(r"\{(\d{1,50})", text)):
            raise self._error(f"a repeat is more than the limit of {_MOST_REPEATS:,}", start)
        try:
            return regex.compile(text, regex.MULTILINE | (0 if has_capitals else regex.IGNORECASE))
        except (regex.error, RecursionError, OverflowError) as error:
            at = start + (self._source[start] in "\"'") + (getattr(error, "pos", None) or 0)
            raise self._error(
                f"bad pattern: {getattr(error, 'msg', 'it is too large')}", at
            ) from None

    def _comparison(self, pointer: str, negated: bool, start: int) -> Term:
        path, operator = self._path(pointer, start), self._take(_OPERATOR)
        if operator is None:
            raise self._error(
                f"one of {' '.join(_OPERATORS)} must follow a pointer; "
                f"or use changed:{clip(pointer, 40)}, or quote it to find the text",
                self._at,
            )
        value_start, sign = self._at, operator[1].replace("==", "=")
        operand = self._json(sign)
        if sign in ("<", "<=", ">", ">=") and type(operand) not in (int, float, str):
            raise self._error(f"{sign} needs a number or a string", value_start)
        return Term("compare", negated, path=path, operator=sign, operand=operand)

    def _json(self, after: str) -> Json:
        start = self._at
        try:
            value, self._at = EXACT_DECODER.raw_decode(self._source, start)
            if self._source[self._at : self._at + 1].strip():
                raise BadRecord("more follows")
        except (json.JSONDecodeError, BadRecord, RecursionError):
            hint = ", and a string needs double quotes" if self._source[start:] else ""
            raise self._error(f"a JSON value must follow {after}{hint}", start) from None
        return value

    def _path(self, pointer: str, start: int) -> tuple[str, ...]:
        try:
            return parse_pointer(pointer)
        except BadPointer as error:
            raise self._error(str(error), start) from None

    def _text(self) -> str:
        start = self._at
        if self._source[start : start + 1] not in ('"', "'"):
            word = self._take(_WORD)
            return word[0] if word else ""
        quoted = self._take(_QUOTED)
        if quoted is None:
            raise self._error("the quote is never closed", start)
        return quoted[2] if quoted[1] is None else re.sub(r'\\(["\\])', r"\1", quoted[1])

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._source, self._at)
        if match:
            self._at = match.end()
        return match

    def _error(self, reason: str, at: int) -> QueryError:
        return QueryError(reason, at + 1)


_OPERATORS = ("=", "!=", "<", "<=", ">", ">=", "~")
