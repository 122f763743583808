"""A checkpoint's `usage` and `cost`, and their relation to a run's."""

from collections.abc import Iterable

from unspool.model.run_state import RunState
from unspool.model.saved_shapes import TOTAL_KEYS, TOTALS
from unspool.model.usage import USAGE_KEYS, prompt_tokens, token_usage
from unspool.values.fields import as_object
from unspool.values.types import Json, JsonObject


def zero(key: str) -> JsonObject:
    """An empty `usage` or `cost`."""
    return dict.fromkeys(TOTAL_KEYS, 0.0 if key == "cost" else 0)


def completed(key: str, given: Json) -> JsonObject:
    """A checked `usage` or `cost`. Parts left out are zero, and a total left out is their sum."""
    if key == "usage" and not as_object(given, "'usage'").keys().isdisjoint(USAGE_KEYS):
        counts = token_usage(**{name: given.get(name) for name in USAGE_KEYS})
        return _usage_of(
            {name: count or 0 for name, count in counts.items()}, prompt_tokens(counts) or 0
        )
    totals = zero(key) | as_object(given, f"'{key}'")
    TOTALS[key]({key: totals}, key)
    if "total" not in given:
        totals["total"] = sum(totals[name] for name in TOTAL_KEYS)
    return totals


def totals_of(run: RunState, messages: Iterable[JsonObject]) -> JsonObject:
    """The run's `usage` and `cost`, itemised by the messages where those account for all of it."""
    replies = [message for message in messages if message["role"] == "assistant"]
    usage, cost = _summed("usage", replies), _summed("cost", replies)
    counts = {key: max(count or 0, 0) for key, count in (run.total_usage or {}).items()}
    if counts and counts["total_tokens"] != usage["total"]:
        usage = _usage_of(counts, run.prompt_tokens or 0)
    if run.cost is not None and run.cost != cost["total"]:
        cost = zero("cost") | {"total": run.cost}
    return {"usage": usage, "cost": cost}


def _summed(key: str, replies: list[JsonObject]) -> JsonObject:
    total = zero(key)
    extra: JsonObject = {}
    for reply in replies:
        for name in TOTAL_KEYS:
            total[name] += reply[key][name]
        for name, count in reply[key].get("extra", {}).items():
            extra[name] = extra.get(name, 0) + count
    return total | {"extra": extra} if extra else total


def _usage_of(counts: dict[str, int], prompt: int) -> JsonObject:
    """swink counts the cache beside the input, where some systems count it as part of it."""
    read = counts["cache_read_input_tokens"] or counts["cached_input_tokens"]
    written, output = counts["cache_creation_input_tokens"], counts["output_tokens"]
    return {
        "input": max(prompt - read - written, 0),
        "output": output,
        "cache_read": read,
        "cache_write": written,
        "total": max(counts["total_tokens"], prompt + output),
    }
