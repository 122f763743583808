"""The interface between unspool and a log format. docs/writing-a-format.md teaches it.

What `__all__` lists is public, as is `unspool.adapter.testing`. The other submodules serve the
built-in formats, and may change.
"""

from unspool.adapter import chat
from unspool.adapter.forks import Draft, Forks, Restoration, Restores, Written
from unspool.adapter.format import CERTAIN, LIKELY, Access, Format, Lists
from unspool.adapter.reader import Context, Listing, Reader
from unspool.adapter.threads import ThreadView, ThreadWriter
from unspool.errors import BadRecord, Refusal
from unspool.model.message import Message, ToolCall
from unspool.model.request import Request
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.sources.sample import Sample
from unspool.values.fields import lenient, optional, required

__all__ = [
    "CERTAIN",
    "LIKELY",
    "Access",
    "BadRecord",
    "Context",
    "Description",
    "Doc",
    "Draft",
    "Forks",
    "Format",
    "Listing",
    "Lists",
    "Message",
    "Reader",
    "Refusal",
    "Request",
    "Restoration",
    "Restores",
    "Sample",
    "ThreadView",
    "ThreadWriter",
    "ToolCall",
    "Written",
    "chat",
    "kinds",
    "lenient",
    "optional",
    "required",
]
