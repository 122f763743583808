"""A real PostgreSQL server for the tests, on a socket in a temporary folder and on no TCP port."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote

import pytest

from support import wait_until

PASSWORD = "s3cret/@:? %word"
TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
SOCKET = ".s.PGSQL.5432"
_SETTINGS = {
    "listen_addresses": "",
    "port": "5432",
    "fsync": "off",
    "autovacuum": "off",
    "shared_buffers": "16MB",
    "lc_messages": "C",
}


def _programs():
    """The folder of the server's programs. Debian keeps it off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(installed, key=lambda each: float(each.parts[-3]), default=None)
    return newest and newest.parent


class Server:
    """`admin` needs no password. `reader` has `PASSWORD`, and may only read."""

    def __init__(self, programs, folder):
        self.folder = folder
        self._programs = programs
        self._numbers = count()
        self._options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            self._options["user"] = "nobody"
        initdb = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "admin",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(initdb, check=True, capture_output=True, **self._options)
        (folder / "data/pg_hba.conf").write_text(
            "local all admin trust\nlocal all all scram-sha-256\n"
        )

    def start(self):
        import psycopg

        def is_up():
            assert self._process.poll() is None, (self.folder / "log").read_text()
            with suppress(psycopg.OperationalError):
                return self.execute("postgres", "SELECT 1")

        settings = [f"--{name}={value}" for name, value in _SETTINGS.items()]
        command = [self._programs / "postgres", "-D", "data", "-k", self.folder, *settings]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        wait_until(is_up)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def url(self, database, credentials="admin", folder=None):
        return f"postgresql://{credentials}@/{database}?host={folder or self.folder}"

    def execute(self, database, statement, *values):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description is not None else None

    def prepare(self):
        from langgraph.checkpoint.postgres import PostgresSaver

        self.execute("postgres", f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'")
        self.execute("postgres", "CREATE DATABASE saver")
        with PostgresSaver.from_conn_string(self.url("saver")) as saver:
            saver.setup()
        self.execute("saver", f"GRANT SELECT ON {', '.join(TABLES)} TO reader")

    def new_database(self, template="saver"):
        name = f"runs{next(self._numbers)}"
        self.execute("postgres", f"CREATE DATABASE {name} TEMPLATE {template}")
        return Database(self, name)


class Database:
    def __init__(self, server, name):
        self.server, self.name = server, name
        self.admin_url = server.url(name)
        self.url = self.url_at(server.folder)
        # How unspool shows `url`.
        self.shown = server.url(name, "reader")

    def url_at(self, folder, password=PASSWORD):
        return self.server.url(self.name, f"reader:{quote(password, '')}", folder)

    def execute(self, statement, *values):
        return self.server.execute(self.name, statement, *values)

    def rows(self):
        """Every row with the transaction that wrote it, so that an update to itself shows too."""
        queries = (f"SELECT xmin::text, {table}::text FROM {table}" for table in TABLES)
        return set(self.execute(" UNION ALL ".join(queries)))

    @contextmanager
    def running(self, builder, **options):
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver

        with psycopg.connect(self.admin_url, autocommit=True) as connection:
            yield builder.compile(checkpointer=PostgresSaver(connection, **options))

    def copy_thread(self, thread, copies):
        """Adds the threads `copy-1` and on, which all count as newer than the original."""
        newer = "'f' || lpad(n::text, 6, '0') || "
        ids = f"{newer} checkpoint_id"
        rest = {
            "checkpoints": f"{ids}, {newer} parent_checkpoint_id, type, checkpoint, metadata",
            "checkpoint_blobs": "channel, version, type, blob",
            "checkpoint_writes": f"{ids}, task_id, idx, channel, type, blob, task_path",
        }
        for table, columns in rest.items():
            self.execute(
                f"INSERT INTO {table} SELECT 'copy-' || n, checkpoint_ns, {columns} "
                f"FROM {table}, generate_series(1, %s::int) AS n WHERE thread_id = %s",
                *(copies, thread),
            )
        self.execute(f"ANALYZE {', '.join(TABLES)}")


@contextmanager
def running_server():
    pytest.importorskip("psycopg")
    pytest.importorskip("langgraph.checkpoint.postgres")
    if (programs := _programs()) is None:
        pytest.skip("PostgreSQL's server is not installed")
    # Not under pytest's own folder: a socket's path must be short, and open to the server's user.
    with tempfile.TemporaryDirectory(prefix="unspool-pg-") as folder:
        server = Server(programs, Path(folder))
        try:
            server.start()
            server.prepare()
            yield server
        finally:
            server.stop()


class Relay:
    """Stands between a client and the server, as a network that can stall or go down."""

    def __init__(self, server, folder):
        self.folder = folder
        self.is_down = False
        self.flowing = threading.Event()
        self.flowing.set()
        # Set while something that the client sent is held back.
        self.holding = threading.Event()
        # The network goes down when the client sends this.
        self.fails_at = None
        self._target = str(server.folder / SOCKET)
        self._sockets = []
        self._listener = socket.create_server(str(folder / SOCKET), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def go_down(self):
        self.is_down = True
        while self._sockets:
            with suppress(OSError, IndexError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.flowing.set()
        self.go_down()
        with suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                if self.is_down:
                    client.close()
                    continue
                server = socket.socket(socket.AF_UNIX)
                server.connect(self._target)
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self.fails_at and self.fails_at in data:
                    self.go_down()
                if not self.flowing.is_set():
                    self.holding.set()
                    self.flowing.wait()
                    self.holding.clear()
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)
