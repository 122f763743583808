"""Hiding likely secrets and home folders in whatever is handed over."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from unspool.recording.masking import MASKED, Mask
from unspool.reports.secret_shapes import (
    HOME,
    HOME_IN_A_POINTER,
    KEY_LINE,
    is_password_name,
    is_secret_name,
    secrets_in,
)
from unspool.values.codec import dumps, parse_embedded
from unspool.values.equality import equal, walk
from unspool.values.preview import counted
from unspool.values.text_diff import common_start
from unspool.values.types import MISSING, Json, KeyPath

# A shorter value would also be found in ordinary words and numbers.
_SHORTEST_LEARNED = 6
_SHORTEST_HEAD = 3
_LIKE_A_WORD = re.compile(r"[A-Za-z_.]+|\d+")
_ENDS_A_VALUE = re.compile("[&,; ]")
_NAMES_LISTED = 6
_NAMED, _HOME, _KEY_LINE = "value of ", "home folder", "private key line"


class Masker:
    """Masks text and values, and counts what it hid.

    It learns each secret that it finds, and from then on hides it wherever it stands. So all that
    is handed over goes through it twice. Without `guesses`, only the values of `keys` are hidden.
    """

    def __init__(self, keys: Iterable[str] = (), *, guesses: bool = True) -> None:
        self._chosen = Mask(keys)
        self._guesses = guesses
        self.is_on = guesses or bool(self._chosen.keys)
        home = os.path.expanduser("~").rstrip("/\\")
        forms = [home, home.replace("/", "~1"), re.sub(r"\W", "-", home)]
        self._own_home = re.compile(rf"(?:{'|'.join(map(re.escape, forms))})(?!\w)")
        # A home such as / would be found in every path.
        self._has_own_home = home.count(os.sep) > 1
        # By sort, the distinct values that were hidden.
        self._hidden: defaultdict[str, set[str]] = defaultdict(set)
        self._learned: dict[str, str] = {}
        self._longest_first: list[str] = []
        self._plain: set[str] = set()
        self._keys: dict[str, str] = {}
        self._masked_keys: set[str] = set()
        # By the length and hash of a text that is still being streamed: what to show of it.
        self._unfinished: dict[tuple[int, int], tuple[str, int]] = {}

    def start_over(self) -> None:
        """Forget the counts, and keep what was learned."""
        self._hidden.clear()
        self._keys.clear()
        self._masked_keys.clear()

    def account(self) -> str:
        """What was hidden, in words that hold none of it."""
        if not self.is_on:
            return "Nothing is masked: any secrets and home paths are in it as they are."
        hidden = self._hidden
        names = sorted(sort.removeprefix(_NAMED) for sort in hidden if sort.startswith(_NAMED))
        parts = [counted(len(hidden[it]), it) for it in sorted(hidden) if not it.startswith(_NAMED)]
        if names:
            listed = [self._without_learned(name) for name in names[:_NAMES_LISTED]]
            more = f" and {len(names) - len(listed):,} more" if len(names) > len(listed) else ""
            parts.append(f"the values of {', '.join(listed)}{more}")
        told = f"Masked: {'; '.join(parts)}." if parts else "Nothing was found to mask."
        return f"{told} This is best effort: read it before you share it."

    def text(self, text: str) -> str:
        if not self.is_on or not text:
            return text
        if known := self._unfinished.get((len(text), hash(text))):
            return known[0][: known[1]]
        if text not in self._plain:
            masked = self._scanned(text)
            if masked != text:
                return self._without_learned(self._with_whole_values(text) or masked)
            self._plain.add(text)
        return self._without_learned(text)

    def _with_whole_values(self, text: str) -> str | None:
        """Once a summary has joined the lines, only what was learned tells where a value ends."""
        cut_short = [it for it in self._learned if _ENDS_A_VALUE.search(it) and it in text]
        for secret in sorted(cut_short, key=len, reverse=True):
            text = text.replace(secret, MASKED)
        return self._scanned(text) if cut_short else None

    def pieces(self, pieces: Sequence[str]) -> list[str]:
        """The pieces of one streamed text. Those that a secret touches wait until it is whole."""
        whole = "".join(pieces)
        masked = self.text(whole)
        if masked == whole:
            return list(pieces)
        start = common_start(whole, masked)
        tail = len(whole) - common_start(whole[start:][::-1], masked[start:][::-1])
        cuts = [0]
        for end in accumulate(map(len, pieces)):
            is_past = end == len(whole) or end >= max(tail, start + 1)
            cuts.append(end + len(masked) - len(whole) if is_past else min(end, start))
            if start < end < len(whole):
                self._unfinished[end, hash(whole[:end])] = (masked, cuts[-1])
        return [masked[first:last] for first, last in pairwise(cuts)]

    def path(self, path: KeyPath) -> KeyPath:
        return tuple(self._key(key) if isinstance(key, str) else key for key in path)

    def has_chosen(self, value: Json) -> bool:
        """Whether it holds a value of one of the chosen keys."""
        return bool(self._chosen.keys) and not equal(self._chosen.value(value), value)

    def drops(self, path: KeyPath) -> bool:
        """Whether the path leads into a value that is hidden as a whole."""
        return any(map(self._chosen.hides, path[:-1]))

    def hides(self, path: KeyPath) -> bool:
        return any(map(self._chosen.hides, path)) or self._secret_name_in(path) is not None

    def value(self, value: Json, path: KeyPath = ()) -> Json:
        """A masked copy of the value that stands at `path`."""
        if not self.is_on or value is MISSING:
            return value
        if (chosen := next(filter(self._chosen.hides, path), None)) is not None:
            return self._hide_whole(value, str(chosen))
        box = [value]
        pending: list[tuple[Json, Json, str | None]] = [(box, 0, self._secret_name_in(path))]
        while pending:
            holder, place, secret = pending.pop()
            item = holder[place]
            if type(item) not in (dict, list):
                holder[place] = self._scalar(item, secret)
                continue
            copy: Json = {} if type(item) is dict else list(item)
            holder[place] = copy
            for key, member in item.items() if type(item) is dict else enumerate(item):
                name, at = _name_of(item, key), self._key(key) if type(key) is str else key
                if self._chosen.hides(name):
                    copy[at] = self._hide_whole(member, name)
                else:
                    copy[at] = None if key == "logprobs" else member  # They spell out the text.
                    pending.append((copy, at, self._secret_name_in((name,)) or secret))
        return box[0]

    def _secret_name_in(self, path: KeyPath) -> str | None:
        names = (key for key in reversed(path) if isinstance(key, str) and is_secret_name(key))
        return next(names, None) if self._guesses else None

    def _key(self, key: str) -> str:
        """Keys that differ stay different."""
        if (known := self._keys.get(key)) is not None:
            return known
        masked = stem = self.text(key)
        number = 1
        while masked in self._masked_keys:
            number += 1
            masked = f"{stem} ({number})"
        self._keys[key] = masked
        self._masked_keys.add(masked)
        return masked

    def _scalar(self, item: Json, secret: str | None) -> Json:
        if secret is None or item in ("", MASKED) or item is None or type(item) is bool:
            return self.text(item) if type(item) is str else item
        if type(item) is not str and not is_password_name(secret):
            return item
        text = item if type(item) is str else dumps(item)
        self._note(_NAMED + secret, text, is_sure=is_password_name(secret))
        for found in secrets_in(text):
            self._learn(text[found.start : found.end], found.sort)
        return MASKED

    def _hide_whole(self, value: Json, name: str) -> str:
        self._hidden[_NAMED + name].add("")
        for _, leaf in walk(value):
            if type(leaf) in (str, int):
                text = leaf if type(leaf) is str else dumps(leaf)
                # A diff shows it a line at a time.
                for each in {text, *map(str.strip, text.split("\n"))}:
                    self._learn(each, _NAMED + name, is_sure=True)
        return MASKED

    def _scanned(self, text: str) -> str:
        if (spelled := parse_embedded(text)) is not text:
            if not equal(masked := self.value(spelled), spelled):
                return dumps(masked)
        elif (chosen := self._chosen.value(text)) != text:
            for name in self._chosen.keys:
                if name in text.casefold():
                    self._hidden[_NAMED + name].add("")
            text = chosen
        if not self._guesses:
            return text
        kept, at = [], 0
        for start, end, sort in secrets_in(text):
            self._note(sort, text[start:end])
            kept += [text[at:start], MASKED]
            at = end
        text = "".join([*kept, text[at:]])
        if self._has_own_home:
            text = self._own_home.sub(self._tilde, text)
        return HOME_IN_A_POINTER.sub(self._tilde, HOME.sub(self._tilde, text))

    def _tilde(self, home: re.Match[str]) -> str:
        self._hidden[_HOME].add(re.sub(r"~1|\W", "", home[0]))
        return "~0" if home[0].startswith("~1") else "~"

    def _note(self, sort: str, secret: str, *, is_sure: bool = False) -> None:
        if not secret.endswith("…"):
            self._learn(secret, sort, is_sure=is_sure)
        self._hidden[self._learned.get(secret, sort)].add(secret)

    def _learn(self, secret: str, sort: str, *, is_sure: bool = False) -> None:
        if sort == "private key" and "\n" in secret:
            for line in KEY_LINE.findall(secret):  # A diff may show some lines without the rest.
                self._learn(line, _KEY_LINE)
        if len(secret) < _SHORTEST_LEARNED or secret in self._learned or secret in MASKED:
            return
        is_distinct = is_sure or len(secret) >= 20 or not _LIKE_A_WORD.fullmatch(secret)
        if is_distinct and not (secret.isidentifier() and is_password_name(secret)):
            self._learned[secret] = sort
            self._longest_first = []

    def _without_learned(self, text: str) -> str:
        self._longest_first = self._longest_first or sorted(self._learned, key=len, reverse=True)
        is_clipped = "…" in text
        for secret in self._longest_first:
            if secret in text:
                self._hidden[self._learned[secret]].add(secret)
                text = text.replace(secret, MASKED)
            if is_clipped and secret[:_SHORTEST_HEAD] in text:
                *clipped, rest = text.split("…")
                text = "…".join([*(_without_head(part, secret) for part in clipped), rest])
        return text


def _name_of(container: Json, key: str | int) -> Json:
    """A member's name. Headers are often `[name, value]` or `{"name": …, "value": …}`."""
    if type(container) is list:
        return container[0] if key == 1 and len(container) == 2 else None
    return container.get("name", container.get("key")) if key == "value" else key


def _without_head(text: str, secret: str) -> str:
    """A summary may have been clipped in the middle of a secret."""
    at = text.find(secret[:_SHORTEST_HEAD], max(0, len(text) - len(secret)))
    while at >= 0 and not secret.startswith(text[at:]):
        at = text.find(secret[:_SHORTEST_HEAD], at + 1)
    return text if at < 0 else text[:at] + MASKED
