"""Receives OpenTelemetry traces over HTTP on loopback, and appends them to a file as JSON lines."""

import asyncio
import contextlib
import errno
import logging
import os
import re
import socket
import stat
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Self

from aiohttp import web
from aiohttp.http import HttpProcessingError

from unspool.adapter import otlp
from unspool.errors import BadRecord, UnspoolError, describe_os_error
from unspool.sources import protobuf
from unspool.sources.open_file import identity_of
from unspool.storage import platform
from unspool.storage.folders import OWNER_ONLY_FILE
from unspool.values import limits
from unspool.values.codec import dumps, loads
from unspool.values.preview import clip

# As it is sent, and again once it is decompressed.
REQUEST_BYTES = 32 * limits.MEBIBYTE
TRACES_PATH = "/v1/traces"
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_FIRST_BATCH = re.compile(rb'(\xef\xbb\xbf)?\s*\{ *"resource(Spans|Logs|Metrics|_spans)"')
# Takes a gzip or a zlib header.
_ANY_HEADER = 47
_SECONDS_TO_FINISH = 2
# aiohttp logs a traceback for each request that is not HTTP/1, which would ruin the screen.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


class _Refused(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Receiver:
    """Serves on a thread of its own, from `with` on. `refused` is told of each refused request.

    A request is answered with 200 only once its line is in the file.
    """

    def __init__(self, path: Path, port: int, refused: Callable[[str], None]) -> None:
        protobuf.traces_class()  # Most exporters send protobuf, so a missing extra is fatal.
        self.path = path
        self.spans = 0
        self._refused = refused
        with contextlib.ExitStack() as stack:
            self._sockets = [stack.enter_context(each) for each in _bind(port)]
            self._descriptor = _open_traces(path)
            stack.pop_all()
        self.url = f"http://127.0.0.1:{self._sockets[0].getsockname()[1]}{TRACES_PATH}"
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()
        self._loop.close()
        os.close(self._descriptor)

    def _run(self) -> None:
        self._loop.run_until_complete(self._serve())

    async def _serve(self) -> None:
        application = web.Application()
        application.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(
            application,
            auto_decompress=False,
            logger=_SILENT,
            access_log=None,
            shutdown_timeout=_SECONDS_TO_FINISH,
        )
        await runner.setup()
        for each in self._sockets:
            await web.SockSite(runner, each).start()
        await self._stopping.wait()
        await runner.cleanup()

    async def _answer(self, request: web.Request) -> web.Response:
        is_protobuf = request.content_type == _PROTOBUF
        try:
            _check_headers(request)
            self._append(*_line_of(await _body_of(request), is_protobuf=is_protobuf))
        except _Refused as refusal:
            self._refused(f"refused a request with status {refusal.status}: {refusal}")
            allowed = {"Allow": "POST"} if refusal.status == 405 else None
            body = _status(str(refusal), is_protobuf=is_protobuf)
            content_type = _PROTOBUF if is_protobuf else _JSON
            return web.Response(
                status=refusal.status, body=body, content_type=content_type, headers=allowed
            )
        return web.Response(body=b"" if is_protobuf else b"{}", content_type=request.content_type)

    def _append(self, line: bytes, spans: int) -> None:
        if not spans:
            return
        try:
            self._follow_the_name()
            size = os.fstat(self._descriptor).st_size
            if size and platform.read_at(self._descriptor, 1, size - 1) != b"\n":
                line = b"\n" + line
            _write_all(self._descriptor, line, size)
        # An exporter tries again after a 503.
        except OSError as error:
            raise _Refused(503, f"{self.path}: {describe_os_error(error)}") from None
        except UnspoolError as error:
            raise _Refused(503, str(error)) from None
        self.spans += spans

    def _follow_the_name(self) -> None:
        """Start the file again if it was deleted or rotated."""
        with contextlib.suppress(FileNotFoundError):
            if identity_of(self.path.stat()) == identity_of(os.fstat(self._descriptor)):
                return
        former, self._descriptor = self._descriptor, _open_traces(self.path)
        os.close(former)


def _bind(port: int) -> list[socket.socket]:
    try:
        sockets = [socket.create_server(("127.0.0.1", port))]
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        advice = "choose another with --port, or any free one with --port 0"
        raise UnspoolError(f"cannot listen on port {port}: {cause.lower()}; {advice}") from None
    with contextlib.suppress(OSError):  # For clients that take `localhost` to mean this address.
        address = ("::1", sockets[0].getsockname()[1])
        sockets.append(socket.create_server(address, family=socket.AF_INET6))
    return sockets


def _open_traces(path: Path) -> int:
    """Open a file to append to, if it is new, empty or holds such lines already."""
    if path.exists() and not stat.S_ISREG(path.stat().st_mode):
        raise UnspoolError(f"{path}: it is not a regular file")
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
    descriptor = os.open(path, flags, OWNER_ONLY_FILE)
    head = platform.read_at(descriptor, 4096, 0)
    if head.strip() and not _FIRST_BATCH.match(head):
        os.close(descriptor)
        raise UnspoolError(
            f"{path}: it holds something other than OTLP JSON lines; name a new file"
        )
    return descriptor


def _write_all(descriptor: int, line: bytes, size_before: int) -> None:
    rest = memoryview(line)
    try:
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    except OSError:
        if os.fstat(descriptor).st_size == size_before + len(line) - len(rest):
            os.ftruncate(descriptor, size_before)
        raise


def _check_headers(request: web.Request) -> None:
    # A page in a browser can reach loopback too: from its own origin, or by a name that it has
    # pointed here.
    if "Origin" in request.headers:
        raise _Refused(403, "requests from web pages are not taken")
    if not _LOCAL_HOST.fullmatch(request.headers.get("Host", "localhost")):
        raise _Refused(403, "the Host header must be localhost, 127.0.0.1 or [::1]")
    if request.path.rstrip("/") != TRACES_PATH:
        raise _Refused(
            404, f"only traces are taken, at {TRACES_PATH}; not {clip(request.path, 80)}"
        )
    if request.method != "POST":
        raise _Refused(405, "traces must be sent with POST")
    if request.content_type not in (_JSON, _PROTOBUF):
        raise _Refused(415, f"the Content-Type must be {_PROTOBUF} or {_JSON}")
    _check_size(request.content_length or 0)


def _check_size(size: int, what: str = "the body is") -> None:
    if size > REQUEST_BYTES:
        limit = limits.in_mebibytes(REQUEST_BYTES)
        advice = "lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE"
        raise _Refused(413, f"{what} larger than the limit of {limit}; {advice}")


async def _body_of(request: web.Request) -> bytes:
    encoding = request.headers.get("Content-Encoding", "").lower() or "identity"
    if encoding not in ("identity", "gzip", "deflate"):
        raise _Refused(415, "the Content-Encoding must be gzip or deflate, if there is one")
    body = bytearray()
    try:
        async for chunk in request.content.iter_any():
            body += chunk
            _check_size(len(body))
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise _Refused(400, "the body ends early") from None
    return bytes(body) if encoding == "identity" else _inflated(bytes(body), encoding)


def _inflated(data: bytes, encoding: str) -> bytes:
    """A body may have several members, and is fed in pieces so that many small ones stay cheap."""
    body, member, piece_size = bytearray(), zlib.decompressobj(_ANY_HEADER), 4096
    try:
        for start in range(0, len(data), piece_size):
            piece = data[start : start + piece_size]
            while piece:
                member = zlib.decompressobj(_ANY_HEADER) if member.eof else member
                body += member.decompress(piece, REQUEST_BYTES + 1 - len(body))
                _check_size(len(body), "once decompressed, the body is")
                piece = member.unused_data
    except zlib.error:
        raise _Refused(400, f"the body is not valid {encoding} data") from None
    if not member.eof:
        raise _Refused(400, f"the {encoding} data ends early")
    return bytes(body)


def _line_of(body: bytes, *, is_protobuf: bool) -> tuple[bytes, int]:
    """The request as a line of JSON, and how many spans it has."""
    try:
        batch = protobuf.request_as_json(body) if is_protobuf else loads(body)
        spans = otlp.spans_in(batch)
        if spans is None and (batch != {} or (is_protobuf and body)):
            raise BadRecord("not an OTLP export of traces: it has no 'resourceSpans'")
        for _, span in spans or ():
            otlp.envelope_of(span)
            otlp.span_attributes(span)
    except BadRecord as error:
        raise _Refused(400, f"the body cannot be read: {error}") from None
    # With the spans first, so that the file is known again by how it starts.
    line = dumps({"resourceSpans": [], **batch}).encode() + b"\n"
    if len(line) > limits.RECORD_BYTES:
        _check_size(len(line), "as JSON, the body is")
    return line, len(spans or ())


def _status(message: str, *, is_protobuf: bool) -> bytes:
    """OTLP answers a failure with a `google.rpc.Status`, in the encoding of the request."""
    return protobuf.status_with(message) if is_protobuf else dumps({"message": message}).encode()
