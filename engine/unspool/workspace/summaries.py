"""Summaries of threads. Those of a large folder's files are kept in the cache."""

from collections.abc import Generator, Sequence
from importlib.util import find_spec
from os import stat

from unspool.adapter.reader import Listing
from unspool.errors import SourceError
from unspool.model.problem import Problem
from unspool.model.summary import Summary
from unspool.replay.spending import estimated_cost, first_time, model_calls
from unspool.replay.timeline import Timeline
from unspool.sources.open_file import OpenFile
from unspool.sources.source import FileSource
from unspool.storage import cache
from unspool.storage.prices import Prices
from unspool.values.packing import Packing, PackingError
from unspool.values.preview import one_line
from unspool.values.types import Json
from unspool.workspace.caching import cache_key, hash_of_start, made_by
from unspool.workspace.disk_index import restore_info, saved_info
from unspool.workspace.feed import Group

_MESSAGES_SEARCHED_FOR_A_PROMPT = 50


def summary_of(timeline: Timeline, prices: Prices) -> Summary | None:
    """None for a thread that has been neither read nor summarised."""
    history = timeline.history_so_far
    if timeline.is_unread:
        return timeline.summary
    if timeline.summarised_at == (version := (history.revision, history.last)):
        return timeline.summary
    run, steps = history.head.run, range(1, history.last + 1)
    opening = history.head.messages[:_MESSAGES_SEARCHED_FOR_A_PROMPT]
    prompts = (each.content for each in opening if each.role == "user" and each.content.strip())
    timeline.summarised_at = version
    timeline.summary = Summary(
        history.last,
        run.status,
        run.model,
        run.total_tokens,
        run.cost,
        estimated_cost(model_calls(history, prices)),
        len({failure.step for failure in history.index.failures}),
        history.index.trust_at(history.last).trust,
        first_time(history, steps) or run.created_at,
        first_time(history, steps[::-1]) or run.updated_at,
        one_line(next(prompts, ""), 120) or None,
    )
    return timeline.summary


class SummaryCache:
    """A file for each group of sources, checked against all of their bytes."""

    def __init__(self, prices: Prices) -> None:
        self._folder, self._limit = cache.cache_folder(), cache.size_limit()
        bundled = find_spec("genai_prices")
        self._prices = repr(
            (prices.own, bundled and bundled.origin and stat(bundled.origin).st_mtime_ns)
        )
        self._packing = Packing([Summary])
        self._has_written = False

    def recall(self, group: Group) -> Generator[None, None, bool]:
        """List the threads of an unread group with their summaries, if those are at hand."""
        if (stored := (yield from self._stored(group))) is None:
            return False
        try:
            for feed, (size, hashed) in zip(group.feeds, stored["sources"], strict=True):
                with OpenFile(feed.source.path) as content:
                    is_as_long = content.status().st_size == size
                    if (
                        not is_as_long
                        or (yield from hash_of_start(content, size)).digest() != hashed
                    ):
                        return False
            problems = [Problem(**row) for row in stored["problems"]]
            places = {feed.source.name: feed for feed in group.feeds}
            for thread in stored["threads"]:
                group.enter(places[thread["info"]["file"]])
                group.context.list_thread(Listing(thread["id"]))
                timeline = group.context.listed[thread["id"]]
                restore_info(timeline, thread["info"])
                timeline.summary = thread["summary"]
        except (SourceError, ValueError, TypeError, LookupError):
            return False
        for id in group.context.listed.keys() - {each["id"] for each in stored["threads"]}:
            group.context.unlist_thread(id)
        group.earlier_problems = problems
        return True

    def _stored(self, group: Group) -> Generator[None, None, Json]:
        key = self._key(group)
        file = (yield from cache.open_cached(self._folder, key)) if self._limit else None
        if file is None:
            return None
        try:
            stored = self._packing.unpack(file.part(-1))
            is_ours = stored["made_by"] == self._made_by(group, key)
        except (ValueError, TypeError, LookupError):
            return None
        finally:
            file.close()
        return stored if is_ours else None

    def keep(self, group: Group, problems: Sequence[Problem]) -> None:
        """Call it once the group has been read, and each of its threads summarised."""
        files = [feed.source for feed in group.feeds if isinstance(feed.source, FileSource)]
        read = [[it.appended.offset, it.appended.hashed.digest()] for it in files if it.appended]
        is_plain = len(read) == len(group.feeds) and not any(feed.failure for feed in group.feeds)
        if not (self._limit and is_plain) or group.context.has_read_other_files:
            return
        stored = {
            "made_by": self._made_by(group, key := self._key(group)),
            "sources": read,
            "problems": list(map(vars, problems)),
            "threads": [
                {"id": each.source_id, "info": saved_info(each), "summary": each.summary}
                for each in group.timelines
            ],
        }
        try:
            with cache.CacheWriter(self._folder, key, self._limit) as file:
                file.add(self._packing.pack(stored))
                file.commit()
        except (OSError, PackingError):
            return
        self._has_written = True

    def close(self) -> None:
        if self._has_written:
            cache.trim(self._limit)

    def _made_by(self, group: Group, key: str) -> list[str]:
        """The listing is there since it may draw on other files, such as a sub-agent's facts."""
        return [made_by(group.format), self._prices, key, repr(group.listing)]

    def _key(self, group: Group) -> str:
        return cache_key("summary", group.format, sorted(it.source.name for it in group.feeds))
