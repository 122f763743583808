"""What every format promises, checked on each folder of fixtures/logs."""

import copy
import random
import shutil
from datetime import datetime

import pytest

import unspool
from support import FIXTURES, canonical
from unspool.formats import FORMAT_NAMES, format_named
from unspool.formats.unspool_log.copying import start_of, step_lines
from unspool.formats.unspool_log.writing import encode_line
from unspool.model.message import ROLES
from unspool.model.run_state import STATUSES
from unspool.replay import history as history_module
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values import editor
from unspool.values.diff import diff

pytestmark = pytest.mark.parametrize("name", FORMAT_NAMES)


@pytest.fixture
def folder(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / name)


def contents(frame):
    messages = [message.to_json() for message in frame.messages]
    return canonical([frame.state, messages, vars(frame.run), frame.trust])


def all_frames(timeline):
    return [contents(timeline.at(step)) for step in range(timeline.last_step + 1)]


def test_is_detected_by_content(name, folder):
    log = unspool.open(folder)
    assert {timeline.format for timeline in log.timelines.values()} == {name}
    assert max(timeline.last_step for timeline in log.timelines.values()) >= 5


def test_naming_the_format_changes_nothing(name, folder):
    detected, named = unspool.open(folder), unspool.open(folder, format=name)
    assert list(detected.timelines) == list(named.timelines)


def test_every_step_is_described(name, folder):
    fold = format_named(name)
    for timeline in unspool.open(folder).timelines.values():
        history = timeline.history
        for step in timeline.steps():
            assert step.summary and "\n" not in step.summary
            assert step.time is None or datetime.fromisoformat(step.time).tzinfo
            assert step.file is not None
            if history.kinds[step.number] < kinds.FAILED_PATCH:
                # The timeline would hide a failure here behind a preview of the record.
                assert fold.describe(step.record, history.notes.get(step.number)).summary


def test_every_frame_has_a_run_state_messages_and_a_checkpoint(name, folder):
    for timeline in unspool.open(folder).timelines.values():
        for number in range(timeline.last_step + 1):
            frame = timeline.at(number)
            assert frame.run.status in STATUSES
            assert (frame.trust == "exact") == (frame.reason is None)
            assert all(message.role in ROLES for message in frame.messages)
            saved = frame.checkpoint().to_json()
            assert canonical(unspool.Checkpoint.from_json(saved).to_json()) == canonical(saved)


@pytest.mark.parametrize("interval", [1, 3])
def test_a_frame_does_not_depend_on_the_route_to_it(name, folder, interval, monkeypatch):
    expected = {key: all_frames(each) for key, each in unspool.open(folder).timelines.items()}
    monkeypatch.setattr(type(format_named(name)), "keyframe_interval", interval)
    monkeypatch.setattr(editor, "GROWING_LIST_LENGTH", 1)
    for key, timeline in unspool.open(folder).timelines.items():
        steps = list(range(timeline.last_step + 1)) * 2
        random.Random(interval).shuffle(steps)
        for step in steps:
            assert contents(timeline.at(step)) == expected[key][step], (key, step)


def test_replay_in_one_go_equals_replay_a_step_at_a_time(name, folder, monkeypatch):
    """Fails if a fold stores one editable container in two places without `share`."""
    expected = {key: all_frames(each) for key, each in unspool.open(folder).timelines.items()}
    monkeypatch.setattr(history_module, "_CACHED_SNAPSHOTS", 0)
    for key, timeline in unspool.open(folder).timelines.items():
        for step in range(timeline.last_step, -1, -5):
            assert contents(timeline.at(step)) == expected[key][step], (key, step)
        last = timeline.at("end")
        assert canonical(timeline.history.head.state.value) == canonical(last.state)
        assert list(timeline.history.head.messages) == last.messages


def test_a_fold_leaves_its_records_and_notes_alone(name, folder):
    for timeline in unspool.open(folder).timelines.values():
        history = timeline.history
        doc = Doc(history.snapshot_at(0))
        for step in range(1, history.last + 1):
            if history.kinds[step] < kinds.FAILED_PATCH:
                given = (history.store.record(history.handles[step]), history.notes.get(step))
                before = repr(copy.deepcopy(given))
                doc.step = step
                assert history.fold.fold(doc, *given) == history.kinds[step]
                assert repr(given) == before


def test_every_change_of_the_state_is_in_the_write_index(name, folder):
    for timeline in unspool.open(folder).timelines.values():
        for step in range(1, timeline.last_step + 1):
            for change in diff(timeline.at(step - 1).state, timeline.at(step).state):
                path = [str(key) for key in change.path]
                assert step in timeline.history.index.steps_that_may_write(path)


def test_changing_what_a_frame_gave_changes_nothing(name, folder):
    for timeline in unspool.open(folder).timelines.values():
        frame = timeline.at("end")
        before = contents(frame)
        given = [frame.state, frame.messages, frame.run.total_usage, timeline.step("end").record]
        given += [call.arguments for message in frame.messages for call in message.tool_calls]
        for value in given:
            if isinstance(value, dict | list):
                value.clear()
        assert contents(timeline.at("end")) == before


def test_a_copy_as_an_unspool_log_has_the_same_frames(name, folder, tmp_path):
    for timeline in unspool.open(folder).timelines.values():
        lines = [start_of(timeline, "copy"), *step_lines(timeline, 1, timeline.last_step)]
        (tmp_path / "copy.jsonl").write_bytes(b"".join(map(encode_line, lines)))
        copied = unspool.open(tmp_path / "copy.jsonl").timeline()
        assert copied.last_step == timeline.last_step
        for step in range(timeline.last_step + 1):
            ours, theirs = copied.at(step), timeline.at(step)
            assert canonical(ours.state) == canonical(theirs.state)
            assert (ours.messages, ours.trust) == (theirs.messages, theirs.trust)
            assert (ours.run.status, ours.run.total_tokens) == (
                theirs.run.status,
                theirs.run.total_tokens,
            )
            assert copied.step(step).kind == timeline.step(step).kind


def test_reading_changes_no_file(name, folder):
    def files():
        own = (path for path in folder.rglob("*") if not path.name.endswith(("-wal", "-shm")))
        return {
            path: (path.read_bytes(), path.stat().st_mtime_ns) for path in own if path.is_file()
        }

    before = files()
    with unspool.open(folder) as log:
        for timeline in log.timelines.values():
            all_frames(timeline)
    assert files() == before


def test_following_a_finished_source_gives_what_opening_it_gives(name, folder, follow):
    opened, followed = unspool.open(folder).timelines, follow(folder).log.timelines
    assert list(followed) == list(opened)
    for key, timeline in opened.items():
        assert all_frames(followed[key]) == all_frames(timeline)
