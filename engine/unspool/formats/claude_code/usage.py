"""Counting the tokens and cost of a transcript."""

from collections.abc import Hashable

from unspool.formats.claude_code import lines
from unspool.formats.claude_code.steps import (
    TOKEN_KEYS,
    UNREPORTED,
    Counts,
    UsageTotals,
)
from unspool.model.usage import add_known, checked_cost, token_usage
from unspool.values.fields import as_object, optional, required
from unspool.values.types import JsonObject


class UsageCounter:
    """Sums usage over every branch, since an abandoned one was paid for too.

    Every line of a reply repeats its usage, and only the last one counts.
    """

    def __init__(self) -> None:
        self.total = UsageTotals()
        self.by_reply: dict[Hashable, tuple[Counts, bool]] = {}
        # The arguments that were last counted.
        self._latest: tuple[Hashable, JsonObject, bool] | None = None

    def take(self, line: JsonObject, reply_id: Hashable) -> bool:
        """Count a line, and return whether the total changed. Raises `BadRecord`."""
        before = self.total
        if line.get("type") == "cost-state":
            self.total = before._replace(cost=checked_cost(required(line, "totalCostUSD", float)))
        elif (usage := optional(lines.response_in(line), "usage", dict)) is not None:
            report = (reply_id, usage, lines.response_in(line).get("stop_reason") is None)
            if report != self._latest:
                self._count(*report)
                self._latest = report
        return self.total != before

    def _count(self, reply_id: Hashable, usage: JsonObject, unfinished: bool) -> None:
        # With an advisor or a compaction inside a reply, only its iterations have all the tokens.
        counts = UNREPORTED
        for part in optional(usage, "iterations", list) or [usage]:
            checked = token_usage(
                **{key: as_object(part, "an iteration").get(key) for key in TOKEN_KEYS}
            )
            counts = tuple(map(add_known, counts, (checked[key] for key in TOKEN_KEYS)))
        earlier, was_unfinished = self.by_reply.get(reply_id, (UNREPORTED, False))
        summed = tuple(
            add_known(total if old is None else add_known(total, -old), new)
            for total, old, new in zip(self.total.counts, earlier, counts, strict=True)
        )
        token_usage(**dict(zip(TOKEN_KEYS, summed, strict=True)))
        self.by_reply[reply_id] = counts, unfinished
        replies = self.total.unfinished_replies + unfinished - was_unfinished
        self.total = UsageTotals(summed, replies, self.total.cost)
