"""A fork that the user sends to a database by its URL, where it becomes a new thread."""

from dataclasses import dataclass
from functools import partial

from unspool.adapter.servers import OnServers
from unspool.branching.fork import ForkDraft, PlannedFork
from unspool.branching.preview import check_reads_back
from unspool.errors import Refusal, UnspoolError
from unspool.replay.faults import explain_fault
from unspool.slices import finish
from unspool.sources.postgres import CommitUnknown, Postgres
from unspool.sources.url import DatabaseUrl
from unspool.workspace.registry import format_named


@dataclass(frozen=True)
class ServerForkPlan(PlannedFork):
    """A fork that has been checked, and the database for it. Only `save` connects to that."""

    path: DatabaseUrl
    format: OnServers

    def save(self) -> None:
        """Add the thread in one transaction. Ask the user first."""
        database = Postgres(self.path)
        try:
            database.write(partial(self.format.insert_fork, written=self.written))
        except CommitUnknown as error:
            outcome = f"the thread '{self.written.id}' is either there in full or not at all"
            raise Refusal(f"{self.path}: {error}; {outcome}") from None
        except Exception as error:
            raise Refusal(f"{self.path}: {_nothing_written(error, self.drafted)}") from None
        finally:
            database.close()


def plan_server_fork(drafted: ForkDraft, url: DatabaseUrl) -> ServerForkPlan:
    name = drafted.request.to
    if not isinstance(format := format_named(name), OnServers):
        raise Refusal(f"{url}: a database takes only a LangGraph fork, and this is {name}")
    try:
        written = format.write_server_fork(drafted.draft, str(url))
    except UnspoolError:
        raise
    except Exception as error:
        raise Refusal(_nothing_written(error, drafted)) from None
    expected = (written.id, written.state, written.messages or ())
    finish(check_reads_back(written.data, "fork", name, *expected))
    return ServerForkPlan(drafted, url, written, format)


def _nothing_written(error: Exception, drafted: ForkDraft) -> str:
    cause = error if isinstance(error, UnspoolError) else explain_fault(error, drafted.request.to)
    return f"nothing was written: {cause}"
