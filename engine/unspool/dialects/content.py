"""What the dialects share: the images in a message, whichever provider's form it has."""

import re
from collections.abc import Iterator

from unspool.model.detached import peek
from unspool.model.message import Message
from unspool.model.native import own_text
from unspool.values.codec import dumps
from unspool.values.fields import lenient
from unspool.values.types import Json

_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)


def text_and_images(message: Message) -> tuple[str, list[str]]:
    """A message's text without the labels of its images, and the URL of each of those."""
    native = peek(message, "native")
    blocks = [block for block in _blocks(native) if _image_url(block)]
    text = own_text(message.content, {"content": blocks})
    return text, list(filter(None, map(_image_url, blocks)))


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text of an inline image."""
    found = _DATA_URL.fullmatch(url)
    return (found[1], found[2]) if found else None


def arguments_text(arguments: Json) -> str:
    return arguments if type(arguments) is str else dumps({} if arguments is None else arguments)


def _blocks(native: Json) -> Iterator[Json]:
    for holder in native if type(native) is list else [native]:
        holder = lenient(holder, "kwargs", dict) or lenient(holder, "data", dict) or holder
        for key in ("content", "output", "parts"):
            yield from lenient(holder, key, list) or ()


def _image_url(block: Json) -> str | None:
    inline = lenient(block, "inline_data", dict) or lenient(block, "inlineData", dict)
    if inline is None and lenient(block, "type", str) not in ("image", "image_url", "input_image"):
        return None
    source = inline or lenient(block, "source", dict) or lenient(block, "image_url", dict) or block
    types = (lenient(source, key, str) for key in ("media_type", "mime_type", "mimeType"))
    media_type = next(filter(None, types), "")
    data = lenient(source, "data", str) or lenient(source, "base64", str)
    if data and media_type.startswith("image/"):
        return f"data:{media_type};base64,{data}"
    return lenient(source, "url", str) or lenient(source, "image_url", str)
