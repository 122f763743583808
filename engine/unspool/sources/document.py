"""Line numbers inside a file that is one JSON object."""

import json
import re
from dataclasses import dataclass, field

from unspool.errors import BadRecord
from unspool.values.codec import EXACT_DECODER, TOO_DEEP, explain
from unspool.values.types import Json, JsonObject

_SPACE = re.compile(r"[ \t\r\n]*")


@dataclass
class Document:
    """An object, with the line of each member and of each item of its array members.

    When the text is damaged, `value` holds every whole member and item before the damage.
    """

    value: JsonObject = field(default_factory=dict)
    member_lines: dict[str, int] = field(default_factory=dict)
    item_lines: dict[str, list[int]] = field(default_factory=dict)
    # The line and cause of the damage.
    damage: tuple[int, str] | None = None


def read_document(data: bytes, *, list_key: str | None = None) -> Document:
    """With `list_key`, a file that is one array is read as an object with that one member."""
    document = Document()
    try:
        text, undecodable = data.decode(), None
    except UnicodeDecodeError as error:
        text, undecodable = data[: error.start].decode(), "not UTF-8"
    scanner = _Scanner(text)
    try:
        scanner.read(document, list_key)
    except json.JSONDecodeError as error:
        line = text.count("\n") + 1 if undecodable else error.lineno
        error.lineno = 1
        document.damage = (line, undecodable or explain(error))
    except RecursionError:
        document.damage = (scanner.line(), TOO_DEEP)
    except BadRecord as error:
        document.damage = (scanner.line(), str(error))
    return document


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = self._counted_to = 0
        self._line = 1

    def line(self) -> int:
        self._skip_space()
        self._line += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._line

    def read(self, document: Document, list_key: str | None) -> None:
        if list_key is not None and self._takes("["):
            self._read_items(document, list_key)
        else:
            self._read_object(document)
        self._skip_space()
        if self._at < len(self._text):
            raise json.JSONDecodeError("Extra data", self._text, self._at)

    def _read_object(self, document: Document) -> None:
        self._expect("{")
        more = not self._takes("}")
        while more:
            line, key = self.line(), self._value()
            if type(key) is not str:
                raise json.JSONDecodeError("Expecting a key", self._text, self._at)
            self._expect(":")
            document.member_lines[key] = line
            if self._takes("["):
                self._read_items(document, key)
            else:
                document.value[key] = self._value()
            more = self._continues("}")

    def _read_items(self, document: Document, key: str) -> None:
        items = document.value[key] = []
        lines = document.item_lines[key] = []
        more = not self._takes("]")
        while more:
            line = self.line()
            items.append(self._value())
            lines.append(line)
            more = self._continues("]")

    def _value(self) -> Json:
        self._skip_space()
        value, self._at = EXACT_DECODER.raw_decode(self._text, self._at)
        return value

    def _continues(self, closer: str) -> bool:
        if self._takes(","):
            return True
        self._expect(closer)
        return False

    def _expect(self, mark: str) -> None:
        if not self._takes(mark):
            raise json.JSONDecodeError(f"Expecting '{mark}'", self._text, self._at)

    def _takes(self, mark: str) -> bool:
        self._skip_space()
        found = self._text.startswith(mark, self._at)
        self._at += found
        return found

    def _skip_space(self) -> None:
        space = _SPACE.match(self._text, self._at)
        assert space is not None
        self._at = space.end()
