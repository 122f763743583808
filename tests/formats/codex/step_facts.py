"""What a timeline's folds note about its steps, for tests."""

from unspool.replay.doc import Doc
from unspool.replay.step import description_of


def file_events(timeline):
    """The events by step. The steps must be those that were marked when the log was read."""
    history, found = timeline.history, {}
    doc = Doc(history.snapshot_at(0))
    for step in range(1, history.last + 1):
        doc.file_journal = []
        history.replay(doc, step - 1, step)
        if doc.file_journal:
            found[step] = doc.file_journal
    assert list(found) == flagged(timeline, "file_events")
    return found


def flagged(timeline, name):
    return [flag.step for flag in getattr(timeline.history.index, name)]


def blocks(timeline, step):
    return list(description_of(timeline.step(step)).blocks)
