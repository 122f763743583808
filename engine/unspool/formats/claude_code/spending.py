"""What a transcript has spent, over all of its branches."""

from collections.abc import Hashable
from typing import NamedTuple

from unspool.model.usage import add_known, checked_cost, prompt_tokens, token_usage
from unspool.replay.doc import Doc
from unspool.values.fields import as_object, lenient, optional, required
from unspool.values.types import JsonObject

_KEYS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
Counts = tuple[int | None, ...]
_UNREPORTED: Counts = (None,) * len(_KEYS)


class Spent(NamedTuple):
    counts: Counts = _UNREPORTED
    # Replies whose last line has no stop reason: their output was counted before it was whole.
    unfinished_replies: int = 0
    cost: float | None = None

    def write_to(self, doc: Doc) -> None:
        usage = token_usage(**dict(zip(_KEYS, self.counts, strict=True)))
        doc.update_run(
            total_usage=None if self.counts == _UNREPORTED else usage,
            prompt_tokens=prompt_tokens(usage),
            cost=self.cost,
            metadata={"output_tokens_is_lower_bound": True} if self.unfinished_replies else None,
        )


class Spending:
    """Every line of a reply repeats its usage, and only the last one counts."""

    def __init__(self) -> None:
        self.total = Spent()
        self._by_reply: dict[Hashable, tuple[Counts, bool]] = {}

    def take(self, line: JsonObject, reply_id: Hashable) -> bool:
        """Returns whether the total changed. Raises `BadRecord`."""
        before = self.total
        if line.get("type") == "cost-state":
            self.total = before._replace(cost=checked_cost(required(line, "totalCostUSD", float)))
        elif (usage := optional(call_in(line), "usage", dict)) is not None:
            self._count(reply_id, usage, call_in(line).get("stop_reason") is None)
        return self.total != before

    def _count(self, reply_id: Hashable, usage: JsonObject, unfinished: bool) -> None:
        # With an advisor or a compaction inside a reply, only its iterations have all the tokens.
        counts = _UNREPORTED
        for part in optional(usage, "iterations", list) or [usage]:
            checked = token_usage(
                **{key: as_object(part, "an iteration").get(key) for key in _KEYS}
            )
            counts = tuple(map(add_known, counts, (checked[key] for key in _KEYS)))
        earlier, was_unfinished = self._by_reply.get(reply_id, (_UNREPORTED, False))
        summed = tuple(
            add_known(total if old is None else add_known(total, -old), new)
            for total, old, new in zip(self.total.counts, earlier, counts, strict=True)
        )
        token_usage(**dict(zip(_KEYS, summed, strict=True)))
        self._by_reply[reply_id] = counts, unfinished
        replies = self.total.unfinished_replies + unfinished - was_unfinished
        self.total = Spent(summed, replies, self.total.cost)


def call_in(line: JsonObject) -> JsonObject:
    """What the model answered, in an assistant line or in the record of a side call."""
    if line.get("type") == "assistant":
        return lenient(line, "message", dict) or {}
    return lenient(line.get("attachment"), "came", dict) or {}
