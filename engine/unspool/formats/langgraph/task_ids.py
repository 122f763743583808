"""The id that LangGraph gives a task, which is all that ties a write to its node in many files."""

import hashlib
import json
import uuid
from collections.abc import Iterator

import xxhash


def task_ids(checkpoint_id: str, *parts: str | tuple[str, ...]) -> Iterator[str]:
    """The id, without its hyphens, as each of LangGraph's implementations works it out."""
    try:
        checkpoint = uuid.UUID(checkpoint_id)
        joined = checkpoint.bytes + "".join("".join(part) for part in parts).encode()
    except ValueError:
        return
    yield xxhash.xxh3_128_hexdigest(joined)
    # Python until 0.2.
    yield hashlib.sha1(joined, usedforsecurity=False).hexdigest()[:32]
    # JavaScript.
    yield uuid.uuid5(checkpoint, json.dumps(parts, separators=(",", ":"), ensure_ascii=False)).hex
