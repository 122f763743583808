"""The index on disk: all that reading a large log gave, for the next opening to go on from.

It is checked against every byte that it was made from. Whatever is wrong with it, the log is read
as if there were none.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xxhash import xxh3_128

from unspool.adapter.format import Format
from unspool.adapter.reader import Reader
from unspool.adapter.threads import put_history, timeline_of
from unspool.errors import SourceError
from unspool.model.origin import Origin
from unspool.model.problem import Problem
from unspool.replay.branches import BranchHistory
from unspool.replay.history import Saved
from unspool.replay.saving import Loader, Saver, message_from_row, message_row, packing_for
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced
from unspool.sources.open_file import OpenFile
from unspool.sources.source import FileSource
from unspool.storage import cache
from unspool.values.packing import PackingError
from unspool.values.types import Json, JsonObject
from unspool.workspace.caching import cache_key, hash_of_start, made_by
from unspool.workspace.catalog import Place
from unspool.workspace.context import ReadingContext

_PLAIN_INFO = (
    *("file", "title", "owner", "project", "parent", "parent_call"),
    *("metadata", "is_default", "start_summary"),
)


class Found(NamedTuple):
    """An index that fits its sources, read and ready to be put in place."""

    table: JsonObject
    hashes: Sequence[xxh3_128]
    histories: Sequence[Saved]


def find_index(format: Format, sources: Sequence[FileSource]) -> Sliced[Found | None]:
    key, packing = cache_key("index", format, [each.name for each in sources]), packing_for(format)
    if (file := (yield from cache.open_cached(cache.cache_folder(), key))) is None:
        return None
    try:
        table, hashes, histories = packing.unpack(file.part(-1)), [], []
        if (table["made_by"], table["key"]) != (made_by(format), key):
            return None
        for source, position in zip(sources, table["sources"], strict=True):
            with OpenFile(source.path) as content:
                hashes.append((yield from hash_of_start(content, position["offset"])))
            if hashes[-1].digest() != position["hash"]:
                return None
        loader = Loader(file.part, packing)
        yield from loader.read_messages(table["messages"])
        yield from loader.read_stretches(table["stretches"])
        for thread in table["threads"]:
            histories.append(loader.history(thread["history"]))
            yield None
    except (SourceError, ValueError, TypeError, LookupError, AttributeError):
        return None
    return Found(table, hashes, histories)


def put_in_place(
    found: Found, sources: Sequence[FileSource], places: Sequence[Place], context: ReadingContext
) -> None:
    """Fill a context that has been cleared. The reader is then to be resumed."""
    table, homes = found.table, {}
    for source, position, hashed in zip(sources, table["sources"], found.hashes, strict=True):
        homes[source.name] = source.go_on_from(position, hashed)
    context.store.restore(table["store"], homes)
    ranks = {source.name: place for source, place in zip(sources, places, strict=True)}
    for stored, history in zip(table["threads"], found.histories, strict=True):
        context.file = stored["info"]["file"]
        context.rank = ranks.get(context.file, places[0])
        thread = context.open_thread(stored["id"], self_contained=True)
        if history.steps.base is not None:
            empty = timeline_of(thread).history_so_far
            put_history(thread, BranchHistory(empty.fold, empty.store, history.steps))
        timeline_of(thread).history_so_far.restore(history)
        thread.order_keys = stored["order_keys"]
        restore_info(timeline_of(thread), stored["info"])
    for stored in table["threads"]:
        siblings = (timeline_of(context.threads[each]) for each in stored["siblings"])
        timeline_of(context.threads[stored["id"]]).siblings = list(siblings)
    context.early_damage = table["early_damage"]
    for row in table["problems"]:
        context.problems[row["file"]].append(Problem(**row))


def write_index(
    format: Format, sources: Sequence[FileSource], context: ReadingContext, reader: Reader
) -> Sliced[None]:
    """Write it if the reader can resume, the sources are plain lines, and there is room."""
    key, packing = cache_key("index", format, [each.name for each in sources]), packing_for(format)
    threads, limit = list(context.threads.values()), cache.size_limit()
    steps = sum(each.last + 1 for each in threads)
    positions, store = [each.position() for each in sources], context.store.save()
    if None in positions or store is None or (saved := reader.save()) is None:
        return
    try:
        with cache.CacheWriter(cache.cache_folder(), key, limit) as file:
            saver, rows = Saver(file, packing, sum(each.bytes_read for each in sources)), []
            for thread in threads:
                timeline = timeline_of(thread)
                history = yield from saver.history(
                    timeline.history_so_far, (thread.last + 1) / steps
                )
                row = {"id": thread.id, "info": saved_info(timeline), "history": history}
                siblings = [each.source_id for each in timeline.siblings]
                rows.append(row | {"siblings": siblings, "order_keys": thread.order_keys})
            table = {
                "made_by": made_by(format),
                "key": key,
                "sources": positions,
                "store": store,
                "threads": rows,
                "stretches": saver.stretches,
                "messages": (yield from saver.messages()),
                "reader": saved,
                "early_damage": context.early_damage,
                "problems": [vars(each) for listed in context.problems.values() for each in listed],
            }
            file.add(packing.pack(table))
            file.commit()
    except (OSError, PackingError):
        return
    cache.trim(limit)


def saved_info(timeline: Timeline) -> JsonObject:
    info = {name: getattr(timeline, name) for name in _PLAIN_INFO}
    origin = timeline.origin and vars(timeline.origin)
    return info | {"origin": origin, "context": list(map(message_row, timeline.context))}


def restore_info(timeline: Timeline, info: Json) -> None:
    for name in _PLAIN_INFO:
        setattr(timeline, name, info[name])
    timeline.origin = info["origin"] and Origin(**info["origin"])
    timeline.context = tuple(map(message_from_row, info["context"]))
