"""Putting any Python agent on the timeline."""

import math
import os
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, NamedTuple, Self

from unspool.dialects import read_usage
from unspool.model.message import Message, content_text
from unspool.model.run_state import STATUSES
from unspool.model.tirea import TrackedPatch
from unspool.recording.existing_log import ThreadList, end_of_log, require_log_or_nothing
from unspool.recording.joining import SharedRun, shared_run
from unspool.recording.log_file import LogFile, warn
from unspool.recording.masking import MASKED, Mask
from unspool.recording.messages import message_lines
from unspool.recording.plain import LABEL_KEY
from unspool.recording.thread_writer import RecordedThread
from unspool.replay.fold import OWN_ACTOR
from unspool.values.codec import dumps
from unspool.values.equality import clone, leaves
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

if TYPE_CHECKING:
    from unspool.recording.control import AgentLink


# By the log of an `unspool run`: the name that this process's first recorder gave its thread.
_FIRST_THREAD: dict[Path, str] = {}


class Resumed(NamedTuple):
    """What `Recorder.resume` returns: the recorder, and the messages and state to go on from."""

    recorder: "Recorder"
    messages: list[Message]
    state: Json


class Restored(NamedTuple):
    """What `sync` returns after a restore: the state and messages that the agent must now use."""

    messages: list[Message]
    state: Json


class Recorder:
    """Appends one thread to an unspool log. Safe from threads, asyncio and several processes.

    No method raises for a value that it cannot record or a write that fails: it labels the value,
    or warns. `mask` names keys whose values are never written. With `wait_for_debugger`, the first
    `sync` does not return until a debugger lets it.
    """

    system_prompt: str | None = None
    model: str | None = None
    _link: "AgentLink | None" = None
    _context: Sequence[Message] = ()
    _wait_for_debugger = False
    _owns_file = True
    # Under `unspool run`, whose proxy writes the messages, the usage and the run's end.
    _has_proxy = False
    _warned_of_shape = False
    _entered_by: int | None = None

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
        name = str(thread or Path(path).stem)
        self.system_prompt, self.model = system_prompt, model
        if shared := shared_run():
            self._join(shared, name, state, mask)
            return
        self._writer = _writer_for(Path(path), name, mask)
        self._wait_for_debugger = wait_for_debugger
        settings = {"system_prompt": system_prompt, "provider": provider, "model": model}
        with self._writer.file.opening():
            self._writer.open(state, _texts({"owner": owner}), _texts(settings))

    def _join(self, shared: SharedRun, name: str, state: object, mask: Iterable[str]) -> None:
        """Write to the log of `unspool run`. The process's first thread is the proxy's first."""
        is_first = _FIRST_THREAD.setdefault(shared.log, name) == name
        thread = shared.thread if is_first else f"{shared.thread}-{name}"
        file, masked = LogFile(shared.log), Mask([*Mask(mask).keys, *shared.masked])
        if masked.keys != Mask(shared.masked).keys:
            shared.send("mask", {"keys": sorted(masked.keys)})  # The proxy writes the messages.
        self._writer = RecordedThread(file, ThreadList(shared.log), masked, thread)
        self._has_proxy = True
        with file.opening():
            self._writer.open_beside_proxy(state)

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
        require_log_or_nothing(Path(path))
        frame, torn = end_of_log(Path(path), thread)
        # A fork is listed under its origin's path, and has a file of its own.
        recorder, run, source = cls.__new__(cls), frame.run, frame.timeline
        recorder.system_prompt, recorder.model = run.system_prompt, run.model
        recorder._context, recorder._wait_for_debugger = frame.timeline.context, wait_for_debugger
        _warn_of_placeholders(frame.state)
        if frame.trust != "exact":
            warn(f"{source.file}: the state to resume from is {frame.trust}: {frame.reason}")
        elif torn:
            warn(f"{source.file}: its last record is torn, so the state may lack a change")
        resumed = Resumed(recorder, [*recorder._context, *frame.messages], frame.state)
        if shared := shared_run():
            recorder._join(shared, source.source_id, frame.state, mask)
            return resumed
        recorder._writer = writer = _writer_for(Path(source.file), source.source_id, mask)
        with writer.file.opening():
            writer.resume(frame.state)
            if torn or frame.trust != "exact":
                # The agent goes on from exactly this, so the doubt ends here.
                writer.write("snapshot", OWN_ACTOR, reason="resumed", state=frame.state)
            if run.status != "Unknown":
                writer.write("event", OWN_ACTOR, event="resumed", status="SessionLoaded")
        return resumed

    @property
    def thread(self) -> str:
        return self._writer.thread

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
        """Record a role and its content, or one whole message in any provider's shape."""
        writer = self._writer
        if self._has_proxy:
            return
        if isinstance(role, str) and " " in role and content == "":
            warn("message() takes a role and then the text; this one is recorded as the user's")
            role, content = "user", role
        whole = role.to_json() if isinstance(role, Message) else role
        given = writer.plain({"role": role} if isinstance(role, str) else whole, wire=True)
        if type(given) is dict:
            if isinstance(role, str) or not (isinstance(content, str) and not content):
                given["content"] = writer.plain(content, wire=True)
            if tool_calls is not None:
                given["tool_calls"] = writer.plain(list(tool_calls), wire=True)
        if not (lines := message_lines(given)):
            if not self._warned_of_shape:
                warn("message() was given a shape that it does not know, and keeps that as JSON")
            self._warned_of_shape = True
            name = lenient(given, "role", str) or lenient(given, "type", str) or "custom"
            lines = [{"role": "custom", "name": name, "content": dumps(given), "native": given}]
        stated = {"is_error": bool(is_error) or None, "usage": read_usage(writer.plain(usage))}
        lines[-1] |= without_nulls(stated | {"cost": _number(cost)})
        lines[-1] |= _texts({"tool_call_id": tool_call_id})
        with writer.file.lock:
            for line in lines:
                writer.write("message", source, **line)

    def tool_call(self, name: str, arguments: object = None, *, id: str | None = None) -> str:
        """Record a call that the model made. Returns its id, for `tool_result`."""
        id = str(id or f"call_0{os.urandom(6).hex()}")
        self.message("assistant", tool_calls=[{"id": id, "name": name, "arguments": arguments}])
        return id

    def tool_result(self, id: str, content: object, *, is_error: bool = False) -> None:
        text = content_text(self._writer.plain(content))
        self.message("tool", text, tool_call_id=id, is_error=is_error)

    def state(
        self, state: object, *, source: str | None = None, tool_call_id: str | None = None
    ) -> None:
        """Record what has changed in `state` since it was last recorded, if anything."""
        try:
            self._writer.write_state(state, source, tool_call_id and str(tool_call_id))
        except BaseException:
            self._writer.note_interrupt()
            raise

    def patch(
        self,
        ops: Iterable[object] | TrackedPatch,
        *,
        source: str | None = None,
        tool_call_id: str | None = None,
    ) -> None:
        """Record RFC 6902 operations on the state, or one `TrackedPatch` or several."""
        try:
            self._patch(ops, source, tool_call_id and str(tool_call_id))
        except BaseException:
            self._writer.note_interrupt()
            raise

    def _patch(
        self, ops: Iterable[object] | TrackedPatch, source: str | None, call_id: str | None
    ) -> None:
        # What is no list of operations is recorded too, and shows as a patch that fails.
        is_one = type(ops) is not list and (
            isinstance(ops, dict | str) or not isinstance(ops, Iterable)
        )
        listed: list[object] = [ops] if is_one else list(ops)  # type: ignore[arg-type]
        if not (listed and isinstance(listed[0], TrackedPatch)):
            self._writer.write_patch(listed, source, call_id)
            return
        for each in listed:
            if not isinstance(each, TrackedPatch):
                self._writer.write_patch([each], source, call_id)
            elif each.dialect == "rfc6902":
                self._writer.write_patch(each.ops, source or each.source, call_id)
            else:
                self._writer.write_effect(each, source or each.source, call_id)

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
        if self._has_proxy:
            return
        first = self._writer.plain(input_tokens)
        given = {"input_tokens": first, "output_tokens": output_tokens, **cache_tokens}
        counts = read_usage(first if type(first) is dict else given)
        keys = {"usage": counts, "cost": _number(cost), **_texts({"model": model})}
        self._writer.write("event", None, event="usage", **keys)

    def event(self, name: str, *, status: str | None = None, error: object = None) -> None:
        """Record that something happened. `status` is one of the run statuses."""
        known = status is None or status in STATUSES
        if not known:
            warn(f"'{status}' is not one of {', '.join(STATUSES)}, so it is recorded as text")
        keys = {"event": name, "status" if known else "text": status, "error": error}
        self._writer.write("event", None, **_texts(keys))

    def checkpoint(self, id: str | None = None) -> None:
        self._writer.write("checkpoint", None, **_texts({"id": id}))

    def sub_agent(self, thread: str, state: object = None) -> "Recorder":
        """A recorder for a thread that this one owns, in the same file."""
        own, child = self._writer, type(self).__new__(type(self))
        child._writer = RecordedThread(own.file, own.threads, own.mask, str(thread))
        child._owns_file, child._has_proxy = False, self._has_proxy
        with own.file.lock:
            child._writer.open(state, {"parent": self.thread}, {})
        return child

    def sync(self) -> Restored | None:
        """A safe point: here a debugger may pause the agent, or hand it a restore to take up."""
        from unspool.recording.control import AgentLink

        if self._has_proxy:
            return None
        file, restores = self._writer.file, list[Restored]()
        try:
            if self._link is None:
                self._link = AgentLink(file.path, self.thread, wait=self._wait_for_debugger)
            self._link.sync(lambda: file.offset, lambda line: restores.append(self._restore(line)))
        except OSError as error:
            warn(f"live control is not available: {error}")
        return restores[-1] if restores else None

    def close(self) -> None:
        self._writer.close()
        if self._link is not None:
            self._link.close()
        if self._owns_file:
            self._writer.file.close()

    def __enter__(self) -> Self:
        self._entered_by = os.getpid()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._entered_by not in (None, os.getpid()):
            return  # A forked child is leaving the block; the run is its parent's to end.
        ending: JsonObject = {"status": "Completed"}
        if isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code):
            stack = "".join(traceback.format_exception(error))
            summary = "".join(traceback.format_exception_only(error)).strip()
            ending = {"status": "Failed", "error": summary, "traceback": stack}
        elif error is not None and not isinstance(error, SystemExit):
            ending = {"status": "Cancelled", "text": type(error).__name__}
        if not self._writer.closed and (not self._has_proxy or "error" in ending):
            self._writer.write("event", OWN_ACTOR, event="run ended", **ending)
        self.close()

    def _restore(self, line: JsonObject) -> Restored:
        writer = self._writer
        keys = {key: value for key, value in line.items() if key not in ("type", "source", "time")}
        writer.write("restore", OWN_ACTOR, **keys)
        self.system_prompt, self.model = line.get("system_prompt"), line.get("model")
        _warn_of_placeholders(line["state"])
        messages = map(Message.from_json, line["messages"])
        return Restored([*self._context, *messages], clone(line["state"]))


def _writer_for(path: Path, thread: str, mask: Iterable[str]) -> RecordedThread:
    path = path.absolute()
    require_log_or_nothing(path)
    return RecordedThread(LogFile(path), ThreadList(path), Mask(mask), thread)


def _warn_of_placeholders(state: Json) -> None:
    if any(leaf in (LABEL_KEY, MASKED) for leaf in leaves(state, keys=True)):
        warn(f"the state has {MASKED} or {LABEL_KEY} where the log could not hold the real value")


def _texts(given: JsonObject) -> JsonObject:
    """The given values that are set, as text, since the log takes no other type for them."""
    return {key: str(value) for key, value in given.items() if value is not None}


def _number(value: object) -> float | None:
    try:
        number = math.nan if value is None else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) < 1e18 else None
