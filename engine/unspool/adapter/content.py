"""For `Description.blocks` and `Doc.touch_file`: readable content, and events of files."""

from unspool.model.content import Block, Checklist, Code, Command, Diff, Output, Prose, Task
from unspool.model.files import Deleted, Edited, FileEvent, Ran, Read, Replacement, Wrote

__all__ = [
    "Block",
    "Checklist",
    "Code",
    "Command",
    "Deleted",
    "Diff",
    "Edited",
    "FileEvent",
    "Output",
    "Prose",
    "Ran",
    "Read",
    "Replacement",
    "Task",
    "Wrote",
]
