"""What the reader tells the fold and the description about a step."""

from typing import Literal, NamedTuple

from unspool.formats.tirea.runtime import Run
from unspool.values.types import Json


class Note(NamedTuple):
    # A snapshot's or restore's record is the thread without its two lists.
    part: Literal["message", "patch", "snapshot", "restore"]
    inferred: str | None = None
    # Why the record, which is then its text, is not JSON.
    unreadable: str | None = None
    # The run record of the run whose last step this is.
    ending: Run | None = None

    # A patch: the call that it seems to come from, and what stood where each op sets a subtree.
    call_id: str | None = None
    replaced: tuple[tuple[int, Json], ...] = ()

    # A patch with no time of its own: that of the message before it, if later than its clue's.
    not_before: int | None = None
    # A message: it is the first, or the last, of those whose patches are gone.
    loses_state: bool = False
    reaches_base: bool = False
    # The state's `__run` tells how the run stands here, because no later patch does.
    reads_status: bool = False

    # A snapshot or restore: the patches erased, and the commits that were never seen.
    erased: int = 0
    missed: int = 0
    # A restore: how many messages stay, and the step that it went back to.
    kept: int = 0
    target: int | None = None


MESSAGE = Note("message")
