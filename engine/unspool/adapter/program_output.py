"""For formats that read what a program prints as it runs: events, and maybe its warnings too."""

import re
from abc import ABC, abstractmethod

from unspool.adapter.reader import Context, Reader
from unspool.adapter.threads import ThreadWriter
from unspool.model.detached import Shared, evolve
from unspool.model.message import content_text
from unspool.model.usage import add_known, checked_cost, token_usage
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.values.codec import parse_embedded
from unspool.values.fields import as_object, without_nulls
from unspool.values.preview import call_preview, one_line
from unspool.values.times import as_time, duration_text
from unspool.values.types import Json, JsonObject

__all__ = [
    "PRINTED",
    "Json",
    "JsonObject",
    "OutputReader",
    "Shared",
    "add_known",
    "as_object",
    "as_time",
    "call_preview",
    "checked_cost",
    "content_text",
    "describe_printed",
    "duration_text",
    "evolve",
    "one_line",
    "parse_embedded",
    "token_usage",
    "without_nulls",
]

# The hint of a step whose record is a line of plain text.
PRINTED = "printed"
# A line of the program's own log, which may quote JSON without being a record.
_LOGGED = re.compile(r"[\dTZ:.+-]{19,40} +(ERROR|WARN) |WARNING: ")
_PART_OF_A_RECORD = re.compile(r'^\s*\{|":|\0|\}\s*$')


class OutputReader(Reader, ABC):
    """Keeps the thread that the program is printing about, and shows plain text as notes.

    Lines may come before the first one that names a thread. Until then it has the file's name.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._current: ThreadWriter | None = None
        self._by_id: dict[str, ThreadWriter] = {}
        self._has_warned = False

    @abstractmethod
    def begin(self, doc: Doc) -> None:
        """Fill in step 0 of a new thread."""

    @property
    def current(self) -> ThreadWriter:
        if self._current is None:
            self._current = self.new_thread(self.context.stem)
        return self._current

    def switch_to(self, id: str) -> ThreadWriter:
        """Make the thread that the program calls `id` the current one."""
        if id not in self._by_id:
            is_unnamed = self._current is not None and not self._by_id
            if not is_unnamed:
                self._current = self.new_thread(id)
            elif self.current.id != id:
                self.current.rename(self.context.free_id(id))
            self._by_id[id] = self.current
        self._current = self._by_id[id]
        return self._current

    def thread_named(self, id: str | None) -> ThreadWriter | None:
        return self._by_id.get(id or "")

    def new_thread(self, id: str) -> ThreadWriter:
        thread = self.context.open_thread(self.context.free_id(id))
        with thread.start() as doc:
            self.begin(doc)
        return thread

    def unparsed(self, text: str, line: int | None, cause: str) -> bool:
        if _PART_OF_A_RECORD.search(text) and not _LOGGED.match(text):
            return False
        if not self._has_warned:
            self._has_warned = True
            warning = "this line is not JSON; it and any like it are shown as notes"
            self.context.report(line, warning, "warning")
        text = text.removesuffix("\r")
        self.current.append(self.context.keep(text, line), text, PRINTED)
        return True


def describe_printed(text: str) -> Description:
    return Description(one_line(text) or "(blank)", actor="printed", content=[text])
