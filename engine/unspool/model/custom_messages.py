"""An application's own messages, and how to get them back from a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from unspool.errors import BadRecord
from unspool.model.saved_messages import open_envelope
from unspool.values.equality import clone
from unspool.values.preview import preview
from unspool.values.types import Json


@dataclass(frozen=True)
class CustomMessage:
    """A message that the model does not see. It can be saved if `data` is plain JSON."""

    type_name: str
    data: Any = None


class CustomMessageRegistry:
    """The application's decoders, by type name."""

    def __init__(self) -> None:
        self._decoders: dict[str, Callable[[Json], Any]] = {}

    def register(self, type_name: str, decoder: Callable[[Json], Any]) -> Self:
        """`decoder` takes a message's data and returns the message, or raises to refuse it."""
        self._decoders[type_name] = decoder
        return self

    def decode(self, envelope: Json) -> Any:
        """The message in a `{"type", "data"}` envelope. Raises an `UnspoolError` with the cause."""
        type_name, data = open_envelope(envelope)
        if type_name not in self._decoders:
            raise BadRecord(f"no decoder is registered for {preview(type_name, 60)}")
        try:
            return self._decoders[type_name](clone(data))
        except Exception as error:
            cause = f"the decoder for {preview(type_name, 60)} raised {error!r}"
            raise BadRecord(cause) from error
