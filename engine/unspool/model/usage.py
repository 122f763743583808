"""Token counts, under behest's key names."""

from unspool.errors import BadRecord
from unspool.values.fields import whole_number
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

CACHE_KEYS = ("cache_creation_input_tokens", "cache_read_input_tokens", "cached_input_tokens")
USAGE_KEYS = ("input_tokens", "output_tokens", "total_tokens", *CACHE_KEYS)
_LARGEST_COUNT = 2**64


def token_usage(
    input_tokens: Json = None,
    output_tokens: Json = None,
    total_tokens: Json = None,
    *,
    cache_creation_input_tokens: Json = None,
    cache_read_input_tokens: Json = None,
    cached_input_tokens: Json = None,
) -> JsonObject:
    """Checked counts. The total defaults to input plus output; anything unreported stays None."""
    counts = (input_tokens, output_tokens, total_tokens)
    cache = (cache_creation_input_tokens, cache_read_input_tokens, cached_input_tokens)
    usage = dict(zip(USAGE_KEYS, map(whole_number, counts + cache), strict=True))
    for key, count in usage.items():
        if count is not None and (type(count) is not int or abs(count) >= _LARGEST_COUNT):
            raise BadRecord(f"'{key}' must be a whole number, not {preview(count, 40)}")
    if total_tokens is None:
        usage["total_tokens"] = add_known(usage["input_tokens"], usage["output_tokens"])
    return usage


def add_known(first: Json, second: Json) -> Json:
    """A sum that is None only while both sides are."""
    return second if first is None else first if second is None else first + second


def add_usage(total: JsonObject | None, usage: JsonObject) -> JsonObject:
    return {key: add_known(total[key] if total else None, usage[key]) for key in USAGE_KEYS}


def prompt_tokens(usage: JsonObject) -> int | None:
    """The whole prompt. Cache creation and reads come on top of input; `cached` is part of it."""
    cache = add_known(usage["cache_creation_input_tokens"], usage["cache_read_input_tokens"])
    whole: int | None = add_known(usage["input_tokens"], cache)
    return whole


def checked_cost(cost: Json) -> float | None:
    if cost is None:
        return None
    if type(cost) not in (int, float) or not abs(cost) < _LARGEST_COUNT:
        raise BadRecord(f"a cost must be a number, not {preview(cost, 40)}")
    return float(cost)
