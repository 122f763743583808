"""The tasks that started from a checkpoint: whose they are, and what befell them."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations

from unspool.formats.langgraph import channels
from unspool.formats.langgraph.checkpoint import Outline
from unspool.formats.langgraph.database import WriteRow
from unspool.formats.langgraph.task_ids import task_ids
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

_PULL, _PUSH = "__pregel_pull", "__pregel_push"
_PULLED = re.compile(rf"(?:~~\d+)?~{_PULL}, (.+)")
_PUSHED = re.compile(rf"~{_PUSH}, (\d{{1,10}})(?:,|$)")
_HANDLED = re.compile(r"(.+?), node_error_handler, \d+")
_MOST_TRIGGERS_TRIED, _MOST_NODES_TRIED = 3, 8
_ORDER = ("interrupt", "answer", "error")
_CALLED = re.compile(rf"~{_PULL}, ([^,]+)")


@dataclass(eq=False)
class Task:
    id: str
    path: str
    node: str | None = None
    # Why `node` is a guess.
    inferred: str | None = None
    rows: list[WriteRow] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        return any(row.channel not in channels.INCIDENTS for row in self.rows)

    @property
    def answers_taken(self) -> int:
        """By a finished task. Each answer uses up a position before those of its results.

        The saver keeps only the last question, and the answers that came before it.
        """
        results = (row.position for row in self.rows if row.channel not in channels.INCIDENTS)
        return min(results, default=0)

    def row(self, channel: str) -> WriteRow | None:
        return next((row for row in self.rows if row.channel == channel), None)


def tasks_of(rows: Iterable[WriteRow], start: Outline, ran: list[str]) -> list[Task]:
    """In the order in which LangGraph applies their writes. `ran` lists nodes known to have run."""
    by_id: dict[str, Task] = {}
    for row in sorted(rows, key=lambda row: row.position):
        task = by_id.setdefault(row.task, Task(row.task, ""))
        task.path = task.path or row.path
        task.rows.append(row)
    pathless = [
        each for each in by_id.values() if not each.path and each.id != channels.CALLER_TASK
    ]
    if pathless:
        waiting = {task.id.replace("-", ""): task for task in pathless}
        for task_id, path in _paths_by_id(pathless[0].rows[0], start, ran):
            if task_id in waiting:
                waiting.pop(task_id).path = path
                if not waiting:
                    break
    for task in by_id.values():
        task.node = "Command" if task.id == channels.CALLER_TASK else _node_at(task.path, start)
    _name_by_elimination(list(by_id.values()), list(dict.fromkeys([*ran, *start.next_nodes])))
    # A called task writes only its result, which its caller has waited for.
    return sorted(
        by_id.values(), key=lambda task: (not task.row(channels.RETURN), task.path, task.id)
    )


def _paths_by_id(row: WriteRow, start: Outline, ran: list[str]) -> Iterator[tuple[str, str]]:
    """The id and path of each task that could have started from a checkpoint, likeliest first."""

    def ids_of(node: str, path: str, *parts: str | tuple[str, ...]) -> Iterator[tuple[str, str]]:
        namespace = f"{row.namespace}|{node}" if row.namespace else node
        ids = task_ids(row.checkpoint, namespace, str((start.step or 0) + 1), node, *parts)
        return ((each, path) for each in ids)

    nodes = list(dict.fromkeys([*ran, *start.triggered]))
    for node in nodes:
        joins = [name for name in start.joins if name.endswith(f":{node}")]
        triggers = [node] if node == channels.START else sorted([channels.TRIGGER + node, *joins])
        yield from ids_of(node, f"~{_PULL}, {node}", _PULL, tuple(triggers))
    for number, node in enumerate(start.sent_to):
        yield from ids_of(node, f"~{_PUSH}, {number:010}", _PUSH, str(number))
    # In JavaScript and in early versions, an id names only the channels that set the node off.
    for count in range(1, _MOST_TRIGGERS_TRIED + 1):
        for node in nodes:
            own = (name for name in start.routing if name.endswith(f":{node}"))
            candidates = sorted([*own, *start.just_ran[:_MOST_NODES_TRIED]])
            for chosen in combinations(candidates, count):
                yield from ids_of(node, f"~{_PULL}, {node}", _PULL, chosen)


def _node_at(path: str, start: Outline) -> str | None:
    if handled := _HANDLED.fullmatch(path):
        return f"error handler of {_node_at(handled[1], start) or 'a task'}"
    if pulled := _PULLED.fullmatch(path):
        return pulled[1]
    if (pushed := _PUSHED.match(path)) and int(pushed[1]) < len(start.sent_to):
        return start.sent_to[int(pushed[1])]
    called = _CALLED.search(path)
    return f"task of {called[1]}" if called else None


def _name_by_elimination(tasks: list[Task], candidates: list[str]) -> None:
    named = {task.node for task in tasks}
    left = [node for node in candidates if node not in named]
    for task in tasks if left else ():
        if task.node is None:
            task.node = " or ".join(left)
            task.inferred = "the file does not say which node ran this task" if left[1:] else None


def incident_records(tasks: list[Task], read: Callable[[WriteRow], Json]) -> list[JsonObject]:
    """Interrupts, answers and errors. Those that are still open come last, and set the status."""
    earlier: list[JsonObject] = []
    closed: list[JsonObject] = []
    answers: list[JsonObject] = []
    still_open: list[JsonObject] = []
    # The tasks whose last answer is not among their own rows.
    answered_again: list[JsonObject] = []
    for task in tasks:
        about = without_nulls({"node": task.node, "task": task.id, "inferred": task.inferred})
        rows = [row for row in task.rows if row.channel in (channels.INTERRUPT, channels.ERROR)]
        # The later row is what became of the task in the end.
        rows.sort(key=lambda row: row.rowid)
        for row in rows:
            is_open = row is rows[-1] and not task.is_finished
            found = [{**record, **about} for record in _incidents(row, read(row))]
            (still_open if is_open else closed).extend(found)
        if task.id != channels.CALLER_TASK and (resumed := task.row(channels.RESUME)):
            given = [{"type": "answer", "value": each, **about} for each in _listed(read(resumed))]
            if len(given) < task.answers_taken:
                earlier += given
                answered_again.append(about)
            else:
                answers += given
    for task in tasks if not answers else ():
        if task.id == channels.CALLER_TASK and (resumed := task.row(channels.RESUME)):
            about = answered_again[0] if len(answered_again) == 1 else {}
            answers.append({"type": "answer", "value": read(resumed), **about})
    ordered = sorted([*closed, *answers], key=lambda each: _ORDER.index(each["type"]))
    return earlier + ordered + sorted(still_open, key=lambda each: _ORDER.index(each["type"]))


def _incidents(row: WriteRow, value: Json) -> list[JsonObject]:
    if row.channel == channels.ERROR:
        return [{"type": "error", "value": value}]
    return [
        {"type": "interrupt", "value": each["value"], "id": lenient(each, "id", str)}
        if type(each) is dict and "value" in each
        else {"type": "interrupt", "value": each}
        for each in _listed(value)
    ]


def _listed(value: Json) -> list[Json]:
    return value if type(value) is list else [value]
