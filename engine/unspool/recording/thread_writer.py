"""The lines of one recorded thread, and what they have made of its state so far."""

import json
import time
from typing import Any

from unspool.errors import PatchError, UnspoolError
from unspool.model.patch import TrackedPatch, replay_patches
from unspool.recording.existing_log import ThreadList, end_of_log
from unspool.recording.log_file import LogFile, warn
from unspool.recording.masking import Mask
from unspool.recording.plain import plain
from unspool.replay.fold import OWN_ACTOR
from unspool.values.codec import dumps, loads
from unspool.values.diff import diff_ops
from unspool.values.editor import Editor, Frozen
from unspool.values.equality import equal
from unspool.values.fields import without_nulls
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import MISSING, Json, JsonObject

_STRICT_JSON = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
# Past this many patches with no call of `state`, remembering them would be a leak.
_PATCHES_REMEMBERED = 10_000


class ThreadWriter:
    def __init__(self, file: LogFile, threads: ThreadList, mask: Mask, thread: str) -> None:
        self.file, self.threads, self.mask, self.thread = file, threads, mask, thread
        # The state as last recorded, or MISSING; and the patch lines written since.
        self._known_state: Json = MISSING
        self._unapplied: list[bytes] = []
        self._losses = file.losses
        self.closed = False

    def plain(self, value: object) -> Json:
        return plain(value, discreet=bool(self.mask.keys))

    def open(self, state: object, lineage: JsonObject, settings: JsonObject) -> None:
        """Write the header, or if the file has the thread already, join it or start it anew."""
        start = self.mask.value({} if state is None else self.plain(state))
        has_other_writer = self.file.join_thread(self.thread)
        self.know_state(start)
        if self.thread not in self.threads:
            self.threads.add(self.thread)
            keys = without_nulls({"time": time.time(), **lineage, **settings})
            header = {"unspool": 1, "type": "thread", "id": self.thread, "state": start, **keys}
            self._send(dumps(self.mask.line(header)).encode() + b"\n")
        elif not has_other_writer:
            if state is None:
                self.know_state(MISSING)
            elif not self._ends_with_state(start):
                self.write("snapshot", OWN_ACTOR, reason="a new run", state=start, messages=[])
            self.write("event", OWN_ACTOR, event="run started", status="SessionLoaded", **settings)
        elif ops := self._ops_to_join_with(start):
            self.write("patch", OWN_ACTOR, ops=ops)

    def know_state(self, state: Json) -> None:
        self._known_state, self._unapplied = state, []

    def write(self, kind: str, source: object, /, **keys: Any) -> None:
        """`keys` must be JSON already."""
        line = {"type": kind, "thread": self.thread, "time": time.time()}
        line |= {} if source is None else {"source": str(source)}
        line |= {
            key: value for key, value in keys.items() if value is not None or kind == "restore"
        }
        if "state" in keys:
            line["state"] = keys["state"]
        self._send(dumps(self.mask.line(line)).encode() + b"\n")

    def write_state(self, state: object, source: object, call_id: str | None) -> None:
        with self.file.lock:
            new, old = self.mask.value(self.plain(state)), self._caught_up_state()
            self.know_state(new)
            if old is MISSING:
                self.write("snapshot", source, state=new)
            elif ops := diff_ops(old, new):
                self.write("patch", source, ops=ops, tool_call_id=call_id)

    def write_effect(self, patch: TrackedPatch, source: object, call_id: str | None) -> None:
        """The log holds RFC 6902 alone, so a patch in another dialect is written as what it did."""
        with self.file.lock:
            try:
                if (old := self._caught_up_state()) is MISSING:
                    raise PatchError("the state is not known; call state() first", "parse")
                self.write_state(replay_patches(old, (patch,)), source, call_id)
            except PatchError as error:
                warn(f"{self.file.path}: a patch was left out: {error}")

    def write_patch(self, ops: list[object], source: object, call_id: str | None) -> None:
        line: JsonObject = {"type": "patch", "thread": self.thread, "time": time.time(), "ops": ops}
        if source is not None:
            line["source"] = str(source)
        if call_id is not None:
            line["tool_call_id"] = call_id
        try:
            text = None if self.mask.keys else _STRICT_JSON(line)
        except (TypeError, ValueError, RecursionError):
            text = None
        data = (text or dumps(self.mask.line(self.plain(line)))).encode() + b"\n"
        with self.file.lock:
            self._unapplied.append(data)
            if len(self._unapplied) > _PATCHES_REMEMBERED:
                self.know_state(MISSING)
            self._send(data)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.file.leave_thread(self.thread)

    def _ops_to_join_with(self, start: Json) -> list[JsonObject]:
        """Keys that start as the thread did are left alone: its other writer may have moved on."""
        try:
            first = end_of_log(self.file.path, self.thread)[0].timeline.at(0).state if start else {}
        except UnspoolError:
            return []
        if type(start) is not dict or type(first) is not dict:
            return []
        own = {
            key: value for key, value in start.items() if not equal(value, first.get(key, MISSING))
        }
        return diff_ops({}, own)

    def _ends_with_state(self, state: Json) -> bool:
        try:
            frame, torn = end_of_log(self.file.path, self.thread)
        except UnspoolError:
            return False
        return frame.trust == "exact" and not torn and equal(frame.state, state)

    def _caught_up_state(self) -> Json:
        if self._known_state is MISSING:
            return MISSING
        editor = Editor(Frozen(self._known_state))
        try:
            for data in self._unapplied:
                apply_patch(editor, loads(data)["ops"])
        except PatchError:
            return MISSING
        return editor.value

    def _send(self, data: bytes) -> None:
        if self.closed:
            warn(f"{self.file.path}: thread '{self.thread}' is closed, so a record was left out")
            return
        self.file.write(data)
        if self._losses != self.file.losses:
            self._losses = self.file.losses
            self.know_state(MISSING)
            doubt = {"trust": "uncertain", "reason": "records could not be written and were lost"}
            self.write("event", OWN_ACTOR, event="records lost", copied=doubt)
