"""Agent Host Protocol logs, as VS Code writes them. docs/formats/ahp.md describes the mapping."""

import os
import sys
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from pathlib import Path

from unspool.adapter import (
    CERTAIN,
    Context,
    Description,
    Doc,
    Draft,
    Forks,
    Format,
    Reader,
    Restoration,
    Restores,
    Sample,
    ThreadView,
    Written,
)
from unspool.adapter.forks import ChatRules, Sessions
from unspool.adapter.format import SpansFiles
from unspool.formats.ahp import masking, rotation
from unspool.formats.ahp.protocol import LOG_KEY, StepHint
from unspool.values.fields import lenient
from unspool.values.types import Json


class Ahp(Format, SpansFiles, Forks, Restores, Sessions):
    name = "ahp"
    resumes = False
    edits_state = False
    unanswered_call = "A host works in whole turns, so it does not run the call again"
    reserved_keys = ("_meta",)
    turns_start_at_user_messages = False
    hint_types = (StepHint,)

    def detect(self, sample: Sample) -> float:
        return CERTAIN if any(map(self.recognises, sample.records)) else 0

    def recognises(self, record: Json) -> bool:
        return lenient(record, LOG_KEY, dict) is not None

    def may_change_state(self, record: Json) -> bool:
        return True  # Changing the state is what an action is for.

    def reader(self, context: Context) -> Reader:
        from unspool.formats.ahp.channels import AhpReader

        return AhpReader(context)

    @cached_property
    def _fold(self) -> Callable[[Doc, Json, StepHint | None], int]:
        from unspool.formats.ahp.reducers import fold

        return fold

    def fold(self, doc: Doc, record: Json, hint: StepHint | None) -> int:
        return self._fold(doc, record, hint)

    def describe(self, record: Json, hint: StepHint | None) -> Description:
        from unspool.formats.ahp.summaries import describe

        return describe(record, hint)

    def redact(self, record: Json) -> Json:
        return masking.redact(record)

    def redact_text(self, text: str) -> str:
        return masking.redact_text(text)

    def group(self, sample: Sample) -> Hashable:
        logs = (record[LOG_KEY] for record in sample.records if self.recognises(record))
        connection = lenient(next(logs, None), "connectionId", str)
        return sample.path.parent, rotation.family_of(sample.path), connection

    def order(self, path: Path) -> tuple[int | str, ...]:
        return rotation.order_of(path)

    def companions(self, path: Path) -> Iterable[Path]:
        return rotation.companions_of(path)

    def opens_run(self, first_record: Json) -> bool:
        return not self.recognises(first_record) or first_record.get("method") == "initialize"

    def usual_folders(self) -> Iterable[Path]:
        if sys.platform == "win32":
            settings = Path(os.environ.get("APPDATA") or Path.home() / "AppData" / "Roaming")
        elif sys.platform == "darwin":
            settings = Path.home() / "Library" / "Application Support"
        else:
            settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return [settings / build / "logs" for build in ("Code", "Code - Insiders")]

    def fork_refusal(self, source: ThreadView) -> str | None:
        from unspool.formats.ahp.forks import session_of

        if session_of(source) is None:
            return "a createChat request needs an AHP chat, and its session, to start from"
        return None

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.ahp.forks import create_chat_request

        return create_chat_request(draft)

    def restore(self, draft: Draft) -> Restoration:
        from unspool.formats.ahp.forks import truncation

        return truncation(draft)

    def chat_rules(self, source: ThreadView, threads: Iterable[ThreadView]) -> ChatRules | None:
        from unspool.formats.ahp.forks import chat_rules

        return chat_rules(source, threads)


FORMAT = Ahp()
