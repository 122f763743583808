"""The side chats whose answers the debugger is fetching."""

import contextlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from unspool.errors import Refusal, UnspoolError
from unspool.replay.timeline import Timeline
from unspool.storage.fork_list import forks_folder
from unspool.workspace.log import open_log

if TYPE_CHECKING:
    from unspool.rerun.side_chat import Provider


class Questions:
    """An answer is written to its side chat's file, which the debugger follows like any other."""

    def __init__(self) -> None:
        # By file: where the user has agreed to send that chat.
        self.confirmed: dict[Path, Provider] = {}
        self._asking: dict[Path, threading.Thread] = {}

    def is_own(self, timeline: Timeline) -> bool:
        """Whether it is a side chat that has had an answer, and is unspool's to add to."""
        path, origin = Path(timeline.file), timeline.origin
        if not (origin and origin.kind == "sideChat" and timeline.format == "unspool"):
            return False
        was_answered = any(each.role == "assistant" for each in timeline.history.head.messages)
        return path in self.confirmed or (was_answered and path.parent == forks_folder())

    def ask(self, path: Path, thread: str, provider: "Provider", question: str | None) -> None:
        from unspool.rerun.side_chat import SideChat

        if path in self._asking and self._asking[path].is_alive():
            raise Refusal("The last question is still being answered.")
        with open_log(path, format="unspool") as log:
            chat = SideChat(log.timeline(thread).at("end"), provider)

        def asking() -> None:
            with contextlib.suppress(UnspoolError):  # It has become a step of the side chat.
                chat.ask(question)

        self.confirmed[path] = provider
        self._asking[path] = threading.Thread(target=asking, daemon=True)
        self._asking[path].start()
