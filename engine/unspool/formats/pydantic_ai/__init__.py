"""Pydantic AI's message histories. docs/formats/pydantic-ai.md describes them."""

from pathlib import Path
from typing import Any

from unspool.adapter import (
    CERTAIN,
    Access,
    Context,
    Description,
    Doc,
    Draft,
    Forks,
    Format,
    Reader,
    Sample,
    Written,
    lenient,
)
from unspool.adapter.files import Document, common_prefix, read_document
from unspool.adapter.reader import Work
from unspool.formats.pydantic_ai import steps

_KEY = "messages"
_STEPS_PER_SLICE = 100


class PydanticAI(Format, Forks):
    name = steps.NAME
    edits_state = False
    unanswered_call = (
        "Pydantic AI runs it if the fork ends on that reply; "
        "after a new message or another call's result, it does not"
    )

    def detect(self, sample: Sample) -> float:
        items = [
            item for each in sample.records for item in (each if type(each) is list else [each])
        ]
        found = list(filter(self.recognises, items))
        has_parts = any(lenient(part, "part_kind", str) for each in found for part in each["parts"])
        return CERTAIN if has_parts and 2 * len(found) >= len(items) else 0

    def recognises(self, record: Any) -> bool:
        return steps.is_known(record) and lenient(record, "parts", list) is not None

    def access(self, sample: Sample) -> Access:
        has_list = any(type(each) is list for each in sample.records)
        return Access.WHOLE if has_list or sample.head.lstrip().startswith(b"[") else Access.RECORDS

    def reader(self, context: Context) -> Reader:
        return HistoryReader(context)

    def fold(self, doc: Doc, record: Any, hint: None) -> int:
        return steps.fold(doc, record)

    def describe(self, record: Any, hint: None) -> Description:
        return steps.describe(record)

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.pydantic_ai.forks import write_fork

        return write_fork(draft, path)


class HistoryReader(Reader):
    """A list is compared with its last version. A message on each line needs only the default."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._items: list[Any] = []

    def version(self, data: bytes) -> Work:
        items, lines, damage = _read_lists(data)
        for line, cause in damage:
            self.context.report(line, cause)
        kept = common_prefix(self._items, items)
        if damage and kept == len(items):
            return  # It is most likely being rewritten.
        thread = self.context.open_thread(self.context.stem)
        thread.truncate(kept)
        if not kept:
            # An agent adds no system prompt to a history, so a fork at the start must have it too.
            with thread.start() as doc:
                doc.update_run(system_prompt=steps.system_prompt(items[0]) if items else None)
        self._items = items
        lost = sorted((line for line, _ in damage), reverse=True)
        for at in range(kept, len(items)):
            while lost and lost[-1] < lines[at]:
                thread.doubt(f"line {lost.pop()} is damaged")
            thread.append(self.context.keep(items[at], lines[at]), items[at])
            if at % _STEPS_PER_SLICE == 0:
                yield None

    def save(self) -> Any:
        return None if self._items else {}


def _read_lists(data: bytes) -> tuple[list[Any], list[int], list[tuple[int, str]]]:
    """The messages, the line of each, and the damage, of one list or of a list on each line."""
    documents: list[tuple[int, Document]] = [(0, read_document(data, list_key=_KEY))]
    if documents[0][1].damage and b"\n[{" in data.lstrip():
        texts = enumerate(data.split(b"\n"))
        documents = [(at, read_document(text, list_key=_KEY)) for at, text in texts if text.strip()]
    items: list[Any] = []
    lines: list[int] = []
    for offset, document in documents:
        found = lenient(document.value, _KEY, list) or []
        # A line holds either one run's new messages, or all the earlier ones again as well.
        known = common_prefix(items, found)
        if known < len(found):
            start = known if known else len(items)
            items[start:] = found[known:]
            lines[start:] = [offset + line for line in document.item_lines[_KEY][known:]]
    faults = [(at + each.damage[0], each.damage[1]) for at, each in documents if each.damage]
    return items, lines, faults


FORMAT = PydanticAI()
