"""Short one-line forms of values, at a cost that does not depend on their size."""

from unspool.values.codec import pieces, scalar_text
from unspool.values.types import MISSING, Json

SUMMARY_WIDTH = 200


def clip(text: str, width: int = SUMMARY_WIDTH) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def one_line(text: str, width: int = SUMMARY_WIDTH) -> str:
    """Prose with its white space folded, clipped to `width` characters."""
    folded = " ".join(text[: width * 4].split())
    return clip(folded + "…" if len(text) > width * 4 else folded, width)


def preview(value: Json, width: int = SUMMARY_WIDTH) -> str:
    """A value as JSON, clipped to `width` characters."""
    if value is MISSING:
        return "(missing)"

    def clipped_scalar(item: Json) -> str:
        return scalar_text(item[:width] if isinstance(item, str) else item)

    text = ""
    for piece in pieces(value, spaced=True, scalar=clipped_scalar):
        text += piece
        if len(text) > width:
            break
    return clip(text, width)


def call_preview(name: str, arguments: Json, width: int = SUMMARY_WIDTH) -> str:
    """A tool call as `name(key=value, …)`."""
    if not isinstance(arguments, dict):
        return clip(f"{name}({'' if arguments is None else preview(arguments, width)})", width)
    text = ""
    for key, value in arguments.items():
        text += f"{', ' if text else ''}{key}={preview(value, width)}"
        if len(text) > width:
            break
    return clip(f"{name}({text})", width)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def type_name(value: Json) -> str:
    """JSON's name for the type of `value`."""
    if value is None or value is MISSING:
        return "null"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "number"
    if isinstance(value, str):
        return "string"
    return "object" if isinstance(value, dict) else "array"
