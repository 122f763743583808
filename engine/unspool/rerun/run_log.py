"""Writing the log of a proxied run. docs/log-format.md describes what it adds to the lines."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce, wraps
from pathlib import Path
from typing import Concatenate, Literal, ParamSpec, TypeVar

from unspool.dialects import usage_in
from unspool.dialects.openai import joined
from unspool.dialects.requests import history_of, item_messages, system_prompt_of
from unspool.formats.unspool_log.lines import VERSION
from unspool.formats.unspool_log.pieces import Packer, is_inline
from unspool.model.message import Message
from unspool.recording.log_file import Line, LogFile
from unspool.replay.fold import OWN_ACTOR
from unspool.rerun.apis.base import Api, Assembler, Cuts
from unspool.rerun.digests import Digested, Digester
from unspool.rerun.secrets import Secrets
from unspool.rerun.threads import Thread, Threads
from unspool.values.codec import dumps
from unspool.values.equality import equal
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

# Of the `run` object and the `wire` objects.
RUN_VERSION = 1
_STATED_BY_A_LINE = (
    "role",
    "content",
    "tool_calls",
    "tool_call_id",
    "name",
    "is_error",
    "thinking",
)

Served = Literal["replayed", "edited"]
P = ParamSpec("P")
T = TypeVar("T")


@dataclass(eq=False)
class Exchange:
    """A request that is on its way to an answer."""

    api: Api
    request: Digested
    thread: Thread
    # How many answers had been written when it came.
    answers_before: int
    started: float = field(default_factory=time.monotonic)
    # More keys for its line's `wire` object.
    facts: JsonObject = field(default_factory=dict)
    is_settled: bool = False


def _never_raises(
    method: Callable[Concatenate["RunLog", P], T],
) -> Callable[Concatenate["RunLog", P], T | None]:
    """A failure to record must not break the agent. It makes the log unfit for replay instead."""

    @wraps(method)
    def guarded(log: "RunLog", /, *args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return method(log, *args, **kwargs)
        except Exception as error:
            log.mark_unfit(f"a call could not be recorded ({type(error).__name__})")
            return None

    return guarded


class RunLog:
    def __init__(self, path: Path, thread_id: str, secrets: Secrets, digester: Digester) -> None:
        self.path = path
        self.threads = Threads(thread_id, digester)
        # Why the log cannot be replayed, if it cannot.
        self.unfit: str | None = None
        self._file = LogFile(path)
        self._secrets, self._digester = secrets, digester
        self._packer = Packer()
        self._answers = 0
        self._tool_runs: list[JsonObject] = []
        self._first_line: JsonObject = {}

    def start(self, run: JsonObject, origin: JsonObject | None, title: str) -> None:
        with self._file.opening():
            run = {"version": RUN_VERSION, **run}
            self._first_line = self._write_header(
                self.threads.main, title=title, origin=origin, run=run
            )

    @_never_raises
    def scrub_command(self) -> None:
        """Take a key out of the first line, if only a request has shown that it is one."""
        old, run = self._first_line, self._first_line["run"]
        command = list(map(self._secrets.without_keys, run["command"]))
        if command == run["command"] or not self.path.is_file():
            return
        # The title is the start of the command, and may end in the middle of the key.
        new = {key: old[key] for key in old if key != "title"} | {"run": run | {"command": command}}
        with self.path.open("r+b") as file:
            length = len(file.readline()) - 1
            file.seek(0)
            file.write(dumps(new).encode().ljust(length))
        self._first_line = new

    def size(self) -> int:
        """How much a debugger must have read, the lines of the agent's own recorder included."""
        try:
            return os.stat(self.path).st_size
        except OSError:
            return 0

    @_never_raises
    def begin(self, api: Api, request: Digested, edited_results: Sequence[str] = ()) -> Exchange:
        """Write the messages that a request adds to its thread."""
        routed = self.threads.route(request, request.key(api.name))
        thread, history = routed.thread, history_of(request.body)
        if not thread.has_header:
            title = one_line(self._secrets.text(thread.title or ""), 80) or None
            self._write_header(thread, title=title, parent=thread.parent)
        read = {at: item_messages(self._secrets.value(history[at])) for at, _ in routed.new}
        for message in (read[at][part] for at, part in routed.new):
            wire = self._changed_prompt(thread, request)
            wire |= {"edited": True} if message.tool_call_id in edited_results else {}
            self._write(thread, self._numbered(_message_line(message), wire))
        return Exchange(api, request, thread, self._answers)

    @_never_raises
    def feed(self, assembler: Assembler, chunk: bytes) -> None:
        assembler.feed(chunk)

    @_never_raises
    def answer(
        self, exchange: Exchange, response: JsonObject, cuts: Cuts, served: Served | None = None
    ) -> None:
        self._settle(exchange)
        thread, stored = exchange.thread, self._secrets.value(response)
        reply = exchange.api.reply(stored)
        # A tool that the provider ran has its call and its result inside the answer.
        *earlier, last = _in_lines(reply) or [Message("assistant")]
        for message in earlier:
            self._write(thread, self._numbered(_message_line(message), {}))
        line = _message_line(last) | without_nulls(
            {
                "model": lenient(stored, "model", str)
                or lenient(exchange.request.body, "model", str),
                # What was not asked for again was not paid for again.
                "usage": None if served else usage_in(stored),
            }
        )
        # Responses hands back the request's tools and instructions, which are not the answer.
        echoed = exchange.request.body.keys() - {exchange.api.answer_key}
        is_masked = not all(equal(stored[key], response[key]) for key in response.keys() - echoed)
        wire = self._describe(exchange, line)
        wire["response"] = self._packer.body(stored)
        overlaps = max(self._answers - exchange.answers_before, wire.get("overlaps", 0))
        facts = {"served": served, "masked": is_masked, "cuts": not is_masked and cuts}
        wire |= {key: value for key, value in (facts | {"overlaps": overlaps}).items() if value}
        self._write(thread, line)
        self._answers += 1
        self.threads.answered(thread, lenient(response, "id", str), reply)

    @_never_raises
    def failure(self, exchange: Exchange, cause: str, outcome: JsonObject) -> None:
        """An attempt that got no whole answer. `outcome` says what the agent got instead."""
        self._settle(exchange)
        error = one_line(self._secrets.text(cause), 1000)
        line = {"type": "event", "event": "model call failed", "error": error}
        wire = self._describe(exchange, line)
        wire["failure"] = self._packer.body(stored := self._secrets.value(outcome))
        wire |= {} if equal(stored, outcome) else {"masked": True}
        self._write(exchange.thread, line)
        exchange.thread.failures += 1

    def drop(self, exchange: Exchange) -> None:
        """The agent gave up on a request that had not been sent on."""
        self._settle(exchange)

    @_never_raises
    def tool_ran(self, run: JsonObject) -> None:
        """Keep a run of an `unspool.tool`. It is no step, and goes out with the next line."""
        stored = self._secrets.value(run)
        if not equal(stored.get("result"), run.get("result")):
            del stored["result"]
        self._tool_runs.append(stored | {"time": round(time.time(), 3)})

    def mark_unfit(self, cause: str) -> None:
        if self.unfit is None:
            self.unfit = cause
            error = f"{cause}, so this log cannot be replayed"
            self._write(
                self.threads.main, {"type": "event", "event": "not recorded", "error": error}
            )

    def end(self, status: int, ending: JsonObject, facts: JsonObject) -> None:
        if self._file.losses:
            self.mark_unfit("some lines could not be written")
        line = {"type": "event", "source": OWN_ACTOR, "event": "run ended"}
        for thread in self.threads.all.values():
            if thread is not self.threads.main and thread.has_header:
                is_done = not (thread.open_calls or thread.unanswered) or not status
                word = "Completed" if is_done else ending["status"]
                self._write(thread, line | {"status": word})
        wire = without_nulls({"exit": status, "unfit": self.unfit, **facts})
        last = self._write(self.threads.main, self._numbered(line | ending, wire))
        self._file.close()
        if not last.is_done:
            self.unfit = self.unfit or "some lines could not be written"

    def _settle(self, exchange: Exchange) -> None:
        exchange.thread.in_flight -= not exchange.is_settled
        exchange.is_settled = True

    def _describe(self, exchange: Exchange, line: JsonObject) -> JsonObject:
        """Put the request on its line, and return that line's `wire` object."""
        request, thread = exchange.request, exchange.thread
        wire: JsonObject = self._numbered(line, self._changed_prompt(thread, request))["wire"]
        wire |= {"api": exchange.api.name, "request": self._packed(request, thread)}
        wire["seconds"] = round(time.monotonic() - exchange.started, 3)
        wire |= exchange.facts | ({"retries": thread.failures} if thread.failures else {})
        return wire

    def _packed(self, request: Digested, thread: Thread) -> JsonObject:
        packed: JsonObject = {}
        piece = self._packer.piece
        for name, value in request.body.items():
            masked = partial(self._digester.masked_member, name, value)
            if name not in request.members:
                pairs = zip(request.items, value, strict=True)
                numbers = (piece(it.stored, partial(self._secrets.value, x)) for it, x in pairs)
                packed[name] = self._packer.history(list(numbers), thread.id)
            elif is_inline(value):
                packed[name] = self._packer.member(masked())
            else:
                packed[name] = {"piece": piece(request.members[name].stored, masked)}
        return packed

    def _changed_prompt(self, thread: Thread, request: Digested) -> JsonObject:
        if (prompt := system_prompt_of(request.body)) == thread.system_prompt:
            return {}
        thread.system_prompt = prompt
        return {"system_prompt": prompt and self._secrets.text(prompt)}

    def _numbered(self, line: JsonObject, wire: JsonObject) -> JsonObject:
        line["wire"] = wire
        wire = self._packer.begin(line)
        if self._tool_runs:
            wire["tools"], self._tool_runs = list(map(self._packer.body, self._tool_runs)), []
        return line

    def _write_header(self, thread: Thread, **keys: Json) -> JsonObject:
        header = {"unspool": VERSION, "type": "thread", "id": thread.id, "time": time.time()}
        header |= without_nulls(keys)
        self._file.write(Line(dumps(header).encode() + b"\n"))
        thread.has_header = True
        return header

    def _write(self, thread: Thread, line: JsonObject) -> Line:
        record = {"type": line["type"], "thread": thread.id, "time": round(time.time(), 3), **line}
        self._file.write(written := Line(dumps(record).encode() + b"\n"))
        return written


def _message_line(message: Message) -> JsonObject:
    """Without the provider's form, which the request's pieces hold."""
    fields = message.to_json()
    return {"type": "message", **{key: fields[key] for key in _STATED_BY_A_LINE if key in fields}}


def _in_lines(reply: Sequence[Message]) -> list[Message]:
    """A reply with each stretch of the model's own pieces as one message, which comes last."""
    lines: list[Message] = []
    stretch: list[Message] = []
    for message in reply:
        if message.role == "assistant":
            stretch.append(message)
            continue
        if message.role == "tool" and stretch:
            lines.append(reduce(joined, stretch))
            stretch = []
        lines.append(message)
    return [*lines, reduce(joined, stretch)] if stretch else lines
