"""The threads of one id. The newest run has the id, and any that it overwrote have their own."""

from collections.abc import Hashable, Sequence

from unspool.formats.reader import Context
from unspool.replay.timeline import Timeline


class Runs:
    def __init__(self, context: Context, thread_id: str) -> None:
        self.thread_id = thread_id
        self._context = context
        self._timelines: dict[Hashable, Timeline] = {}
        self._numbers: dict[Hashable, int] = {}

    def arrange(self, keys: Sequence[Hashable]) -> dict[Hashable, Timeline]:
        """A thread for each of `keys`, oldest first, and for no other."""
        for key in self._timelines.keys() - set(keys):
            self._context.drop(self._timelines.pop(key))
        for key in keys:
            number = self._numbers.setdefault(key, len(self._numbers) + 1)
            retired = key != keys[-1]
            name = f"{self.thread_id}~run-{number}" if retired else self.thread_id
            if key not in self._timelines:
                self._timelines[key] = self._context.open_thread(name, self_contained=True)
                self._timelines[key].relatives = self._timelines.values
                if number > 1:
                    self._timelines[key].start_summary = "a new run: it has another first message"
            timeline = self._timelines[key]
            if timeline.source_id != name:
                self._context.rename(timeline, name)
            timeline.retired = retired
        return self._timelines
