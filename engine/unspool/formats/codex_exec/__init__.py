"""What `codex exec --json` prints. docs/formats/codex-exec.md describes it."""

from typing import Any

from unspool.adapter import (
    CERTAIN,
    Context,
    Description,
    Doc,
    Format,
    Reader,
    Sample,
    ThreadWriter,
    kinds,
    lenient,
    required,
)
from unspool.adapter.program_output import (
    PRINTED,
    Json,
    OutputReader,
    as_object,
    describe_printed,
    one_line,
)
from unspool.adapter.reader import Ref
from unspool.formats import transcripts
from unspool.formats.codex_exec.steps import ITEM_EVENTS, describe_event, fold_event


class CodexExec(Format):
    """The steps of a thread's second run, and of later ones, have that number as their hint."""

    name = "codex-exec"
    turns_start_at_user_messages = False

    def detect(self, sample: Sample) -> float:
        return CERTAIN if any(map(self.recognises, sample.objects)) else 0

    def recognises(self, record: Json) -> bool:
        kind = lenient(record, "type", str)
        if kind in ITEM_EVENTS:
            return all(lenient(record.get("item"), key, str) for key in ("id", "type"))
        if kind == "turn.completed":
            return "cached_input_tokens" in (lenient(record, "usage", dict) or ())
        return kind == "thread.started" and bool(lenient(record, "thread_id", str))

    def reader(self, context: Context) -> Reader:
        return ExecReader(context)

    def fold(self, doc: Doc, record: Json, hint: Any) -> int:
        return kinds.NOTE if hint == PRINTED else fold_event(doc, record, hint)

    def describe(self, record: Json, hint: Any) -> Description:
        return describe_printed(record) if hint == PRINTED else describe_event(record, hint)


class ExecReader(OutputReader):
    """Only `thread.started` names a thread, and the events after it are that thread's."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._runs: dict[ThreadWriter, int] = {}

    def begin(self, doc: Doc) -> None:
        transcripts.start_state(doc, "plan")

    def record(self, record: Json, ref: Ref) -> None:
        kind = required(as_object(record, "an event"), "type", str)
        if kind == "thread.started":
            thread = self.switch_to(required(record, "thread_id", str) or self.context.stem)
            self._runs[thread] = self._runs.get(thread, 0) + 1
        elif not self._runs and kind.startswith(("turn.", "item.")):
            # A later `thread.started` may be that of another thread.
            self._runs[self.switch_to(self.context.stem)] = 1
        thread, item = self.current, record.get("item")
        run = self._runs.get(thread, 1)
        thread.append(ref, record, run if run > 1 else None)
        if thread.title is None and lenient(item, "type", str) == "agent_message":
            text = lenient(item, "text", str) or ""
            thread.title = one_line(text, transcripts.TITLE_WIDTH) or None

    def takes_prefixed(self, record: Json) -> bool:
        kind = lenient(record, "type", str) or ""
        return kind.startswith(("turn.", "item.")) or (kind == "error" and "message" in record)

    def threads_named_in(self, text: str) -> list[ThreadWriter]:
        return [self.current]


FORMAT = CodexExec()
