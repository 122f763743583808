"""For tests of the index on disk: small logs that are treated as large, and all that they show."""

import json
from dataclasses import fields

import unspool
from histories import small_keyframes
from support import canonical
from unspool.analysis.blame import changes_of
from unspool.replay import history
from unspool.replay.timeline import snapshot_of
from unspool.sources import source
from unspool.sources.store import RecordStore
from unspool.storage.cache import SIZE_VARIABLE
from unspool.values.pointer import parse_pointer
from unspool.workspace import feed


def index_small_logs(monkeypatch):
    """Returns a list that gains the size of each stretch of a log that is read and folded."""
    monkeypatch.setattr(feed, "_SMALLEST_INDEXED", 0)
    monkeypatch.setattr(source, "SMALL_FILE_BYTES", 0)
    folded, add = [], RecordStore.add

    def counting(store, batch, *more, **keys):
        folded.append(len(batch.data))
        return add(store, batch, *more, **keys)

    monkeypatch.setattr(RecordStore, "add", counting)
    return folded


def pack_small_keyframes(monkeypatch, interval):
    small_keyframes(monkeypatch, interval)
    monkeypatch.setattr(history, "_KEYFRAMES_NEVER_PACKED", 1)
    monkeypatch.setattr(history, "_SMALLEST_KEYFRAME_PACKED", 0)
    # A small log is one block, so its steps would seem to have paid for nothing.
    monkeypatch.setattr(RecordStore, "position", lambda _, ref: (ref & 0xFFFFF) * 5000)


def shown_by(timeline, pointers=(), queries=()):
    frames = [timeline.at(step) for step in range(timeline.last_step, -1, -1)]
    index = timeline.history.index
    return {
        "about": [timeline.title, timeline.parent, timeline.origin, timeline.project],
        "states": [canonical(frame.state) for frame in frames],
        "frames": [(frame.messages, frame.trust, frame.reason) for frame in frames],
        "runs": [snapshot_of(frame).run for frame in frames],
        "steps": [(step.to_json(), step.record) for step in timeline.steps()],
        "facts": {each.name: getattr(index, each.name) for each in fields(index)},
        "writes": [dict(index.writes), dict(index.append_steps), dict(index.append_indexes)],
        "blame": [_blame(timeline, each) for each in pointers],
        "search": [[row.step for row in unspool.search(timeline, it)] for it in queries],
    }


def _blame(timeline, pointer):
    changes = changes_of(timeline.history, parse_pointer(pointer))
    return json.dumps(list(changes), sort_keys=True, default=repr)


def everything_in(path, pointers=(), queries=()):
    with unspool.open(path) as log:
        problems = log.problems
        threads = {id: shown_by(each, pointers, queries) for id, each in log.timelines.items()}
    return {"problems": problems, "threads": threads}


def without_an_index(monkeypatch, *arguments):
    with monkeypatch.context() as inside:
        inside.setenv(SIZE_VARIABLE, "0")
        return everything_in(*arguments)
