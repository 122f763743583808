"""Following calls from line to line, for what an output's step must know of earlier lines."""

import ntpath

from unspool.formats.codex import calls, lines, patches, reads
from unspool.formats.codex.calls import ReadCall
from unspool.formats.codex.lines import Line
from unspool.formats.codex.steps import LineHint
from unspool.values.codec import parse_embedded
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject


class CallTracker:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        # For each call that waits for its output, the fields of that output's hint.
        self._waiting: dict[str, JsonObject] = {}
        # The step of each plan that waits for its output.
        self._plans: dict[str, int] = {}
        # The plain reads that were left running before they printed anything, by session.
        self._running: dict[int | None, ReadCall] = {}
        self._commands: list[str] = []

    def call(self, line: Line, step: int) -> None:
        call_id, name = lines.call_id_of(line) or "", line.payload.get("name")
        self._seen.add(call_id)
        read = self._read_in(line)
        self._waiting[call_id] = {"read": read} if read else {}
        if name == "update_plan":
            self._plans[call_id] = step
        elif self._running and not read:
            self._forget_reads_named_in(line)

    def ending(self, line: Line) -> bool:
        """Take one of the `CALL_ENDINGS`, and return whether it is a step."""
        call_id, failed = lines.call_id_of(line) or "", lines.reports_failure(line)
        # The patches and commands of a script have no call of their own.
        is_inner, is_patch = call_id not in self._seen, line.is_event(*lines.PATCH_ENDINGS)
        if is_inner and (command := patches.command_of(line.payload)):
            self._commands.append(command)
        if call_id not in self._waiting:
            # A command that is left running can fail after its output has gone to the model.
            return failed or (is_inner and is_patch)
        if failed:
            self._waiting[call_id]["failed"] = True
        elif is_patch:
            self._waiting[call_id]["changes"] = patches.applied_changes(line.payload) or None
        return False

    def output(self, line: Line, hint: LineHint) -> tuple[LineHint, int | None]:
        """The hint of an output, and the step of the plan that it refuses, if any."""
        call_id = lines.call_id_of(line) or ""
        if known := self._waiting.pop(call_id, None):
            hint = hint._replace(**known)
        text = lenient(line.payload, "output", str) or ""
        if hint.read and (session := lines.session_left_running(text)) is not None:
            is_silent = not lines.exit_code_and_output(text)[1]
            self._running.update({session: hint.read} if is_silent else {})
        plan = self._plans.pop(call_id, None)
        is_refused = plan is not None and (hint.failed or lines.is_failed_output(line.payload))
        return hint, plan if is_refused else None

    def take_commands(self) -> tuple[str, ...]:
        commands, self._commands = tuple(self._commands), []
        return commands

    def save(self) -> Json:
        waiting = {
            call_id: known | ({"read": list(known["read"])} if "read" in known else {})
            for call_id, known in self._waiting.items()
        }
        running = [[session, list(read)] for session, read in self._running.items()]
        return [list(self._seen), waiting, dict(self._plans), running, list(self._commands)]

    def resume(self, saved: Json) -> None:
        seen, waiting, plans, running, commands = saved
        self._seen, self._plans, self._commands = set(seen), dict(plans), list(commands)
        self._running = {session: ReadCall(*read) for session, read in running}
        self._waiting = {
            call_id: known | ({"read": ReadCall(*known["read"])} if "read" in known else {})
            for call_id, known in waiting.items()
        }

    def _read_in(self, line: Line) -> ReadCall | None:
        text = lenient(line.payload, "arguments", str) or ""
        if line.payload.get("name") == "write_stdin":
            session = lenient(parse_embedded(text), "session_id", int) if self._running else None
            return self._running.pop(session, None)
        # Most calls are ruled out without parsing their arguments.
        if not ("cat" in text or "sed" in text) or line.name != "function_call":
            return None
        name = lenient(line.payload, "name", str)
        return calls.read_call(parse_embedded(text)) if name in calls.SHELL_TOOLS else None

    def _forget_reads_named_in(self, line: Line) -> None:
        """The output of a read that is fetched after its file was changed would be out of date."""
        text = str(line.payload)
        for session, call in list(self._running.items()):
            read = reads.plain_read(call.command)
            if read is None or ntpath.basename(read.path) in text:
                del self._running[session]
