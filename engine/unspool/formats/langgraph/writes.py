"""The rows of `writes` that hang on one checkpoint."""

from collections.abc import Mapping
from contextlib import suppress

from unspool.errors import BadRecord, SourceError
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.blobs import Decoder
from unspool.formats.langgraph.checkpoint import SHOWN_BYTES
from unspool.formats.langgraph.database import Database, WriteRow
from unspool.formats.langgraph.tasks import Task, incident_records, tasks_of
from unspool.formats.langgraph.tree import Namespace, Node
from unspool.formats.langgraph.typed import Decoded, opaque, type_names
from unspool.values.fields import without_nulls
from unspool.values.types import JsonObject


class Writes:
    """Values are decoded as they are needed."""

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
        self._decoded: dict[int, Decoded] = {}

    def decoded(self, row: WriteRow) -> Decoded:
        if row.rowid not in self._decoded:
            try:
                value = self._decoder.decode(self._database.written(row.rowid))
            except (BadRecord, SourceError) as error:
                where = f"row {row.rowid} of 'writes' (channel '{row.channel}')"
                self.problems.append(f"{where} is damaged: {error}")
                value = Decoded(opaque("damaged"), {})
            self._decoded[row.rowid] = value
        return self._decoded[row.rowid]

    def came_from_subgraph(self, task: Task, message_id: str) -> bool:
        """Whether a subgraph that the task called wrote this message first, and so paid for it."""
        called = (each for name, each in self._spaces.items() if f":{task.id}" in name)
        rows = (row for each in called for held in each.writes.values() for row in held.values())
        if task.id not in self._subgraph_writes:
            with suppress(SourceError):
                written = (self._database.written(row.rowid).data for row in rows)
                self._subgraph_writes[task.id] = b"".join(written)
        return message_id.encode(errors="replace") in self._subgraph_writes.get(task.id, b"")

    def incidents(self) -> list[JsonObject]:
        if not any(row.channel in channels.INCIDENTS for task in self.tasks for row in task.rows):
            return []
        return incident_records(self.tasks, lambda row: self.decoded(row).value)

    def pending(self) -> list[JsonObject]:
        """The results of finished tasks, which no checkpoint has taken in."""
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


def writes_on(
    node: Node | None, space: Namespace, database: Database, decoder: Decoder, ran: list[str]
) -> Writes:
    rows = space.writes.get(node.id, {}).values() if node else ()
    return Writes(
        database, decoder, tasks_of(rows, node.outline, ran) if node else [], space.of_thread
    )
