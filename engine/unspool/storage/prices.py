"""What a model call costs: by the user's own prices, or else by those that genai-prices bundles."""

from collections.abc import Callable
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

from unspool.errors import BadRecord, SourceError, describe_os_error
from unspool.values.codec import loads
from unspool.values.fields import as_object, optional, required
from unspool.values.preview import clip

# Dollars for a million tokens: of input, of cache reads, of cache writes and of output.
Rates = tuple[float, float, float, float]
_KINDS = ("input", "cache_read", "cache_write", "output")


def prices_file() -> Path:
    import platformdirs  # Slow to import.

    return platformdirs.user_config_path("unspool", appauthor=False) / "prices.json"


class Prices:
    """Raises `SourceError` if the user's file cannot be understood."""

    def __init__(self) -> None:
        from unspool.sources.decoding import decode_whole

        path = prices_file()
        try:
            listed = as_object(loads(decode_whole(path.read_bytes())), "the file")
            self.own = {name: _own_rates(name, each) for name, each in listed.items()}
        except (FileNotFoundError, NotADirectoryError):
            self.own = {}
        except OSError as error:
            raise SourceError(f"{path}: {describe_os_error(error)}") from None
        except BadRecord as error:
            raise SourceError(f"{path}: {error}") from None

    def rates(self, model: str, day: str | None) -> Callable[[int], Rates] | None:
        """The rates on that day, by the size of the prompt. None for an unknown model."""
        patterns = (rates for name, rates in self.own.items() if fnmatchcase(model, name))
        own = self.own.get(model) or next(patterns, None)
        return (lambda _: own) if own else _bundled_rates(model, day)


def _own_rates(model: str, given: Any) -> Rates:
    try:
        plain, output = (required(given, kind, float) for kind in ("input", "output"))
        read, written = (optional(given, kind, float) for kind in ("cache_read", "cache_write"))
        if unknown := given.keys() - set(_KINDS):
            raise BadRecord(f"'{clip(unknown.pop(), 40)}' is not one of {', '.join(_KINDS)}")
        rates = (
            plain,
            plain if read is None else read,
            plain if written is None else written,
            output,
        )
        if not all(0 <= rate < 1e9 for rate in rates):
            raise BadRecord("a price is negative, or is no amount")
    except BadRecord as error:
        raise BadRecord(f"the prices of '{clip(model, 60)}': {error}") from None
    return rates


@lru_cache(maxsize=4096)
def _bundled_rates(model: str, day: str | None) -> Callable[[int], Rates] | None:
    import genai_prices  # It takes a third of a second. Its updater is never started.

    try:
        # At noon, since a price that goes by the hour is a night-time discount.
        when = datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC) if day else None
        # A gateway puts the provider's name in front.
        name = model.rpartition("/")[2][:200]
        found = genai_prices.calc_price(genai_prices.Usage(), name, genai_request_timestamp=when)
    except (LookupError, ValueError):
        return None
    prices = [getattr(found.model_price, f"{kind}_mtok") for kind in _KINDS]
    if prices[0] is None:
        return None
    prices[-1] = prices[-1] or 0
    # The library's own sum takes a third of a millisecond, which a large folder cannot spare.
    tiers = [_tiers(prices[0] if each is None else each) for each in prices]

    def rates(prompt: int) -> Rates:
        plain, read, written, output = (
            next(p for start, p in it if prompt > start) for it in tiers
        )
        return plain, read, written, output

    return rates


def _tiers(price: Any) -> list[tuple[float, float]]:
    """Each price with the size of prompt above which it applies, the largest first."""
    above = [(tier.start, float(tier.price)) for tier in reversed(getattr(price, "tiers", ()))]
    return [*above, (-float("inf"), float(getattr(price, "base", price)))]
