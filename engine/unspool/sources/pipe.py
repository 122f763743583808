"""A pipe, which can be read only once and may keep its reader waiting."""

import os
import queue
import threading
from collections.abc import Callable

from unspool.errors import SourceError, describe_os_error
from unspool.sources.decoding import CHUNK_BYTES

_QUEUED_CHUNKS = 256


class Pipe:
    """With `wake`, a thread does the waiting and calls it whenever there is something to read."""

    def __init__(self, opener: Callable[[], int], wake: Callable[[], None] | None) -> None:
        self.ended = False
        self._opener = opener
        self._descriptor: int | None = None
        self._chunks: queue.Queue[bytes | SourceError] | None = None
        if wake is not None:
            self._chunks = queue.Queue(_QUEUED_CHUNKS)
            arguments = (self._chunks, wake)
            threading.Thread(target=self._pump, args=arguments, daemon=True).start()

    def read(self) -> bytes:
        """The next bytes; none when the pipe has ended or has nothing yet."""
        if self.ended:
            return b""
        try:
            chunk = self._wait() if self._chunks is None else self._chunks.get_nowait()
        except queue.Empty:
            return b""
        self.ended = not chunk or isinstance(chunk, SourceError)
        if isinstance(chunk, SourceError):
            raise chunk
        return chunk

    def _pump(self, chunks: queue.Queue[bytes | SourceError], wake: Callable[[], None]) -> None:
        while True:
            chunk = self._wait()
            chunks.put(chunk)
            wake()
            if not chunk or isinstance(chunk, SourceError):
                return

    def _wait(self) -> bytes | SourceError:
        try:
            if self._descriptor is None:
                self._descriptor = self._opener()
            chunk = os.read(self._descriptor, CHUNK_BYTES)
            if not chunk:
                os.close(self._descriptor)
        except OSError as error:
            return SourceError(describe_os_error(error))
        return chunk
