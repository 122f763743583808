"""A log that `unspool run` wrote, read back as its model calls and tool runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from unspool.errors import BadRecord, Refusal
from unspool.formats.unspool_log.lines import run_of, wire_of
from unspool.formats.unspool_log.pieces import PieceTable
from unspool.replay.history import NO_RECORD
from unspool.replay.timeline import Timeline
from unspool.rerun.apis import APIS
from unspool.rerun.apis.base import Cuts, checked_cuts
from unspool.rerun.run_log import RUN_VERSION
from unspool.rerun.volatile import Clock
from unspool.values.fields import lenient
from unspool.values.preview import preview
from unspool.values.times import as_time, to_unix
from unspool.values.types import Json, JsonObject
from unspool.workspace.log import open_log

# The `kind` of a run of an `unspool.tool`. That of a model call is its API's name.
TOOL = "tool"


@dataclass(eq=False)
class Call:
    """One attempt at a model call, or one run of a tool."""

    kind: str
    timeline: Timeline
    step: int
    line: int
    clock: Clock
    # The `wire` object of its line; for a tool, its entry there.
    stored: JsonObject
    pieces: PieceTable[JsonObject]
    # Counts the whole answers from 1, in the order in which they finished. 0 for anything else.
    number: int = 0

    @property
    def request(self) -> JsonObject:
        if self.kind == TOOL:
            return self.pieces.body({key: self.stored.get(key) for key in ("name", "arguments")})
        return self.pieces.body(self.stored.get("request"))

    @property
    def response(self) -> JsonObject:
        return self.pieces.body(self.stored if self.kind == TOOL else self.stored.get("response"))

    @property
    def failure(self) -> JsonObject | None:
        return self.pieces.body(self.stored["failure"]) if "failure" in self.stored else None

    @property
    def is_masked(self) -> bool:
        """Whether the log lacks a part of what the agent got."""
        return "result" not in self.stored if self.kind == TOOL else bool(self.stored.get("masked"))

    @property
    def cuts(self) -> Cuts:
        return checked_cuts(self.stored.get("cuts"))

    @property
    def place(self) -> str:
        return f"step {self.step} of '{self.timeline.source_id}'"


def main_thread(timeline: Timeline, threads: list[Timeline]) -> Timeline | None:
    """The first thread of the recorded run in this thread's file, if `unspool run` wrote that."""
    same_file = (each for each in threads if each.file == timeline.file and not each.retired)
    own = (each for each in same_file if each.format == "unspool" and each.is_default)
    return next(own, None)


class Recording:
    """Raises `Refusal` for any other log. `threads` are all the threads that are open."""

    def __init__(self, timeline: Timeline, threads: list[Timeline]) -> None:
        self.path = Path(timeline.file)
        main = main_thread(timeline, threads)
        if main is None:
            raise Refusal(
                f"{self.path}: it has no recorded model calls to serve; record the agent with "
                "`unspool run -- COMMAND`, or go on from this log with `unspool fork`"
            )
        self.main = main
        header = main.step(0).record
        run = run_of(header) or {}
        if run["version"] != RUN_VERSION:
            raise Refusal(
                f"{self.path}: line 1: recording version {preview(run['version'], 20)} is not "
                f"supported; this unspool reads version {RUN_VERSION}"
            )
        self.command = _texts(run.get("command"))
        self.folder = lenient(run, "folder", str)
        self.uses_hook = run.get("via") != "env"
        self.masked = _texts(run.get("masked"))
        self.edits = [each for each in lenient(run, "edits", list) or () if type(each) is dict]
        self.threads = [each for each in threads if each.file == main.file and not each.retired]
        self.calls: list[Call] = []
        # From its last line. None if the run never ended, as when the proxy was killed.
        self.exit_status: int | None = None
        self.key_variables: list[str] = []
        self.unfit: str | None = "it has no end: the run was killed, or is still going"
        self._began = _seconds(header)
        self._utc_offset = lenient(run, "utc_offset", int) or 0
        self._read_calls()

    @property
    def answers(self) -> list[Call]:
        return [call for call in self.calls if call.number]

    def _lines(self) -> Iterator[tuple[int, Timeline, int, JsonObject]]:
        for timeline in self.threads:
            history = timeline.history
            for step, ref in enumerate(history.refs):
                record = history.store.record(ref) if step and ref != NO_RECORD else None
                if type(record) is dict and wire_of(record):
                    yield history.store.place(ref)[1] or 0, timeline, step, record

    def _read_calls(self) -> None:
        pieces = PieceTable[JsonObject](lambda line: line)
        answers, gap = 0, None
        for line, timeline, step, record in sorted(self._lines(), key=lambda each: each[0]):
            wire, now = wire_of(record), _seconds(record)
            if wire["n"] in pieces.places if type(wire["n"]) is int else False:
                raise Refusal(f"{self.path}: line {line}: a second run starts here; split the file")
            if wire["n"] != len(pieces.places):
                gap = gap or f"a line before line {line} is damaged or missing"
            pieces.add(wire, record)
            clock = Clock(
                self._began, now - (lenient(wire, "seconds", float) or 0), self._utc_offset
            )
            for run in lenient(wire, "tools", list) or ():
                if type(run) is dict:
                    self.calls.append(Call(TOOL, timeline, step, line, clock, run, pieces))
            if lenient(wire, "api", str) in APIS:
                answers += "response" in wire
                number = answers if "response" in wire else 0
                self.calls.append(
                    Call(wire["api"], timeline, step, line, clock, wire, pieces, number)
                )
            if "exit" in wire:
                self.exit_status = lenient(wire, "exit", int)
                self.unfit = lenient(wire, "unfit", str)
                self.key_variables = _texts(wire.get("key_variables"))
        self.unfit = self.unfit or gap
        self.calls = list(filter(self._is_readable, self.calls))

    def _is_readable(self, call: Call) -> bool:
        try:
            _ = call.request, call.failure or call.response
        except BadRecord as error:
            self.unfit = self.unfit or f"line {call.line}: {error}"
            return False
        return True

    def tools_that_run(self) -> list[str]:
        """The tools that the agent will run again, by name; not those that are replayed."""
        runs = [call for call in self.calls if call.kind == TOOL]
        replayed = {lenient(run.response, "call", str) for run in runs if not run.is_masked}
        calls = (call for timeline in self.threads for call in timeline.history.index.calls)
        names = [call.name for call in calls if call.id not in replayed]
        names += [str(run.request["name"]) for run in runs if run.is_masked]
        return list(dict.fromkeys(names))

    def tools_that_are_replayed(self) -> list[str]:
        """Those with `unspool.tool`. In a rerun, each does run if it is given other arguments."""
        names = (str(call.request["name"]) for call in self.calls if call.kind == TOOL)
        always = self.tools_that_run()
        return [name for name in dict.fromkeys(names) if name not in always]


def read_recording(path: Path) -> Recording:
    threads = [each for each in open_log(path).timelines.values() if Path(each.file) == path]
    if not threads:
        raise Refusal(f"{path}: it has no thread")
    return Recording(threads[0], threads)


def _texts(value: Json) -> list[str]:
    return value if type(value) is list and all(type(each) is str for each in value) else []


def _seconds(line: JsonObject) -> float:
    return to_unix(as_time(line.get("time"))) or 0.0
