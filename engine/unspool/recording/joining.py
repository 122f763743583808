"""What `unspool run` tells the agent's process, for its `Recorder` and its `unspool.tool`s."""

import json
import os
from pathlib import Path
from typing import NamedTuple

VARIABLE = "UNSPOOL_RUN"


class SharedRun(NamedTuple):
    proxy: str
    log: Path
    thread: str
    masked: list[str]

    def to_text(self) -> str:
        return json.dumps(self._asdict() | {"log": str(self.log)})


def shared_run() -> SharedRun | None:
    """None unless this process was started by `unspool run`, `rerun` or `replay`."""
    if not (text := os.environ.get(VARIABLE)):
        return None
    told = json.loads(text)
    return SharedRun(told["proxy"], Path(told["log"]), told["thread"], told["masked"])
