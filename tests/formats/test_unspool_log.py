"""The unspool log's copied steps and forks, and resuming its reader."""

import json

import pytest

import unspool
from support import header, patch, put, say, write_lines
from unspool.adapter.testing import FormatContract, no_format_bugs
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork


class TestResumingAmongSeveralWriters:
    """The contract's check of `save` and `resume`, on a log that needs all that is saved."""

    format = "unspool"
    _format = FormatContract._format
    test_resumes = FormatContract.test_a_reader_that_saves_goes_on_from_there

    @pytest.fixture
    def folder(self, tmp_path):
        def joins(thread_id, **keys):
            return {"unspool": 1, "type": "thread", "id": thread_id, "writer": "w", **keys}

        lines = [
            *(header("above", {}), joins("above")),
            *(put("/a", {"b": 1}), put("/a/b", 2, writer="w")),
            *(header("below", {"a": {}}), joins("below")),
            *(put("/a/b", 1), put("/a", 2, writer="w")),
            *(header("unseen", {"a": 1}), joins("unseen", unseen=["/a"]), put("/a", 2, writer="w")),
            *(header("seen", {}), joins("seen"), put("/a", 1), joins("seen")),
            put("/a", 2, writer="w"),
            {"unspool": 2, "type": "thread", "id": "newer"},
            *(put("/a", 3), put("/a", 3, thread="newer"), patch(thread="seen")),
        ]
        return write_lines(tmp_path / "log.jsonl", lines)

    def test_the_log_has_each_case(self, folder):
        timelines = unspool.open(folder).timelines
        trust = {name: timeline.at("end").trust for name, timeline in timelines.items()}
        assert trust == dict.fromkeys(("above", "below", "unseen"), "uncertain") | {"seen": "exact"}


def test_a_bad_pointer_in_a_copied_step_is_damage_and_not_a_bug(tmp_path):
    edit = {"op": "append_text", "path": "text", "value": "b"}
    lines = [header(state={"text": "a"}), {"type": "step", "edits": [edit], "copied": {}}]
    with no_format_bugs():
        timeline = unspool.open(write_lines(tmp_path / "log.jsonl", lines)).timeline()
    assert timeline.step(1).error.startswith("bad record: ")
    assert timeline.at(1).state == {"text": "a"}


def test_a_copied_step_with_null_message_edits_is_described(tmp_path):
    edit = {"op": "add", "path": "/a", "value": 1}
    lines = [header(), {"type": "step", "edits": [edit], "message_edits": None, "copied": {}}]
    with no_format_bugs():
        timeline = unspool.open(write_lines(tmp_path / "log.jsonl", lines)).timeline()
        assert timeline.step(1).summary == "/a = 1"


def test_a_fork_does_not_take_replayed_messages_for_edited_ones(tmp_path):
    """Copying each change of trust seeks, which pushes the fork's frame out of the cache."""
    lines = [header(), say("user", "hello")]
    for _ in range(40):
        lines += [patch({"op": "remove", "path": "/gone"}), {"type": "snapshot", "state": {}}]
    timeline = unspool.open(write_lines(tmp_path / "log.jsonl", lines)).timeline()
    fork = tmp_path / "fork.jsonl"
    plan_fork(timeline, ForkRequest(edits=Edits(sets=[("/a", 1)]), out=fork)).save()
    added = [json.loads(line) for line in fork.read_text().splitlines()[len(lines) :]]
    assert [line["type"] for line in added] == ["patch"]
