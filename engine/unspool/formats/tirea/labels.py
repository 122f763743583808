"""Fields that only label a thread, message or patch. unspool reads past a bad one; tirea stops."""

from collections.abc import Iterator, Mapping

from unspool.errors import BadRecord
from unspool.values.fields import lenient, required
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

# Each key holds text, or else an unsigned number of this many bits.
_TEXT = 0
_PATCH = {"id": _TEXT, "timestamp": 64, "source": _TEXT, "description": _TEXT}
_MESSAGE_METADATA = {"run_id": _TEXT, "step_index": 32}
_THREAD_METADATA = dict.fromkeys(("created_at", "updated_at", "version", "version_timestamp"), 64)


def patch_faults(patch: JsonObject) -> Iterator[str]:
    return _faults(patch, _PATCH)


def message_faults(message: JsonObject) -> Iterator[str]:
    return _metadata_faults(message, _MESSAGE_METADATA)


def thread_faults(thread: JsonObject) -> Iterator[str]:
    if thread.get("metadata", {}) is None:
        yield "'metadata' may be absent, but not null"
    yield from _metadata_faults(thread, _THREAD_METADATA)


def sound_metadata(metadata: JsonObject) -> JsonObject:
    """A thread's metadata, less the keys that tirea would refuse."""
    return {
        key: value
        for key, value in metadata.items()
        if not any(_faults({key: value}, _THREAD_METADATA))
    }


def _metadata_faults(holder: JsonObject, sizes: Mapping[str, int]) -> Iterator[str]:
    faults = _faults(lenient(holder, "metadata", dict) or {}, sizes)
    return (f"in 'metadata', {fault}" for fault in faults)


def _faults(holder: JsonObject, sizes: Mapping[str, int]) -> Iterator[str]:
    for key, bits in sizes.items():
        if holder.get(key) is None:
            continue
        try:
            value: Json = required(holder, key, int if bits else str)
        except BadRecord as error:
            yield str(error)
        else:
            if bits and not 0 <= value < 2**bits:
                yield f"'{key}' must be from 0 to 2^{bits} - 1, not {preview(value, 40)}"
