"""Putting any Python agent on the timeline."""

import json
import os
import time
import traceback
from collections.abc import Iterable
from copy import copy
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from unspool.errors import PatchError, Refusal
from unspool.model.message import Message, content_text
from unspool.recording.log_file import LogFile, warn
from unspool.recording.message_shapes import message_lines, usage_counts
from unspool.recording.plain import Converter
from unspool.values.codec import dumps, loads
from unspool.values.diff import diff_ops
from unspool.values.editor import Editor, Frozen, roll_back
from unspool.values.equality import clone
from unspool.values.fields import without_nulls
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import MISSING, Json, JsonObject

if TYPE_CHECKING:
    from unspool.recording.control import AgentLink

_OWN_NAME = "unspool"
_STRICT_JSON = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
# Past this many patches with no call of `state`, remembering them would be a leak.
_PATCHES_REMEMBERED = 10_000


class Resumed(NamedTuple):
    recorder: "Recorder"
    messages: list[Message]
    state: Json


class Restored(NamedTuple):
    """What the agent must take as its own from now on."""

    messages: list[Message]
    state: Json


class Recorder:
    """Appends one thread to an unspool log. Safe from threads, asyncio and several processes.

    No method raises for a value that it cannot record or a write that fails: it labels the value,
    or warns. `mask` names keys whose values are never written. With `wait_for_debugger`, the first
    `sync` does not return until a debugger lets it.
    """

    _link: "AgentLink | None"
    # The state as last recorded, or MISSING; and the patch lines written since.
    _known_state: Json
    _unapplied: list[bytes]

    def __init__(
        self,
        path: str | os.PathLike[str],
        thread: str | None = None,
        state: object = None,
        *,
        owner: str | None = None,
        system_prompt: str | None = None,
        provider: str | None = None,
        model: str | None = None,
        mask: Iterable[str] = (),
        wait_for_debugger: bool = False,
    ) -> None:
        self._set_up(Path(path), thread or Path(path).stem, mask, wait_for_debugger)
        self.system_prompt, self.model = system_prompt, model
        settings = {"system_prompt": system_prompt, "provider": provider, "model": model}
        _require_log_or_nothing(self.path)
        with self._file.opening():
            self._open_thread(state, {"owner": owner}, settings)

    @classmethod
    def resume(
        cls,
        path: str | os.PathLike[str],
        thread: str | None = None,
        *,
        mask: Iterable[str] = (),
        wait_for_debugger: bool = False,
    ) -> Resumed:
        """Carry on in a log or fork: `recorder, messages, state = Recorder.resume(path)`.

        A side chat's messages start with the history that it carries as context.
        """
        from unspool.recording.resuming import end_of_log

        _require_log_or_nothing(Path(path))
        frame, torn = end_of_log(Path(path), thread)
        recorder = cls.__new__(cls)
        recorder._set_up(Path(path), frame.timeline.source_id, mask, wait_for_debugger)
        recorder.system_prompt, recorder.model = frame.run.system_prompt, frame.run.model
        recorder._known_state = frame.state
        with recorder._file.opening():
            if torn or frame.trust != "exact":
                # The agent goes on from exactly this, so the doubt ends here.
                recorder._write("snapshot", _OWN_NAME, reason="resumed", state=frame.state)
            if frame.run.status != "Unknown":
                recorder._write("event", _OWN_NAME, event="resumed", status="SessionLoaded")
        return Resumed(recorder, [*frame.timeline.context, *frame.messages], frame.state)

    def message(
        self,
        role: object,
        content: object = "",
        *,
        tool_calls: Iterable[object] | None = None,
        tool_call_id: str | None = None,
        is_error: bool = False,
        usage: object = None,
        cost: float | None = None,
        source: str | None = None,
    ) -> None:
        """Record a role and its content, or one whole message in OpenAI's or Anthropic's shape."""
        whole = role.to_json() if isinstance(role, Message) else role
        given = self._plain({"role": role, "content": content} if isinstance(role, str) else whole)
        if type(given) is not dict:
            given = {"role": "custom", "content": given}
        calls = None if tool_calls is None else list(tool_calls)
        extras = {"tool_calls": calls, "tool_call_id": tool_call_id, "usage": usage}
        given |= self._plain(without_nulls(extras | {"is_error": is_error or None}))
        with self._file.lock:
            for line in message_lines(given):
                self._write(line.pop("type"), source, cost=_number(cost), **line)
                cost = None

    def tool_call(self, name: str, arguments: object = None, *, id: str | None = None) -> str:
        """Record a call that the model made. Returns its id, for `tool_result`."""
        id = id or f"call_0{os.urandom(6).hex()}"
        self.message("assistant", tool_calls=[{"id": id, "name": name, "arguments": arguments}])
        return id

    def tool_result(self, id: str, content: object, *, is_error: bool = False) -> None:
        text = content_text(self._plain(content))
        self.message("tool", text, tool_call_id=id, is_error=is_error)

    def state(
        self, state: object, *, source: str | None = None, tool_call_id: str | None = None
    ) -> None:
        """Record what has changed in `state` since it was last recorded, if anything."""
        with self._file.lock:
            new, old = self._plain(state), self._caught_up_state()
            if old is MISSING:
                self._write("snapshot", source, state=new)
            elif ops := diff_ops(old, new):
                self._write("patch", source, ops=ops, tool_call_id=tool_call_id)
            self._known_state = new

    def patch(
        self, ops: Iterable[object], *, source: str | None = None, tool_call_id: str | None = None
    ) -> None:
        """Record RFC 6902 operations on the state."""
        ops = ops if type(ops) is list else [ops] if isinstance(ops, dict) else list(ops)
        line: JsonObject = {"type": "patch", "thread": self.thread, "time": time.time(), "ops": ops}
        if source is not None:
            line["source"] = source
        if tool_call_id is not None:
            line["tool_call_id"] = tool_call_id
        try:
            if self._converter.masked:
                raise ValueError
            text = _STRICT_JSON(line)
        except (TypeError, ValueError, RecursionError):
            line["ops"] = [self._converter.plain_op(op) for op in ops]
            text = dumps(self._plain(line))
        data = text.encode() + b"\n"
        with self._file.lock:
            self._send(data)
            if len(self._unapplied) < _PATCHES_REMEMBERED:
                self._unapplied.append(data)
            else:
                self._known_state, self._unapplied = MISSING, []

    def usage(
        self,
        input_tokens: object = None,
        output_tokens: int | None = None,
        *,
        cost: float | None = None,
        model: str | None = None,
        **cache_tokens: int,
    ) -> None:
        """Record one model call's tokens: as numbers, or as the API's own usage object."""
        first = self._plain(input_tokens)
        given = {"input_tokens": first, "output_tokens": output_tokens, **cache_tokens}
        counts = usage_counts(first if type(first) is dict else given)
        self._write("event", None, event="usage", usage=counts, cost=_number(cost), model=model)

    def event(self, name: str, *, status: str | None = None, error: str | None = None) -> None:
        """Record that something happened. `status` is one of the run statuses."""
        self._write("event", None, event=name, status=status, error=error)

    def checkpoint(self, id: str | None = None) -> None:
        self._write("checkpoint", None, id=id)

    def sub_agent(self, thread: str, state: object = None) -> "Recorder":
        """A recorder for a thread that this one owns, in the same file."""
        child = copy(self)
        child._start(thread, wait_for_debugger=False)
        child._owns_file = False
        with self._file.lock:
            child._open_thread(state, {"parent": self.thread}, {})
        return child

    def sync(self) -> Restored | None:
        """A safe point: here a debugger may pause the agent, or hand it a restore to take up."""
        from unspool.recording.control import AgentLink

        restores: list[Restored] = []
        try:
            self._link = self._link or AgentLink(
                self.path, self.thread, wait_for_debugger=self._wait_for_debugger
            )
            self._link.sync(lambda: self._file.offset, lambda line: self._restore(line, restores))
        except OSError as error:
            warn(f"live control is not available: {error}")
        return restores[-1] if restores else None

    def close(self) -> None:
        self._closed = True
        if self._link is not None:
            self._link.close()
        if self._owns_file:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        ending: JsonObject = {"status": "Completed"}
        if isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code):
            stack = "".join(traceback.format_exception(error))
            summary = "".join(traceback.format_exception_only(error)).strip()
            ending = {"status": "Failed", "error": summary, "traceback": stack}
        elif error is not None and not isinstance(error, SystemExit):
            ending = {"status": "Cancelled", "text": type(error).__name__}
        if not self._closed:
            self._write("event", _OWN_NAME, event="run ended", **ending)
        self.close()

    def _set_up(self, path: Path, thread: str, mask: Iterable[str], wait: bool) -> None:
        self.path = path.absolute()
        self._file = LogFile(self.path)
        self._owns_file = True
        self._converter = Converter(mask)
        self._plain = self._converter.plain
        self._opened: set[str] = set()
        self._start(thread, wait_for_debugger=wait)

    def _start(self, thread: str, *, wait_for_debugger: bool) -> None:
        self.thread = str(thread)
        self._wait_for_debugger = wait_for_debugger
        self._link, self._known_state, self._unapplied = None, MISSING, []
        self._losses = self._file.losses
        self._closed = False

    def _open_thread(self, state: object, lineage: JsonObject, settings: JsonObject) -> None:
        from unspool.recording.resuming import has_thread

        self._known_state = start = {} if state is None else self._plain(state)
        foreign = self._file.shared_with_others or self._file.had_content
        known = self.thread in self._opened or (foreign and has_thread(self.path, self.thread))
        self._opened.add(self.thread)
        if not known:
            keys = self._plain(without_nulls({"time": time.time(), **lineage, **settings}))
            header = {"unspool": 1, "type": "thread", "id": self.thread, "state": start, **keys}
            self._send(dumps(header).encode() + b"\n")
        elif not self._file.shared_with_others:
            self._write(
                "snapshot", _OWN_NAME, reason="a new run", state=start, messages=[], **settings
            )
            self._write("event", _OWN_NAME, event="run started", status="SessionLoaded")

    def _caught_up_state(self) -> Json:
        """The state as the log has it, with the patches since the last call applied."""
        if self._known_state is not MISSING and self._unapplied:
            editor = Editor(Frozen(self._known_state))
            for data in self._unapplied:
                try:
                    apply_patch(editor, loads(data)["ops"])
                except PatchError:
                    roll_back(editor.undo)
                    self._known_state = MISSING
                    break
                editor.undo.clear()
            else:
                self._known_state = editor.value
        self._unapplied = []
        return self._known_state

    def _restore(self, line: JsonObject, restores: list[Restored]) -> None:
        messages = [Message.from_json(each) for each in line["messages"]]
        with self._file.lock:
            keys = {
                key: value for key, value in line.items() if key not in ("type", "source", "time")
            }
            self._write("restore", _OWN_NAME, **self._plain(keys))
            self._known_state, self._unapplied = self._plain(line["state"]), []
        self.system_prompt = line.get("system_prompt", self.system_prompt)
        self.model = line.get("model", self.model)
        restores.append(Restored(messages, clone(line["state"])))

    def _write(self, kind: str, source: str | None, /, **keys: Any) -> None:
        line = {"type": kind, "thread": self.thread, "time": time.time(), "source": source}
        line |= {key: value for key, value in keys.items() if value is not None or key == "state"}
        if source is None:
            del line["source"]
        try:
            text = dumps(line)
        except TypeError:
            text = dumps(self._plain(line))
        self._send(text.encode() + b"\n")

    def _send(self, data: bytes) -> None:
        if self._closed:
            warn(f"{self.path}: thread '{self.thread}' is closed, so a record was left out")
            return
        self._file.write(data)
        if self._losses != self._file.losses:
            self._losses, self._known_state = self._file.losses, MISSING
            doubt = {"trust": "uncertain", "reason": "records could not be written and were lost"}
            self._write("event", _OWN_NAME, event="records lost", copied=doubt)


def _number(value: object) -> float | None:
    try:
        return None if value is None else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None


def _require_log_or_nothing(path: Path) -> None:
    """Appending to some other file would harm it."""
    try:
        with path.open("rb") if path.is_file() else open(os.devnull, "rb") as file:
            start = file.readline(1 << 16)
    except OSError:
        return
    is_ours = b'"unspool"' in start or b'"type":"patch"' in start or b'{"unspool"'.startswith(start)
    if start.strip() and not is_ours:
        raise Refusal(f"{path}: it is not a plain unspool log, so nothing is recorded in it")
