"""What `unspool run` tells the agent's process, for its `Recorder` and its `unspool.tool`s."""

import json
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from unspool.errors import BadRecord
from unspool.values.codec import dumps, loads
from unspool.values.types import JsonObject

VARIABLE = "UNSPOOL_RUN"


class SharedRun(NamedTuple):
    proxy: str
    log: Path
    thread: str
    masked: list[str]

    def to_text(self) -> str:
        return json.dumps(self._asdict() | {"log": str(self.log)})

    def send(self, route: str, message: JsonObject) -> JsonObject | None:
        """The proxy's answer; None if it has gone."""
        from http.client import HTTPConnection, HTTPException  # Slow to import.

        proxy = urlsplit(self.proxy)
        connection = HTTPConnection(proxy.netloc)
        try:
            connection.request("POST", f"{proxy.path}/{route}", dumps(message).encode())
            answer: JsonObject = loads(connection.getresponse().read())
            return answer
        except (OSError, HTTPException, BadRecord):
            return None
        finally:
            connection.close()


def shared_run() -> SharedRun | None:
    """None unless this process was started by `unspool run`, `rerun` or `replay`."""
    if not (text := os.environ.get(VARIABLE)):
        return None
    told = json.loads(text)
    return SharedRun(told["proxy"], Path(told["log"]), told["thread"], told["masked"])
