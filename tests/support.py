"""Helpers that many tests share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from unspool.workspace.log import Log
from unspool.workspace.workspace import Workspace

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures" / "logs"
UNSPOOL = [sys.executable, "-m", "unspool_tui"]
PATIENCE_SECONDS = int(os.environ.get("UNSPOOL_TEST_PATIENCE", "60"))


def canonical(value):
    """Text that is equal only for the same JSON: it tells 1, 1.0 and true apart."""
    return json.dumps(value, sort_keys=True, indent=1)


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_lines(path, records):
    path.write_text(as_lines(records), encoding="utf-8")
    return path


def append_lines(path, records):
    with path.open("a", encoding="utf-8") as file:
        file.write(as_lines(records))


def replace_by_rename(path, data):
    staged = path.with_name(f".{path.name}.tmp")
    staged.write_bytes(data if isinstance(data, bytes) else data.encode())
    staged.replace(path)


def header(thread_id="t", state=None, **keys):
    state = {} if state is None else state
    return {"unspool": 1, "type": "thread", "id": thread_id, "state": state, **keys}


def patch(*ops, **keys):
    return {"type": "patch", "ops": list(ops), **keys}


def put(pointer, value, **keys):
    return patch({"op": "add", "path": pointer, "value": value}, **keys)


def say(role, content, **keys):
    return {"type": "message", "role": role, "content": content, **keys}


def call(call_id, name, **arguments):
    return say("assistant", "", tool_calls=[{"id": call_id, "name": name, "arguments": arguments}])


def wait_until(condition, pause=lambda: time.sleep(0.01)):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        pause()
    return result


def run_cli(*arguments, **options):
    """The real command in a process of its own."""
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    options.setdefault("encoding", "utf-8")
    command = [*UNSPOOL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=PATIENCE_SECONDS, **options)


def json_rows(result):
    return [json.loads(line) for line in result.stdout.split("\n") if line]


class Following:
    """Sources being followed. `log` grows each time `until` is called."""

    def __init__(self, paths, format=None):
        self.workspace = Workspace(format, follow=True)
        self.log = Log(self.workspace, list(paths))
        for path in paths:
            self.workspace.add(path)
        self.workspace.run()

    def lines_read(self, path):
        group, _ = self.log.workspace._scheduler.feeds.get(str(path), (None, None))
        return group.context.store.line_count(str(path)) if group else 0

    def until(self, condition):
        return wait_until(condition, self._catch_up)

    def _catch_up(self):
        self.workspace.wait()
        self.workspace.look()
        self.workspace.run()
