"""Live control: a debugger's requests and an agent's answers, as data in owner-only files.

Each side holds a lock for as long as it lives, so the other can tell at once when it is gone.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from unspool.errors import BadRecord
from unspool.storage import platform
from unspool.storage.folders import OWNER_ONLY_FILE, data_folder, key_of, make_private_folder, real
from unspool.values.codec import dumps, loads
from unspool.values.fields import lenient
from unspool.values.types import JsonObject

VERSION = 1
_WAIT_SECONDS = 0.005
_PAUSED_WAIT_SECONDS = 0.03

AgentState = Literal["running", "paused", "gone"]


class _Side:
    """One side's lock and message file."""

    def __init__(self, log: Path, thread: str, name: str) -> None:
        self.folder = data_folder() / "live" / key_of(real(log), thread)
        self._lock_path = self.folder / f"{name}.lock"
        self._message_path = self.folder / f"{name}.json"
        self._descriptor: int | None = None

    @property
    def is_ours(self) -> bool:
        return self._descriptor is not None

    @property
    def is_alive(self) -> bool:
        return platform.is_locked(self._lock_path, exclusively=True)

    def claim(self, first_message: JsonObject) -> bool:
        make_private_folder(self.folder)
        descriptor = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, OWNER_ONLY_FILE)
        # The other side's probe holds the lock for an instant; only a live owner holds it longer.
        while not platform.lock(descriptor):
            if self.is_alive:
                os.close(descriptor)
                return False
        self._descriptor = descriptor
        self.send(first_message)
        return True

    def send(self, message: JsonObject) -> None:
        staged = self._message_path.with_suffix(".tmp")
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with open(os.open(staged, flags, OWNER_ONLY_FILE), "wb") as file:
            file.write(dumps({"version": VERSION, **message}).encode())
        staged.replace(self._message_path)

    def receive(self) -> JsonObject:
        try:
            with self._message_path.open("rb") as file:
                ours = platform.is_ours_alone(os.fstat(file.fileno()))
                message = loads(file.read()) if ours else None
        except (OSError, BadRecord):
            return {}
        return dict(message) if message and lenient(message, "version", int) == VERSION else {}

    def release(self) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                self._message_path.unlink()
            os.close(self._descriptor)
            self._descriptor = None


class AgentLink:
    """The agent's end. It exists only once the agent has called `sync`."""

    def __init__(self, log: Path, thread: str, *, wait: bool) -> None:
        self._own, self._debugger = _Side(log, thread, "agent"), _Side(log, thread, "debugger")
        self._awaits_debugger = wait
        # Requests name the session, so that none meant for an earlier agent is obeyed.
        self._status: JsonObject = {"session": os.urandom(8).hex(), "taken": 0, "steps": 0}
        self._status["state"] = "paused" if wait else "running"
        self._own.claim(self._status)

    def sync(self, offset: Callable[[], int], restore: Callable[[JsonObject], None]) -> None:
        """Return when the agent may go on. `offset` gives the end of its last record."""
        for seconds in self.waits(offset, restore):
            time.sleep(seconds)

    @property
    def is_being_read(self) -> bool:
        """Whether a debugger has met this agent, and has set up its breakpoints."""
        return bool((self._request() or {}).get("ready"))

    @property
    def runs_to_a_breakpoint(self) -> bool:
        """Whether breakpoints are armed, and the agent is neither paused nor being stepped."""
        request = self._request() or {}
        return bool(request.get("armed")) and not request.get("pause")

    def waits(
        self, offset: Callable[[], int], restore: Callable[[JsonObject], None] | None = None
    ) -> Iterator[float]:
        """`sync` for a caller that does its own sleeping: it gives the seconds of each sleep."""
        while self._own.is_ours:
            request = self._request()
            if request is None:
                if not self._awaits_debugger:
                    break
                yield _PAUSED_WAIT_SECONDS
                continue
            self._awaits_debugger = False
            number = request["number"]
            line = lenient(request, "restore", dict)
            if line and restore and request.get("restore_id") != self._status.get("restore_id"):
                restore(line)
                self._tell(restore_id=request.get("restore_id"))
            if request.get("armed") and (lenient(request, "seen", int) or 0) < offset():
                yield _WAIT_SECONDS
            elif request.get("pause") and request.get("steps") == self._status["steps"]:
                self._tell(state="paused", taken=number)
                yield _PAUSED_WAIT_SECONDS
            else:
                self._tell(state="running", taken=number, steps=request.get("steps"))
                return
        if self._own.is_ours:
            self._tell(state="running")

    def close(self) -> None:
        self._own.release()

    def _request(self) -> JsonObject | None:
        if not self._debugger.is_alive:
            return None
        request = self._debugger.receive()
        if lenient(request, "number", int) is None:
            return None
        if request.get("session") == self._status["session"]:
            return request
        # A debugger that has not met this agent yet can still hold it for its breakpoints.
        if request.get("armed") and not self._awaits_debugger:
            return {"number": 0, "armed": True, "seen": 0}
        return None

    def _tell(self, **changes: object) -> None:
        if any(self._status.get(key) != value for key, value in changes.items()):
            self._status |= changes
            self._own.send(self._status)


class DebuggerLink:
    """The debugger's end. Call `refresh` now and then; it raises `OSError` if it cannot write."""

    def __init__(self, log: Path, thread: str) -> None:
        self._own, self._agent = _Side(log, thread, "debugger"), _Side(log, thread, "agent")
        self._request: JsonObject = {"number": 0, "pause": False, "steps": 0, "seen": 0}
        self._status: JsonObject = {}
        # None until an agent has been seen.
        self.state: AgentState | None = None

    @property
    def in_control(self) -> bool:
        """Whether this debugger controls the agent. Only one at a time can."""
        return self.state in ("running", "paused") and self._own.is_ours

    @property
    def wants_pause(self) -> bool:
        return bool(self._request["pause"])

    @property
    def request_taken(self) -> bool:
        return not self.in_control or self._status.get("taken") == self._request["number"]

    @property
    def restore_taken(self) -> bool:
        return self._status.get("restore_id") == self._request.get("restore_id")

    def refresh(self) -> None:
        status = self._agent.receive() if self._agent.is_alive else {}
        if not status:
            self.state = self.state and "gone"
            return
        self._status = status
        self.state = "paused" if status.get("state") == "paused" else "running"
        if status.get("session") != self._request.get("session") or not self._own.is_ours:
            number, steps = status.get("taken"), status.get("steps")
            meeting = {"session": status.get("session"), "pause": self.state == "paused"}
            self._request |= meeting | {"number": number or 0, "steps": steps}
            self.forget_restore()
            self._send()

    def pause(self) -> None:
        self._ask(pause=True, steps=self._status.get("steps"))

    def resume(self) -> None:
        self._ask(pause=False)

    def step(self) -> None:
        """Let the agent run to its next `sync`."""
        self._ask(pause=True, steps=(self._status.get("steps") or 0) + 1)

    def restore(self, line: JsonObject) -> None:
        self._ask(restore=line, restore_id=os.urandom(8).hex())

    def forget_restore(self) -> None:
        self._request |= {"restore": None, "restore_id": self._status.get("restore_id")}

    def report_seen(self, offset: int, *, armed: bool, pause: bool = False) -> None:
        """Tell the agent that the log is checked up to `offset`; with `pause`, that a breakpoint
        hit.
        """
        was_armed = bool(self._request.get("armed"))
        changed = armed != was_armed or (armed and offset != self._request["seen"])
        changed |= "ready" not in self._request
        self._request |= {"armed": armed, "seen": offset, "ready": True}
        if self.restore_taken:
            self._request["restore"] = None
        if pause:
            self.pause()
        elif changed:
            self._send()

    def close(self) -> None:
        self._own.release()
        self.state = self.state and "gone"

    def _ask(self, **changes: object) -> None:
        self._request |= changes | {"number": self._request["number"] + 1}
        self._send()

    def _send(self) -> None:
        if self._own.is_ours:
            self._own.send(self._request)
        else:
            self._own.claim(self._request)
