"""Telling states, patches and notes apart, and text from a damaged record."""

import re

from unspool.formats.jsonl.changes import Changes, changes_between
from unspool.formats.reader import Context, Reader
from unspool.replay.history import History
from unspool.values.rfc6902 import looks_like_op
from unspool.values.types import Json

TEXT = "text"
# `[INFO] ready` and Python's `{'a': 1}` start with a bracket too, but not with these.
_RECORD_START = re.compile(r'(?:\[\s*)?\{\s*(?:"|$)|\[\s*$|\[\[\[')
_KNOWN_CHANGES = 10_000


def is_patch(record: Json) -> bool:
    """One operation is enough: a patch with a malformed one should fail, not pass for a note."""
    return type(record) is list and any(map(looks_like_op, record))


class PlainReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._opened: History | None = None
        self._has_state = False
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

    def unparsed(self, text: str, line: int | None, cause: str) -> bool:
        if _is_damaged_record(text):
            return False
        text = text.removesuffix("\r")
        self._history.add(self.context.keep(text, line), text, TEXT)
        return True

    def _takes_arrays(self, state: Json) -> bool:
        """Among objects, a printed list is a remark; where the state is a list, it is the next."""
        return type(state) is list or not self._has_state


def _is_damaged_record(text: str) -> bool:
    """Whether the line is the start of a record, the end of one, or a hole in the file."""
    closes_unopened = '":' in text and text.count("}") > text.count("{")
    ends_record = closes_unopened and text.rstrip().endswith(("}", "]"))
    return bool(_RECORD_START.match(text.lstrip(" \t\ufeff"))) or ends_record or "\0" in text
