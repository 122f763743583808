"""The proxy's end of `unspool.tool`: it keeps a tool's results, and hands them out again."""

from unspool.errors import BadRecord
from unspool.model.detached import peek
from unspool.rerun.player import Player
from unspool.rerun.run_log import RunLog
from unspool.values.equality import equal
from unspool.values.fields import lenient, required, without_nulls
from unspool.values.types import Json, JsonObject


class ToolRuns:
    def __init__(self, log: RunLog, player: Player) -> None:
        self._log, self._player = log, player
        self._running = 0
        # The open calls that runs have been put down to, as the ids of those objects.
        self._claimed: set[int] = set()

    @property
    def are_running(self) -> bool:
        return self._running > 0

    def take(self, moment: str, message: Json) -> JsonObject:
        """At its `start` a tool asks for a recorded result. If it ran, it reports at its `end`."""
        asked = {"name": required(message, "name", str), "arguments": message.get("arguments")}
        if moment == "start":
            answer = self._player.tool_result(asked)
            if "result" in answer:
                self._keep(asked, answer)
            self._running += not answer
            return answer
        if moment != "end":
            raise BadRecord("a tool's message is neither its start nor its end")
        self._running = max(0, self._running - 1)
        self._keep(asked, {"result": message["result"]} if "result" in message else {})
        return {}

    def _keep(self, asked: JsonObject, outcome: JsonObject) -> None:
        self._log.tool_ran(asked | outcome | without_nulls({"call": self._call_behind(asked)}))

    def _call_behind(self, asked: JsonObject) -> str | None:
        """The id of the model's call that this run answers. The function may have another name."""
        calls = [call for _, call in self._log.threads.open_calls()]
        self._claimed.intersection_update(map(id, calls))
        given = lenient(asked, "arguments", dict) or {}
        scored = []
        for call in (call for call in calls if id(call) not in self._claimed):
            wanted = peek(call, "arguments")
            pairs = wanted.items() if type(wanted) is dict else ()
            agree = bool(pairs) and all(
                equal(given.get(key), value, numbers_by_value=True) for key, value in pairs
            )
            scored.append((2 * (call.name == asked["name"]) + agree, call))
        score, best = max(scored, key=lambda each: each[0], default=(0, None))
        if not score or best is None:
            return None
        self._claimed.add(id(best))
        return best.id
