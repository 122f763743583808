import os
import tempfile
from pathlib import Path

import pytest

from formats.langgraph.postgres_server import Relay, running_server


@pytest.fixture(scope="session")
def postgres():
    with pytest.MonkeyPatch.context() as monkeypatch:
        # They could send a connection to another server.
        for name in [name for name in os.environ if name.startswith("PG")]:
            monkeypatch.delenv(name)
        with running_server() as server:
            yield server


@pytest.fixture
def database(postgres):
    """A new database with the saver's tables and no thread."""
    made = postgres.new_database()
    yield made
    postgres.execute("postgres", f"DROP DATABASE {made.name} WITH (FORCE)")


@pytest.fixture
def relay(postgres):
    with tempfile.TemporaryDirectory(prefix="unspool-relay-") as folder:
        relay = Relay(postgres, Path(folder))
        yield relay
        relay.close()
