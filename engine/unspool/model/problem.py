"""Something wrong with a log or with the run that it records."""

from dataclasses import dataclass
from typing import Literal

from unspool.values.types import JsonObject

# An error is damage or a failed patch. A finding is about the agent, not the file.
Severity = Literal["error", "warning", "finding"]


@dataclass(frozen=True)
class Problem:
    file: str
    line: int | None
    message: str
    severity: Severity = "error"
    thread: str | None = None
    step: int | None = None

    def to_json(self) -> JsonObject:
        return dict(vars(self))

    def __str__(self) -> str:
        return f"{self.file}{'' if self.line is None else f':{self.line}'}: {self.message}"
