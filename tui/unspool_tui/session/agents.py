"""The agents that the debugger has started, which end when it does."""

from pathlib import Path

from unspool.branching.launch import Child
from unspool.errors import UnspoolError
from unspool_tui.session.notice import Notice


class Agents:
    """The agent processes that the debugger has started."""

    def __init__(self, command: str) -> None:
        # What the fork dialog offers to run: the last one used.
        self.command = command
        self._running: list[Child] = []

    @property
    def are_running(self) -> bool:
        return bool(self._running)

    def start(self, words: list[str], folder: Path | None = None) -> Child:
        self._running.append(child := Child(words, folder))
        return child

    def start_on_fork(self, words: list[str]) -> Notice:
        try:
            name = self.start(words).name
        except UnspoolError as error:
            return Notice(f"The fork is saved, but {error}", "error")
        return Notice(f"{name} is running on the fork.  = compares it with its origin", "good")

    def notice_after(self, shown: Notice | None) -> Notice | None:
        """What to show in place of `shown`, given the agents that have ended since last asked."""
        for child in [each for each in self._running if each.exit_status is not None]:
            self._running.remove(child)
            if child.exit_status:
                said = f": {line}" if (line := child.last_line()) else ""
                status = f"ended with status {child.exit_status}"
                shown = Notice(f"{child.name} {status}{said}; see {child.output}", "error")
            elif shown and child.name in shown.text:
                done = f"{child.name} has finished.  = compares the fork with its origin"
                if child.is_proxy:
                    done = f"{child.name} has finished: {child.tally()}.  = compares the runs"
                shown = Notice(done, "good")
        return shown

    def stop(self) -> None:
        for child in self._running:
            child.stop()
