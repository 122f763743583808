"""A thread in a few figures, for lists of many."""

from typing import NamedTuple

from unspool.values.times import to_unix


class Summary(NamedTuple):
    steps: int
    status: str
    model: str | None
    tokens: int | None
    # What the log itself reports, and what its tokens would cost at list prices.
    cost: float | None
    estimated_cost: float | None
    errors: int
    trust: str
    started_at: str | None
    updated_at: str | None
    # The start of the user's first message, which stands in for a missing title.
    prompt: str | None

    @property
    def seconds(self) -> float | None:
        start, end = to_unix(self.started_at), to_unix(self.updated_at)
        return None if start is None or end is None else round(max(0.0, end - start), 3)
