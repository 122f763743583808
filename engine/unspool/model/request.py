"""What a model was sent in one call."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from unspool.model.message import Message
from unspool.values.types import Json, JsonObject

NO_REQUESTS = "This log has no requests, so the conversation may not be what the model was sent."


@dataclass(frozen=True)
class Request:
    """`body` is the request as the log has it; the next four fields are its parts, in one shape.

    `seconds` is how long the answer took, and `retries` how many attempts failed before it. Each is
    None where the log does not say.
    """

    body: Json
    system_prompt: str | None = None
    # Without those that make up the system prompt.
    messages: Sequence[Message] = ()
    # The definitions of the tools on offer, by name.
    tools: JsonObject = field(default_factory=dict)
    # Everything else, such as `model` and `temperature`.
    parameters: JsonObject = field(default_factory=dict)
    seconds: float | None = None
    retries: int | None = None
