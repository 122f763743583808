"""The state of a run: its status, model, iteration and usage."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from unspool.model import behest
from unspool.values.equality import clone
from unspool.values.types import Json, JsonObject

TERMINAL_STATUSES = ("Completed", "Failed", "Cancelled")
STATUSES = (*behest.RUN_STATUSES, "Waiting", "Unknown")
_NOT_IN_BEHEST = ("prompt_tokens", "cost", "system_prompt")


@dataclass
class RunState:
    """Where a run stands. Whatever a log does not report is None, never zero.

    `total_usage` has behest's keys and counts as its source does; `prompt_tokens` always includes
    cached tokens, so that runs of different systems can be compared. `cost` is in US dollars.
    """

    run_id: str | None = None
    session_id: str | None = None
    status: str = "Unknown"
    provider: str | None = None
    model: str | None = None
    metadata: Json = None
    iteration: int = 0
    total_usage: JsonObject | None = None
    last_finish: Json = None
    last_error: str | None = None
    event_count: int = 0
    created_at: str | None = None
    updated_at: str | None = None
    prompt_tokens: int | None = None
    cost: float | None = None
    system_prompt: str | None = None

    @classmethod
    def create(cls, record: JsonObject | None, events: Iterable[JsonObject] = ()) -> Self:
        """Fold behest's `events` over its run `record`, as behest does."""
        listed = list(events)
        state = cls(**behest.starting_fields(record, listed), event_count=len(listed))
        for event in listed:
            state.apply(event)
        return state

    def apply(self, event: JsonObject) -> Self:
        """Take one more behest event, in place. As in behest, `event_count` stays as it is."""
        vars(self).update(behest.changed_fields(self.total_usage, behest.read_event(event)))
        return self

    def to_json(self) -> JsonObject:
        """The fields that behest's own run state has."""
        return {key: clone(value) for key, value in vars(self).items() if key not in _NOT_IN_BEHEST}

    @property
    def total_tokens(self) -> int | None:
        """Prompt tokens, cache included, plus output tokens."""
        output = self.total_usage["output_tokens"] if self.total_usage else None
        if self.prompt_tokens is None and output is None:
            return None
        return (self.prompt_tokens or 0) + (output or 0)


def status_words(status: str) -> str:
    """A status as a person would say it: `CallingModel` is "calling model"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", status).lower()
