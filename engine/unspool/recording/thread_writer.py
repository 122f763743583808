"""The lines of one recorded thread, and what they have made of its state so far."""

import json
import os
import time
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from unspool.errors import PatchError, UnspoolError
from unspool.model.tirea import TrackedPatch, replay_patches
from unspool.recording.existing_log import (
    ThreadList,
    end_of_log,
    start_of_run,
    surely_ends_otherwise,
)
from unspool.recording.log_file import Line, LogFile, warn
from unspool.recording.masking import Mask
from unspool.recording.plain import plain
from unspool.recording.small_edits import APPEND_TEXT, small_edits
from unspool.replay.fold import OWN_ACTOR
from unspool.storage import platform
from unspool.values.codec import dumps, loads
from unspool.values.diff import diff
from unspool.values.editor import Editor, Frozen
from unspool.values.equality import equal
from unspool.values.fields import without_nulls
from unspool.values.pointer import lookup
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import MISSING, Json, JsonObject

if TYPE_CHECKING:
    from unspool.replay.timeline import Frame

_ONLY_PLAIN_TYPES = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_STRICT_JSON = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
# Past this many patches with no call of `state`, remembering them would be a leak.
_PATCHES_REMEMBERED = 10_000
_TRUNCATED = "the log was truncated"
_CHANGE_THE_STATE = ("patch", "step", "snapshot", "restore")


class _Recorded(NamedTuple):
    """What the log holds of the state. It is replaced in one step, which Ctrl+C cannot split."""

    # The state as last recorded, or MISSING.
    state: Json
    # The patch lines since: the number of them, the newest, and the same triple for the rest.
    patches: tuple[Any, ...] = (0,)
    # The line that brings the log up to this, if it may not have reached the file.
    line: Line | None = None


@dataclass
class _Displaced:
    """A new run has taken the thread. `frame` is where this writer's run had got to."""

    frame: "Frame | None"


class RecordedThread:
    """Writes the lines of one recorded thread, and tracks the state that they give."""

    def __init__(self, file: LogFile, threads: ThreadList, mask: Mask, thread: str) -> None:
        self.file, self.threads, self.mask, self.thread = file, threads, mask, thread
        self.closed = False
        # The keys of the header, for when it has to be written again.
        self.header: JsonObject = {}
        self._recorded = _Recorded(MISSING)
        self._losses, self._truncations = file.losses, file.truncations
        # Names this writer on its lines, once it has joined a thread that another writes too.
        self._name: str | None = None
        self._displaced: _Displaced | None = None
        self._is_forked = False
        # Ctrl+C cut a change short. `write_state` makes up for that, and a patch cannot.
        self._may_lack_change = False
        _WRITERS.add(self)

    def plain(self, value: object, *, wire: bool = False) -> Json:
        return plain(value, self.mask, wire=wire)

    # Opening

    def open(self, state: object, lineage: JsonObject, settings: JsonObject) -> None:
        """Write the header, or if the file has the thread already, join it or start it anew."""
        start = self.mask.value({} if state is None else self.plain(state))
        self.header = without_nulls({**lineage, **settings})
        self._recorded = _Recorded(start)
        is_shared = self.file.join_thread(self.thread)
        if self.thread not in self.threads:
            self._write_header(state=start)
            return
        is_new_run = surely_ends_otherwise(self.file.path, self.thread, start)
        end = (
            None if state is None or (is_new_run and not self._others_in_process()) else self._end()
        )
        goes_on = end is not None and end.trust == "exact" and equal(end.state, start)
        if state is not None and not goes_on and (others := self._others_in_process()):
            for other in others:
                other._displace(end)
            is_shared = self.file.shares_thread(self.thread)
            if is_shared:
                self._announce()
        elif is_shared or self._others_in_process():
            self.join()
            return
        if state is None:
            self._recorded = _Recorded(MISSING)
        elif not goes_on:
            self.write("snapshot", OWN_ACTOR, reason="a new run", state=start, messages=[])
        self.write("event", OWN_ACTOR, event="run started", status="SessionLoaded", **settings)

    def open_beside_proxy(self, state: object) -> None:
        """Like `open`, but the thread's messages are the proxy's, and must stay."""
        start = self.mask.value({} if state is None else self.plain(state))
        self._recorded = _Recorded(start)
        is_shared = self.file.join_thread(self.thread)
        if self.thread not in self.threads:
            self._write_header(state=start)
        elif is_shared or self._others_in_process():
            self.join()
        elif state is None:
            self._recorded = _Recorded(MISSING)
        else:
            self.write("snapshot", OWN_ACTOR, reason="the agent's state", state=start)

    def resume(self, state: Json) -> None:
        """Go on from `state`, which the thread ends with."""
        self._recorded = _Recorded(state)
        if self.file.join_thread(self.thread):
            self._announce()

    def join(self) -> None:
        """Write beside another recorder. Whatever this one has not seen, it must not overwrite."""
        self._announce()
        own, end = self._state(), self._end()
        if end is None or own is MISSING:
            return
        first = start_of_run(end)[0]
        unseen, brought = [], []
        for change in diff(end.state, own):
            is_own = change.after is not MISSING and not equal(
                change.after, lookup(first, change.path)
            )
            if is_own and not self._is_forked:
                brought.append(change.as_op())
            if not is_own or change.before is not MISSING or self._is_forked:
                unseen.append(change.pointer)
        if unseen:
            self._announce(unseen=unseen)
        if brought:
            self.file.write(self._line("patch", OWN_ACTOR, {"ops": brought}))

    def close(self) -> None:
        if not self.closed:
            with self.file.lock:
                self._finish_line()
            self.closed = True
            if self._displaced is None:
                self.file.leave_thread(self.thread)

    # Writing

    def write(self, kind: str, source: object, /, **keys: Any) -> None:
        """Append one record.

        `keys` must be JSON already; a `state` among them becomes the thread's.
        """
        with self.file.lock:
            if self._is_ready(changes_state=kind in _CHANGE_THE_STATE):
                line = self._line(kind, source, keys)
                if "state" in keys:
                    self._commit(_Recorded(self.mask.value(keys["state"]), line=line))
                else:
                    self.file.write(line)

    def write_state(self, state: object, source: object, call_id: str | None) -> None:
        with self.file.lock:
            new = self.mask.value(self.plain(state))
            if not self._is_ready(changes_state=True):
                return
            if (old := self._state()) is MISSING:
                self._commit(_Recorded(new, line=self._line("snapshot", source, {"state": new})))
            elif ops := small_edits(old, new):
                keys: JsonObject = {"ops": ops, "tool_call_id": call_id}
                if is_step := any(op["op"] == APPEND_TEXT for op in ops):
                    keys |= {"edits": keys.pop("ops"), "copied": {"kind": "patch"}}
                line = self._line("step" if is_step else "patch", source, keys)
                self._commit(_Recorded(new, line=line))
            else:
                self._recorded = _Recorded(new)
            self._may_lack_change = False

    def write_effect(self, patch: TrackedPatch, source: object, call_id: str | None) -> None:
        """Write a patch of another dialect as the RFC 6902 ops that have the same effect."""
        with self.file.lock:
            try:
                if (old := self._state()) is MISSING or self._may_lack_change:
                    raise PatchError("the state is not known; call state() first", "parse")
                self.write_state(replay_patches(old, (patch,)), source, call_id)
            except PatchError as error:
                warn(f"{self.file.path}: a patch was left out: {error}")

    def note_interrupt(self) -> None:
        """Remember that a recording call was interrupted, so that a change may be missing from the
        log.
        """
        self._may_lack_change = True

    def write_patch(self, ops: list[object], source: object, call_id: str | None) -> None:
        with self.file.lock:
            if not self._is_ready(changes_state=True):
                return
            if self._may_lack_change:
                self._doubt("a change was interrupted, and may not have been recorded")
                self._may_lack_change = False
            record: JsonObject = {"type": "patch", "thread": self.thread, "time": time.time()}
            record["ops"] = ops
            if source is not None:
                record["source"] = str(source)
            if call_id is not None:
                record["tool_call_id"] = call_id
            if self._name is not None:
                record["writer"] = self._name
            data = None if self.mask.keys else _if_plain_json(record)
            line = Line((data or dumps(self.mask.line(self.plain(record))).encode()) + b"\n")
            state, patches, _ = self._recorded
            if state is MISSING or patches[0] >= _PATCHES_REMEMBERED:
                self._commit(_Recorded(MISSING, line=line))
            else:
                self._commit(_Recorded(state, (patches[0] + 1, line.data, patches), line))

    def _line(self, kind: str, source: object, keys: JsonObject) -> Line:
        record = {"type": kind, "thread": self.thread, "time": time.time()}
        record |= {} if source is None else {"source": str(source)}
        record |= keys if kind == "restore" else without_nulls(keys)
        record |= {"state": keys["state"]} if "state" in keys else {}
        record |= {"writer": self._name} if self._name and kind in _CHANGE_THE_STATE else {}
        return Line(dumps(self.mask.line(record)).encode() + b"\n")

    def _commit(self, recorded: _Recorded) -> None:
        self._recorded = recorded
        self._finish_line()

    def _finish_line(self) -> None:
        if (recorded := self._recorded).line is not None:
            self.file.write(recorded.line)
            self._recorded = _Recorded(recorded.state, recorded.patches)

    def _write_header(self, **keys: Json) -> None:
        header = {"unspool": 1, "type": "thread", "id": self.thread, "time": time.time()}
        self.file.write(Line(dumps(self.mask.line(header | self.header | keys)).encode() + b"\n"))
        self.threads.add(self.thread)

    def _announce(self, **keys: Json) -> None:
        """Write a bare header, which adds no step but tells readers that several writers share the
        thread.
        """
        self._name = self._name or os.urandom(4).hex()
        header = {"unspool": 1, "type": "thread", "id": self.thread, "writer": self._name}
        self.file.write(Line(dumps(header | keys).encode() + b"\n"))

    def _doubt(self, reason: str) -> None:
        keys = {"event": "records lost", "copied": {"trust": "uncertain", "reason": reason}}
        self._commit(_Recorded(MISSING, line=self._line("event", OWN_ACTOR, keys)))

    # What may have happened since the last line

    def _is_ready(self, *, changes_state: bool) -> bool:
        file = self.file
        if self.closed:
            warn(f"{file.path}: thread '{self.thread}' is closed, so a record was left out")
            return False
        file.inspect()
        if self._recorded.line is not None and self._truncations == file.truncations:
            self._finish_line()
        if self._displaced is not None:
            self._move_to_own_thread(self._displaced.frame)
        while (truncations := file.truncations) != self._truncations:
            self._start_again()
            self._truncations = truncations
        if (losses := file.losses) != self._losses:
            self._doubt("records could not be written and were lost")
            self._losses = losses
        if self._is_forked and changes_state:
            self.join()
            self._is_forked = False
        return True

    def _start_again(self) -> None:
        """Write the header and state again, after the file was truncated."""
        self.threads.forget()
        self._recorded = _Recorded(state := self._state())
        is_shared = self.file.shares_thread(self.thread)
        if self.thread not in self.threads:
            self._write_header(**self._start_keys(state))
        elif is_shared and state is not MISSING and self._was_begun_again():
            self.join()
            return
        if is_shared:
            self._announce()
        if state is MISSING:
            self._doubt("the log was truncated, and the state has not been recorded since")
        else:
            keys = {"reason": _TRUNCATED, "state": state}
            self.file.write(self._line("snapshot", OWN_ACTOR, keys))

    def _was_begun_again(self) -> bool:
        """Whether another writer has already rewritten the header since the truncation."""
        end = self._end()
        return end is not None and end.trust == "exact" and start_of_run(end)[1] == _TRUNCATED

    def _start_keys(self, state: Json) -> JsonObject:
        if state is MISSING:
            return {"copied": {"trust": "partial", "reason": "the state here was not recorded"}}
        return {"state": state}

    def _others_in_process(self) -> list["RecordedThread"]:
        place = (self.file.identity, self.thread)
        same = (each for each in list(_WRITERS) if (each.file.identity, each.thread) == place)
        return [each for each in same if not (each is self or each.closed or each._displaced)]

    def _displace(self, frame: "Frame | None") -> None:
        with self.file.lock:
            self._finish_line()
            self._displaced = _Displaced(frame)
            self.file.leave_thread(self.thread)

    def _move_to_own_thread(self, frame: "Frame | None") -> None:
        """Go on under a new thread id, because a newer run has taken this one's."""
        state = self._state()
        keys = self._start_keys(state)
        origin = {"thread": self.thread, "step": frame and frame.step, "kind": "fork"}
        if frame is not None:
            keys["messages"] = [message.to_json() for message in frame.messages]
        self.header.setdefault("origin", origin)
        self.thread = f"{self.header['origin']['thread']}~{os.urandom(3).hex()}"
        self._name = None
        self.file.join_thread(self.thread)
        self._write_header(**keys)
        self._displaced, self._truncations = None, self.file.truncations
        warn(f"{self.file.path}: a new run took its thread, so it goes on as '{self.thread}'")

    def _end(self) -> "Frame | None":
        try:
            frame, torn = end_of_log(self.file.path, self.thread)
        except UnspoolError:
            return None
        return None if torn else frame

    def _state(self) -> Json:
        state, patches, _ = self._recorded
        if state is MISSING:
            return MISSING
        lines = []
        while patches[0]:
            _, data, patches = patches
            lines.append(data)
        editor = Editor(Frozen(state))
        try:
            for data in reversed(lines):
                apply_patch(editor, loads(data)["ops"])
        except PatchError:
            return MISSING
        return editor.value


def _mark_all_as_forked() -> None:
    for writer in _WRITERS:
        writer._recorded = writer._recorded._replace(line=None)
        writer._is_forked, writer._name = True, None


_WRITERS = weakref.WeakSet[RecordedThread]()
platform.after_each_fork(_mark_all_as_forked)


def _if_plain_json(record: JsonObject) -> bytes | None:
    """The record's text if it needs no converting, which is the usual case and much quicker."""
    try:
        data = orjson.dumps(record, option=_ONLY_PLAIN_TYPES)
        # orjson writes NaN and infinity as null.
        return _STRICT_JSON(record).encode() if b"null" in data else data
    except (TypeError, ValueError, RecursionError):
        return None
