"""The contract that every format keeps, as tests for pytest to run on sample logs.

docs/writing-a-format.md shows how to use it.
"""

import contextlib
import copy
import json
import random
import shutil
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest

import unspool
from unspool.adapter import Context, Format, Reader, ThreadView
from unspool.adapter.reader import Ref
from unspool.formats.unspool_log.copies import encode_line, start_of, step_lines
from unspool.model.message import ROLES
from unspool.model.run_state import STATUSES
from unspool.replay import faults, history, kinds
from unspool.replay.doc import Doc
from unspool.replay.saving import packing_for
from unspool.replay.step import describe
from unspool.replay.timeline import Frame, Timeline
from unspool.storage import cache
from unspool.values import editor
from unspool.values.diff import diff
from unspool.values.types import Json
from unspool.workspace import feed
from unspool.workspace.registry import format_named

__all__ = ["FormatContract"]

_ODD_VALUES: list[Json] = [None, True, -1, 2**70, 1.5, "", "x", [], [None], {}, {"a": []}]
_MUTATIONS = 60


@contextlib.contextmanager
def no_format_bugs() -> Iterator[None]:
    """Fail with the traceback if a format raises anything but `BadRecord` or `PatchError`."""
    with faults.collecting_bugs() as tracebacks:
        yield
    assert not tracebacks, "\n".join(tracebacks.values())


class FormatContract:
    """Subclass this under a name that starts with `Test`, and set `format` and `logs`."""

    # The name of an installed format.
    format: str
    # A log of that format, or a folder that holds only such logs.
    logs: Path

    @pytest.fixture
    def folder(self, tmp_path: Path) -> Path:
        """A copy of the logs."""
        folder, logs = tmp_path / "logs", Path(self.logs)
        if logs.is_dir():
            shutil.copytree(logs, folder)
        else:
            folder.mkdir()
            shutil.copy(logs, folder)
        return folder

    @property
    def _format(self) -> Format:
        return format_named(self.format)

    def test_is_detected_by_content(self, folder: Path) -> None:
        found = {timeline.format for timeline in _timelines(folder)}
        assert found == {self.format}, f"the logs were read as {found or 'nothing'}"
        assert any(timeline.last_step for timeline in _timelines(folder)), "there are no steps"

    def test_naming_the_format_changes_nothing(self, folder: Path) -> None:
        assert _all_frames(folder, self.format) == _all_frames(folder)

    def test_every_step_is_described(self, folder: Path) -> None:
        for timeline in _timelines(folder):
            for step in timeline.steps():
                assert step.summary and "\n" not in step.summary, step
                assert step.time is None or datetime.fromisoformat(step.time).tzinfo, step
                assert step.file is not None, step

    def test_a_step_that_calls_a_tool_names_it(self, folder: Path) -> None:
        """Fails if `tool:NAME` would miss a call."""
        for timeline in _timelines(folder):
            for call in timeline.history.index.calls:
                if timeline.history.kinds[call.step] == kinds.CALL:
                    assert describe(timeline.history, call.step)[1].tools, call

    def test_every_frame_has_a_run_state_messages_and_a_checkpoint(self, folder: Path) -> None:
        for timeline in _timelines(folder):
            for frame in map(timeline.at, range(timeline.last_step + 1)):
                assert frame.run.status in STATUSES, frame.run.status
                assert (frame.trust == "exact") == (frame.reason is None)
                assert all(message.role in ROLES for message in frame.messages), frame.messages
                saved = frame.checkpoint().to_json()
                assert _text(unspool.Checkpoint.from_json(saved).to_json()) == _text(saved)

    @pytest.mark.parametrize("interval", [1, 3])
    def test_a_frame_does_not_depend_on_the_route_to_it(self, folder: Path, interval: int) -> None:
        expected = _all_frames(folder)
        with (
            patch.object(type(self._format), "keyframe_interval", interval),
            patch.object(editor, "GROWING_LIST_LENGTH", 1),
        ):
            for timeline in _timelines(folder):
                steps = list(range(timeline.last_step + 1)) * 2
                random.Random(interval).shuffle(steps)
                for step in steps:
                    assert _contents(timeline.at(step)) == expected[timeline.id][step], step

    def test_replay_in_one_go_equals_replay_a_step_at_a_time(self, folder: Path) -> None:
        """Fails if a fold stores one editable container in two places without `share`."""
        expected = _all_frames(folder)
        with patch.object(history, "_CACHED_SNAPSHOTS", 0):
            for timeline in _timelines(folder):
                for step in range(timeline.last_step, -1, -5):
                    assert _contents(timeline.at(step)) == expected[timeline.id][step], step
                head, last = timeline.history.head, timeline.at("end")
                assert _text(head.state.value) == _text(last.state)
                assert list(head.messages) == last.messages

    def test_a_fold_leaves_its_records_and_hints_alone(self, folder: Path) -> None:
        for timeline in _timelines(folder):
            steps = timeline.history
            doc = Doc(steps.snapshot_at(0))
            for step in range(1, steps.last + 1):
                if steps.kinds[step] < kinds.FAILED_PATCH:
                    given = (steps.store.record(steps.refs[step]), steps.hints.get(step))
                    before, doc.step = repr(copy.deepcopy(given)), step
                    assert steps.fold.fold(doc, *given) == steps.kinds[step], step
                    assert repr(given) == before, f"folding step {step} changed its record or hint"

    def test_hints_can_be_stored(self, folder: Path) -> None:
        packing = packing_for(self._format)
        for timeline in _timelines(folder):
            for hint in timeline.history.hints.values():
                assert repr(packing.unpack(packing.pack(hint))) == repr(hint)

    def test_an_index_on_disk_changes_nothing(self, folder: Path, tmp_path: Path) -> None:
        expected = _all_frames(folder)
        with (
            patch.object(feed, "_SMALLEST_INDEXED", 0),
            patch.object(cache, "cache_folder", lambda: tmp_path / "index"),
        ):
            for _ in ("writing it", "reading it"):
                assert _all_frames(folder) == expected

    def test_a_reader_that_saves_goes_on_from_there(self, folder: Path) -> None:
        expected, make_reader = _all_frames(folder), self._format.reader
        with patch.object(self._format, "reader", lambda c: _Restarting(make_reader, c)):
            assert _all_frames(folder) == expected

    def test_every_change_of_the_state_is_in_the_write_index(self, folder: Path) -> None:
        for timeline in _timelines(folder):
            for step in range(1, timeline.last_step + 1):
                for change in diff(timeline.at(step - 1).state, timeline.at(step).state):
                    path = [str(key) for key in change.path]
                    assert step in timeline.history.index.steps_that_may_write(path), change

    def test_changing_what_a_frame_gave_changes_nothing(self, folder: Path) -> None:
        for timeline in _timelines(folder):
            frame = timeline.at("end")
            before = _contents(frame)
            given = [frame.state, frame.messages, frame.run.total_usage]
            given += [timeline.step("end").record]
            given += [call.arguments for message in frame.messages for call in message.tool_calls]
            for value in given:
                if isinstance(value, dict | list):
                    value.clear()
            assert _contents(timeline.at("end")) == before

    def test_a_copy_as_an_unspool_log_has_the_same_frames(self, folder: Path) -> None:
        def essentials(timeline: Timeline, step: int) -> tuple[object, ...]:
            frame, kind = timeline.at(step), timeline.step(step).kind
            run = (frame.run.status, frame.run.total_tokens)
            return (_text(frame.state), frame.messages, frame.trust, run, kind)

        path = folder.with_name("copy.jsonl")
        for timeline in _timelines(folder):
            thread = ThreadView(timeline)
            lines = [start_of(thread, "copy"), *step_lines(thread, 1, thread.last)]
            path.write_bytes(b"".join(map(encode_line, lines)))
            copied = unspool.open(path).timeline()
            assert copied.last_step == timeline.last_step
            for step in range(timeline.last_step + 1):
                assert essentials(copied, step) == essentials(timeline, step), step

    def test_reading_changes_no_file(self, folder: Path) -> None:
        def files() -> dict[Path, tuple[bytes, int]]:
            own = (path for path in _files(folder) if not path.name.endswith(("-wal", "-shm")))
            return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in own}

        before = files()
        _all_frames(folder)
        assert files() == before

    def test_odd_values_in_records_are_bad_data_and_not_bugs(self, folder: Path) -> None:
        """Fails if the format indexes into a record without checking what is there."""
        chance = random.Random(1)
        texts = {path: records for path in _files(folder) if (records := _records_of(path))}
        for _ in range(_MUTATIONS if texts else 0):
            path = chance.choice(sorted(texts))
            records = copy.deepcopy(texts[path])
            _mutate(chance.choice(records), chance)
            path.write_text("".join(f"{json.dumps(each)}\n" for each in records))
            with contextlib.suppress(unspool.UnspoolError):
                for timeline in _timelines(path, self.format):
                    timeline.at("end")
                    list(timeline.steps())


# Whatever a test does with the logs, the format must show no bug.
for _name, _test in list(vars(FormatContract).items()):
    if _name.startswith("test_"):
        setattr(FormatContract, _name, no_format_bugs()(_test))


class _Restarting:
    """A reader that after every record is saved, if it can be, and replaced by a resumed one."""

    def __init__(self, make_reader: Callable[[Context], Reader], context: Context) -> None:
        self._new = partial(make_reader, context)
        self._reader = self._new()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def record(self, record: Json, ref: Ref) -> None:
        self._reader.record(record, ref)
        if self._reader.save() is not None:
            list(self._reader.caught_up())
            saved = json.dumps(self._reader.save())
            self._reader = self._new()
            self._reader.resume(json.loads(saved))


def _timelines(path: Path, format: str | None = None) -> Iterator[Timeline]:
    with unspool.open(path, format=format) as log:
        yield from log.timelines.values()


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _text(value: Json) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _contents(frame: Frame) -> str:
    messages = [message.to_json() for message in frame.messages]
    return _text([frame.state, messages, vars(frame.run), frame.trust])


def _all_frames(folder: Path, format: str | None = None) -> dict[str, list[str]]:
    return {
        timeline.id: [_contents(timeline.at(step)) for step in range(timeline.last_step + 1)]
        for timeline in _timelines(folder, format)
    }


def _records_of(path: Path) -> list[Json]:
    """The one document of a file, or else those of its lines that are JSON."""
    data, records = path.read_bytes(), []
    with contextlib.suppress(ValueError):
        return [json.loads(data)]
    for line in data.splitlines():
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return [each for each in records if isinstance(each, dict | list)]


def _mutate(holder: Json, chance: random.Random) -> None:
    """Remove one value somewhere in `holder`, or put an odd one in its place."""
    while holder and isinstance(holder, dict | list):
        key: Any = chance.choice(list(holder) if type(holder) is dict else range(len(holder)))
        if holder[key] and isinstance(holder[key], dict | list) and chance.random() < 0.7:
            holder = holder[key]
            continue
        if chance.random() < 0.3:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(chance.choice(_ODD_VALUES))
        return
