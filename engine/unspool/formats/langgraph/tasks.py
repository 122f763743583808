"""The tasks that started from a checkpoint: their nodes, writes, interrupts and errors.

A task is one run of one node. The saver keeps only its writes, under the checkpoint it began at.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations

import xxhash

from unspool.adapter import BadRecord, lenient
from unspool.errors import SourceError
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.blobs import Decoder
from unspool.formats.langgraph.checkpoints import (
    SHOWN_BYTES,
    Checkpoint,
    CheckpointInfo,
    Namespace,
    branch_id,
)
from unspool.formats.langgraph.database import Database, Position, WriteRow
from unspool.formats.langgraph.objects import Decoded, opaque, type_names
from unspool.values.fields import without_nulls
from unspool.values.types import Json, JsonObject

_PULL, _PUSH = "__pregel_pull", "__pregel_push"
# Task paths: a node started by an edge, by a `Send`, an error handler, and a `@task` call.
_PULLED = re.compile(rf"(?:~~\d+)?~{_PULL}, (.+)")
_PUSHED = re.compile(rf"~{_PUSH}, (\d{{1,10}})(?:,|$)")
_HANDLED = re.compile(r"(.+?), node_error_handler, \d+")
_CALLED = re.compile(rf"~{_PULL}, ([^,]+)")
_MOST_TRIGGERS_TRIED, _MOST_NODES_TRIED = 3, 8
_INCIDENT_ORDER = ("interrupt", "answer", "error")


@dataclass(eq=False)
class Task:
    """One run of one node, with its rows of `writes`."""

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
        """How many answers to interrupts a finished task has used.

        Each takes an `idx` before those of the results. The saver keeps only the last question, and
        the answers that came before it.
        """
        results = (row.idx for row in self.rows if row.channel not in channels.INCIDENTS)
        return min(results, default=0)

    def row(self, channel: str) -> WriteRow | None:
        return next((row for row in self.rows if row.channel == channel), None)


def _tasks_of(rows: Iterable[WriteRow], start: CheckpointInfo, ran: list[str]) -> list[Task]:
    """The tasks behind these rows, in the order in which LangGraph applies their writes.

    `ran` lists the nodes that are known to have run.
    """
    by_id: dict[str, Task] = {}
    for row in sorted(rows, key=lambda row: row.idx):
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


def _paths_by_id(row: WriteRow, start: CheckpointInfo, ran: list[str]) -> Iterator[tuple[str, str]]:
    """The id and path of each task that could have started from a checkpoint, likeliest first."""

    def ids_of(node: str, path: str, *parts: str | tuple[str, ...]) -> Iterator[tuple[str, str]]:
        namespace = f"{row.namespace}|{node}" if row.namespace else node
        ids = _task_ids(row.checkpoint, namespace, str((start.step or 0) + 1), node, *parts)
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


def _node_at(path: str, start: CheckpointInfo) -> str | None:
    """The node that a task path names."""
    if handled := _HANDLED.fullmatch(path):
        return f"error handler of {_node_at(handled[1], start) or 'a task'}"
    if pulled := _PULLED.fullmatch(path):
        return pulled[1]
    if (pushed := _PUSHED.match(path)) and int(pushed[1]) < len(start.sent_to):
        return start.sent_to[int(pushed[1])]
    called = _CALLED.search(path)
    return f"task of {called[1]}" if called else None


def _name_by_elimination(tasks: list[Task], candidates: list[str]) -> None:
    """Give each task without a node the candidates that no other task has."""
    named = {task.node for task in tasks}
    left = [node for node in candidates if node not in named]
    for task in tasks if left else ():
        if task.node is None:
            task.node = " or ".join(left)
            task.inferred = "the file does not say which node ran this task" if left[1:] else None


def _incident_records(tasks: list[Task], read: Callable[[WriteRow], Json]) -> list[JsonObject]:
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
        rows.sort(key=lambda row: row.position)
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
    ordered = sorted([*closed, *answers], key=lambda each: _INCIDENT_ORDER.index(each["type"]))
    return (
        earlier + ordered + sorted(still_open, key=lambda each: _INCIDENT_ORDER.index(each["type"]))
    )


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


def _task_ids(checkpoint_id: str, *parts: str | tuple[str, ...]) -> Iterator[str]:
    """A task's id, without hyphens, as each of LangGraph's implementations computes it.

    In a file without `task_path`, the id is all that ties a write to its node.
    """
    try:
        checkpoint = uuid.UUID(checkpoint_id)
        joined = checkpoint.bytes + "".join("".join(part) for part in parts).encode()
    except ValueError:
        return
    yield xxhash.xxh3_128_hexdigest(joined)
    # Python until 0.2.
    yield hashlib.sha1(joined, usedforsecurity=False).hexdigest()[:32]
    # JavaScript.
    yield uuid.uuid5(checkpoint, json.dumps(parts, separators=(",", ":"), ensure_ascii=False)).hex


class Writes:
    """The tasks that started from one checkpoint. Their values are decoded on first use."""

    def __init__(
        self,
        database: Database,
        decoder: Decoder,
        tasks: list[Task],
        spaces: Mapping[str, Namespace],
    ) -> None:
        self.tasks = tasks
        self._spaces = spaces
        self._subgraph_writes: dict[str, bytes] = {}
        self.problems: list[str] = []
        self._database = database
        self._decoder = decoder
        self._decoded: dict[Position, Decoded] = {}

    def decoded(self, row: WriteRow) -> Decoded:
        if row.position not in self._decoded:
            try:
                value = self._decoder.decode(self._database.value(row))
            except (BadRecord, SourceError) as error:
                self.problems.append(f"{row.label} is damaged: {error}")
                value = Decoded(opaque("damaged"), {})
            self._decoded[row.position] = value
        return self._decoded[row.position]

    def subgraph_of(self, task: Task, around: str) -> str | None:
        """The thread of the subgraph that a task of the namespace `around` ran, if it ran one."""
        space = self._spaces.get("|".join(filter(None, (around, f"{task.node}:{task.id}"))))
        return None if space is None else branch_id(space.thread, space.name)

    def came_from_subgraph(self, task: Task, message_id: str) -> bool:
        """Whether a subgraph of the task wrote this message first, and has counted its tokens."""
        called = (each for name, each in self._spaces.items() if f":{task.id}" in name)
        rows = (row for each in called for held in each.writes.values() for row in held.values())
        if task.id not in self._subgraph_writes:
            with suppress(SourceError):
                written = (self._database.value(row).data for row in rows)
                self._subgraph_writes[task.id] = b"".join(written)
        return message_id.encode(errors="replace") in self._subgraph_writes.get(task.id, b"")

    def incidents(self) -> list[JsonObject]:
        """Records for the interrupts, answers and errors."""
        if not any(row.channel in channels.INCIDENTS for task in self.tasks for row in task.rows):
            return []
        return _incident_records(self.tasks, lambda row: self.decoded(row).value)

    def pending(self) -> list[JsonObject]:
        """Records for the results of finished tasks that no checkpoint has applied."""
        return [
            without_nulls(
                {"type": "pending", "node": task.node, "task": task.id, "inferred": task.inferred}
            )
            | self.shown(task, whole=True)
            for task in self.tasks
            if task.is_finished and task.node is not None
        ]

    def shown(self, task: Task, *, whole: bool = False) -> JsonObject:
        """A task's writes as it made them, before any reducer."""
        rows = [row for row in task.rows if whole or row.size <= SHOWN_BYTES]
        rows = [
            row for row in rows if channels.is_state(row.channel) or row.channel == channels.RETURN
        ]
        rows = [row for row in rows if not row.channel == task.node == self.decoded(row).value]
        return {
            "writes": [[row.channel, self.decoded(row).value] for row in rows],
            "types": {
                pointer: name
                for row in (rows if whole else ())
                for pointer, name in type_names(
                    {row.channel: self.decoded(row).types}, (row.channel,)
                )
            },
        }

    def tail(self) -> list[JsonObject]:
        """The steps after a checkpoint that has no child."""
        records = [*self.incidents(), *self.pending()]
        if records and self.problems:
            records[0]["problems"] = self.problems
        return records


def writes_of(
    checkpoint: Checkpoint | None,
    space: Namespace,
    database: Database,
    decoder: Decoder,
    ran: list[str],
) -> Writes:
    """The writes of the tasks that started from `checkpoint`."""
    rows = space.writes.get(checkpoint.id, {}).values() if checkpoint else ()
    return Writes(
        database,
        decoder,
        _tasks_of(rows, checkpoint.info, ran) if checkpoint else [],
        space.of_thread,
    )
