"""Telling states, patches and notes apart, and text from a damaged record."""

import re
from collections.abc import KeysView

from unspool.formats.jsonl.changes import Changes, changes_between
from unspool.formats.reader import Context, Reader, Work
from unspool.replay.history import History
from unspool.values.rfc6902 import looks_like_op
from unspool.values.types import Json

TEXT = "text"
# `[INFO] ready` and Python's `{'a': 1}` start with a bracket too, but not with these.
_RECORD_START = re.compile(r'(?:\[\s*)?\{\s*(?:"|$)|\[\s*$|\[\[\[')
_QUOTED_KEY = re.compile(r'[{,]\s*"([^"]*)"\s*:')
_KNOWN_CHANGES = 10_000


def is_patch(record: Json) -> bool:
    """One operation is enough: a patch with a malformed one should fail, not pass for a note."""
    return type(record) is list and any(map(looks_like_op, record))


class PlainReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._opened: History | None = None
        self._has_state = False
        # The line of the first object among text that came before any state.
        self._early_object: int | None = None
        # Most steps change the same few places, and can share one note.
        self._known: dict[Changes, Changes] = {}

    @property
    def _history(self) -> History:
        if self._opened is None:
            self._opened = self.context.open_thread(self.context.stem).history
        return self._opened

    def record(self, record: Json, handle: int) -> None:
        history = self._history
        state = history.head.state.value
        if is_patch(record) or (record == [] and type(state) is not list):
            history.add(handle, record)
        elif type(record) is dict or (type(record) is list and self._takes_arrays(state)):
            changes = changes_between(state, record)
            if len(self._known) < _KNOWN_CHANGES:
                self._known.setdefault(changes, changes)
            history.add(handle, record, self._known.get(changes, changes))
        else:
            history.add(handle, record, TEXT)
            return
        self._has_state = True

    def takes_prefixed(self, record: Json) -> bool:
        """An object is the next state only if it has the keys of this one."""
        keys = self._keys()
        return is_patch(record) or (type(record) is dict and bool(keys) and keys <= record.keys())

    def caught_up(self) -> Work:
        if self._early_object and not self._has_state:
            self._warn(self._early_object)
        self._early_object = None
        return iter(())

    def unparsed(self, text: str, line: int | None, cause: str) -> bool:
        if _is_damaged_record(text):
            return False
        text = text.removesuffix("\r")
        quoted = set(_QUOTED_KEY.findall(text))
        if quoted & self._keys() or {"op", "path"} <= quoted:
            self._history.doubt_next_step(f"line {line} may hold a record that was not read")
            self._warn(line)
        elif quoted and not self._has_state:
            self._early_object = self._early_object or line
        self._history.add(self.context.keep(text, line), text, TEXT)
        return True

    def _keys(self) -> KeysView[str]:
        state = self._history.head.state.value
        return (state if type(state) is dict else {}).keys()

    def _warn(self, line: int | None) -> None:
        cause = "JSON among other text is read as a note, but may be a state or a patch"
        self.context.report(line, f"{cause}; give it a line of its own", "warning")

    def _takes_arrays(self, state: Json) -> bool:
        """Among objects, a printed list is a remark; where the state is a list, it is the next."""
        return type(state) is list or not self._has_state


def _is_damaged_record(text: str) -> bool:
    """Whether the line is the start of a record, the end of one, or a hole in the file."""
    closes_unopened = '":' in text and text.count("}") > text.count("{")
    ends_record = closes_unopened and text.rstrip().endswith(("}", "]"))
    return bool(_RECORD_START.match(text.lstrip(" \t\ufeff"))) or ends_record or "\0" in text
