"""The rows of `writes` that hang on one checkpoint."""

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

    def __init__(self, database: Database, decoder: Decoder, tasks: list[Task]) -> None:
        self.tasks = tasks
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
    return Writes(database, decoder, tasks_of(rows, node.outline, ran) if node else [])
