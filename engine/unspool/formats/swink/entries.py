"""Messages as files hold them. Each checkpoint repeats the last, so each is read only once."""

import json
from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.model.message import Message
from unspool.model.problem import Severity
from unspool.model.saved_messages import open_envelope, read_envelope, read_message
from unspool.model.saved_shapes import UnknownName, message_faults
from unspool.values.codec import dumps
from unspool.values.types import Json


class Trouble(NamedTuple):
    line: int | None
    text: str
    severity: Severity = "warning"


class Entry(NamedTuple):
    record: Json
    is_custom: bool
    # The same for messages that differ only in `cache_hint`, which swink moves at every turn.
    identity: int
    # None if the record cannot be read; `faults` then says why.
    message: Message | None
    faults: tuple[BadRecord, ...]

    @property
    def is_reply(self) -> bool:
        return self.message is not None and self.message.role == "assistant"

    def troubles(self, line: int | None, refusal: str) -> list[Trouble]:
        """What swink makes of a message that is shown all the same. `refusal` says what it does."""
        if self.is_custom:
            text = "a restore drops this custom message: {}"
            return [Trouble(line, text.format(fault)) for fault in self.faults]
        if not (self.faults and self.message):
            return []
        causes = "; ".join(map(str, self.faults))
        only_new = all(isinstance(fault, UnknownName) for fault in self.faults)
        return [refused(line, (UnknownName if only_new else BadRecord)(causes), refusal)]


def refused(line: int | None, fault: BadRecord, refusal: str) -> Trouble:
    if isinstance(fault, UnknownName):
        return Trouble(line, f"{fault}, so swink 0.12 {refusal}")
    return Trouble(line, f"{fault}, so swink {refusal}", "error")


class EntryPool:
    def __init__(self) -> None:
        self._entries: dict[tuple[bool, str], Entry] = {}
        self._identities: dict[tuple[bool, str], int] = {}

    def entry(self, record: Json, *, is_custom: bool) -> Entry:
        key = plain = (is_custom, text_of(record))
        if key not in self._entries:
            if not is_custom and type(record) is dict and "cache_hint" in record:
                plain = (False, text_of({k: v for k, v in record.items() if k != "cache_hint"}))
            identity = self._identities.setdefault(plain, len(self._identities))
            read = _read_custom if is_custom else _read_spoken
            self._entries[key] = Entry(record, is_custom, identity, *read(record))
        return self._entries[key]


def text_of(record: Json) -> str:
    """Text that is equal for equal JSON."""
    try:
        return json.dumps(record, sort_keys=True, check_circular=False)
    except (ValueError, RecursionError):
        return dumps(record)


def _read_spoken(record: Json) -> tuple[Message | None, tuple[BadRecord, ...]]:
    try:
        return read_message(record), tuple(message_faults(record))
    except BadRecord as error:
        return None, (error.with_traceback(None),)


def _read_custom(record: Json) -> tuple[Message, tuple[BadRecord, ...]]:
    try:
        open_envelope(record)
    except BadRecord as error:
        return read_envelope(record), (error,)
    return read_envelope(record), ()
