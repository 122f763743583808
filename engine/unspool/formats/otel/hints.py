"""What the reader tells the fold about a step."""

from typing import Any, NamedTuple

from unspool.adapter import kinds


class Hint(NamedTuple):
    """All that a step does. That depends on other spans too, so the reader works it out."""

    kind: int = kinds.EVENT
    # In place of the summary of its message, or of its span.
    summary: str | None = None
    time: int = 0
    seconds: float | None = None
    # `messages[start:stop]` become these, before `message` is added.
    splice: tuple[int, int, list[Any]] | None = None
    message: Any = None
    # Fields of the run state, and token counts.
    run: Any = None
    usage: Any = None
    error: str | None = None
    tool: str | None = None
    # Why frames are partial from here on; empty if they no longer are. And why uncertain.
    gap: str | None = None
    doubt: str | None = None
    inferred: str | None = None
    # For a model's answer or failure: the ref of the span that has what was sent.
    request: int | None = None
    # The span only encloses steps that are shown already.
    is_bookkeeping: bool = False
