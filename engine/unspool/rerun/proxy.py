"""The reverse proxy that an agent's model calls pass through."""

import asyncio
import hmac
import logging
import os
import socket
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from aiohttp import ClientResponse, ClientSession, web

from unspool.errors import BadRecord, Refusal
from unspool.rerun import upstream
from unspool.rerun.apis import api_at
from unspool.rerun.apis.base import Api, Assembler, Cuts, checked_cuts, error_text
from unspool.rerun.environment import HOOK_ROUTE, URL_HEADER, Upstreams, host_of, is_http_url
from unspool.rerun.pausing import Gates
from unspool.rerun.player import Decision, Player
from unspool.rerun.recording import Call
from unspool.rerun.run_log import Exchange, RunLog
from unspool.rerun.secrets import Secrets
from unspool.rerun.tools import ToolRuns
from unspool.values import limits
from unspool.values.codec import dumps, loads
from unspool.values.fields import lenient, required
from unspool.values.preview import clip
from unspool.values.types import Json, JsonObject

_EVENT_STREAM = "text/event-stream"
_ERROR_BODY_KEPT = 20_000


class Proxy:
    def __init__(
        self, log: RunLog, player: Player, secrets: Secrets, upstreams: Upstreams, gates: Gates
    ) -> None:
        # Calls to endpoints that are passed on but not recorded, by path.
        self.other_calls = Counter[str]()
        self.warnings: dict[str, None] = {}
        self._log, self._player, self._secrets = log, player, secrets
        self._upstreams, self._gates = upstreams, gates
        self._tools = ToolRuns(log, player)
        self._token = os.urandom(16).hex()
        self._session: ClientSession
        # By request: an answer that the agent stopped waiting for while a breakpoint held it.
        self._undelivered: dict[int, tuple[Exchange, JsonObject, Cuts]] = {}

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Listen on loopback. Gives the URL, whose random token keeps other programs out."""
        loop = asyncio.get_running_loop()

        def new_request(*parts: Any) -> web.BaseRequest:
            return web.BaseRequest(*parts, loop, client_max_size=limits.RECORD_BYTES)  # type: ignore[arg-type,misc]

        # Its reports could quote a URL, and would land in the agent's own output.
        silent = logging.Logger(__name__, logging.CRITICAL + 1)
        server = web.Server(
            self._handle,
            request_factory=new_request,
            handler_cancellation=True,
            access_log=None,
            logger=silent,
            max_field_size=65536,
        )
        runner = web.ServerRunner(server, shutdown_timeout=0.2)
        await runner.setup()
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        async with upstream.open_session() as self._session:
            try:
                await web.SockSite(runner, listener, backlog=1024).start()
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/{self._token}"
            finally:
                await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        token, route, rest = [*request.raw_path[1:].split("/", 2), "", ""][:3]
        if not hmac.compare_digest(token.encode("utf-8", "replace"), self._token.encode()):
            return web.Response(status=404)
        try:
            data = await request.read()
            if route == "tool":
                return web.Response(body=dumps(self._tools.take(rest, loads(data))).encode())
            if route == "mask":
                self._secrets.mask_too(required(loads(data), "keys", list))
                return web.Response(body=b"{}")
            return await self._route(request, route, f"/{rest}", data)
        except web.HTTPRequestEntityTooLarge:
            limit = limits.in_mebibytes(limits.RECORD_BYTES)
            return self._refuse(f"a request is larger than the limit of {limit}", status=413)
        except (Refusal, BadRecord) as error:
            return self._refuse(str(error))

    def _refuse(self, why: str, *, status: int = 400) -> web.Response:
        if why not in self._player.misses:
            self.warnings[why] = None
        return _error(status, why)

    async def _route(
        self, request: web.BaseRequest, route: str, rest: str, data: bytes
    ) -> web.StreamResponse:
        named = request.headers.get(URL_HEADER, "")
        if not (route in self._upstreams.own or (route == HOOK_ROUTE and is_http_url(named))):
            return web.Response(status=404)
        if route.startswith("OPENAI"):
            rest = rest.removeprefix("/v1")
        path = urlsplit(named if route == HOOK_ROUTE else rest).path

        def url() -> str:
            found = named if route == HOOK_ROUTE else self._upstreams.url(route, rest)
            self._secrets.learn({}, found)
            return found

        self._secrets.learn(request.headers, named or rest)
        api = api_at(path) if request.method == "POST" else None
        body: Json = None
        with suppress(BadRecord):
            body = api and loads(data)
        if type(body) is dict:
            self._secrets.learn_from_body(body)
        self._log.scrub_command()
        if api is not None and api.is_request(body):
            try:
                decision = self._player.decide(api, body)
            except RecursionError:
                self._log.mark_unfit("a request is nested too deeply to be recorded")
            else:
                return await self._model_call(request, api, decision, data, url)
        endpoint = f"{request.method} {clip(self._secrets.text(path), 80)}"
        if self._player.offline:
            raise Refusal(self._player.refuse(f"{endpoint} is not a call that is recorded"))
        if "upgrade" in request.headers:
            raise Refusal(f"{endpoint} asks for a WebSocket, which cannot be recorded")
        self.other_calls[endpoint] += 1
        return await self._forward(request, url(), data, None)

    async def _model_call(
        self,
        request: web.BaseRequest,
        api: Api,
        decision: Decision,
        data: bytes,
        url: Callable[[], str],
    ) -> web.StreamResponse:
        if decision.miss is not None:
            raise Refusal(decision.miss)
        body, call = decision.request.body, decision.call
        if self._undelivered and (
            held := self._undelivered.pop(decision.request.key(api.name), None)
        ):
            if call is not None:
                self._player.put_back(call)
            return await self._deliver(request, *held)
        target = url() if call is None else ""
        exchange = self._log.begin(api, decision.request, decision.edited_results)
        try:
            if exchange is not None:
                await self._gates.before_request(exchange.thread)
                exchange.started = time.monotonic()
                exchange.facts |= {"in_tool": True} if self._tools.are_running else {}
            if call is not None:
                await self._player.wait_for_turn(call)
        except asyncio.CancelledError:
            # The SDK has timed out, and will send it again. Forwarding this one would bill both.
            if exchange is not None:
                self._log.drop(exchange)
            if call is not None:
                self._player.put_back(call)
            raise
        if call is not None:
            return await self._serve(request, api, call, body, exchange)
        self._player.counts["live"] += 1
        rebuilt = self._player.served_responses.spelled_out(body)
        if body.get("conversation") and self._player.counts["replayed"]:
            warning = "the provider's `conversation` lacks the answers that were replayed"
            self.warnings[warning] = None
        if rebuilt or decision.is_edited:
            data = dumps(rebuilt or body).encode()
        if exchange is not None and rebuilt:
            exchange.facts["rebuilt"] = True
        return await self._forward(request, target, data, exchange)

    # Recorded answers

    async def _serve(
        self,
        request: web.BaseRequest,
        api: Api,
        call: Call,
        body: JsonObject,
        exchange: Exchange | None,
    ) -> web.StreamResponse:
        if (failure := call.failure) is not None:
            # The SDK's own retry gets the same failure, as it did.
            self._player.put_back(call)
            if exchange is not None:
                self._log.failure(exchange, "it failed in the recording too", failure)
            return await _fail_again(request, api, failure)
        response, cuts = self._player.answer(call, body), call.cuts
        if exchange is None:
            return await _respond(request, api, body, response, cuts)
        exchange.facts |= {
            key: call.stored[key] for key in ("seconds", "overlaps") if key in call.stored
        }
        is_edited = self._player.is_edited(call)
        self._log.answer(exchange, response, cuts, "edited" if is_edited else "replayed")
        try:
            return await self._deliver(request, exchange, response, cuts)
        finally:
            self._player.release(call)

    async def _deliver(
        self, request: web.BaseRequest, exchange: Exchange, response: JsonObject, cuts: Cuts
    ) -> web.StreamResponse:
        await self._hold(exchange, response, cuts)
        return await _respond(request, exchange.api, exchange.request.body, response, cuts)

    async def _hold(self, exchange: Exchange, response: JsonObject, cuts: Cuts) -> None:
        """Let a breakpoint on the answer stop the agent before it runs the answer's calls."""
        try:
            await self._gates.after_answer(exchange.thread)
        except asyncio.CancelledError:
            self._undelivered[exchange.request.key(exchange.api.name)] = (exchange, response, cuts)
            raise

    # Live calls

    async def _forward(
        self, request: web.BaseRequest, url: str, data: bytes, exchange: Exchange | None
    ) -> web.StreamResponse:
        assembler = None
        try:
            sending = upstream.send(self._session, request.method, url, request.headers, data)
            async with await sending as answer:
                if exchange is None:
                    return await self._relay(request, answer, None, None)
                if answer.status == 200 and answer.content_type == _EVENT_STREAM:
                    assembler = exchange.api.assembler()
                    return await self._relay(request, answer, exchange, assembler)
                return await self._relay_whole(answer, exchange)
        except asyncio.CancelledError:
            self._conclude(exchange, assembler, "the agent stopped waiting for the answer")
            raise
        except upstream.ERRORS as error:
            is_agents = request.transport is None or request.transport.is_closing()
            cause = upstream.describe_error(error, url)
            self._conclude(exchange, assembler, "the agent hung up" if is_agents else cause)
            if not is_agents:
                self.warnings[cause] = None
            # Ending politely would make half an answer look whole, and the SDK would not retry.
            return _abort(request)

    async def _relay_whole(self, answer: ClientResponse, exchange: Exchange) -> web.Response:
        data = await answer.read()
        body: Json = None
        with suppress(BadRecord):
            body = loads(data)
        if answer.status < 300 and exchange.api.is_response(body):
            self._log.answer(exchange, body, {})
            await self._hold(exchange, body, {})
        else:
            text = self._secrets.text(data.decode(errors="replace"))[:_ERROR_BODY_KEPT]
            cause = (
                f"{host_of(str(answer.url))} answered {answer.status}: {error_text(body or text)}"
            )
            self._log.failure(exchange, cause, {"status": answer.status, "body": text})
        headers = upstream.forwarded(answer.headers)
        return web.Response(status=answer.status, body=data, headers=headers)

    async def _relay(
        self,
        request: web.BaseRequest,
        answer: ClientResponse,
        exchange: Exchange | None,
        assembler: Assembler | None,
    ) -> web.StreamResponse:
        """Pass each chunk on as it comes. The log has the answer before the agent has its end."""
        relayed = web.StreamResponse(
            status=answer.status, headers=upstream.forwarded(answer.headers)
        )
        await relayed.prepare(request)
        async for chunk in answer.content.iter_any():
            if exchange and assembler and not exchange.is_settled:
                self._log.feed(assembler, chunk)
                if assembler.is_done:
                    await self._stream_ended(exchange, assembler)
            await relayed.write(chunk)
        if exchange and assembler and not exchange.is_settled:
            await self._stream_ended(exchange, assembler)
        return relayed

    async def _stream_ended(self, exchange: Exchange, assembler: Assembler) -> None:
        self._conclude(
            exchange, assembler, assembler.error or "the stream ended before the answer did"
        )
        if assembler.is_whole:
            await self._hold(exchange, assembler.response(), assembler.cuts())

    def _conclude(self, exchange: Exchange | None, assembler: Assembler | None, cause: str) -> None:
        """Write what became of a call that will get no more bytes. `cause` is for a failure."""
        if exchange is None or exchange.is_settled:
            return
        if assembler is None:
            self._log.failure(exchange, cause, {})
        elif assembler.is_whole:
            self._log.answer(exchange, assembler.response(), assembler.cuts())
        else:
            partial = {"partial": assembler.response(), "cuts": assembler.cuts()}
            self._log.failure(exchange, cause, partial)


def _error(status: int, message: str) -> web.Response:
    """In a shape that both providers' SDKs read."""
    error = {"type": "invalid_request_error", "message": f"unspool: {message}"}
    return _json(status, dumps({"type": "error", "error": error}))


def _json(status: int, text: str) -> web.Response:
    headers = {"x-should-retry": "false", "content-type": "application/json"}
    return web.Response(status=status, body=text.encode("utf-8", "replace"), headers=headers)


def _abort(request: web.BaseRequest) -> web.StreamResponse:
    if request.transport is not None:
        request.transport.close()
    return web.StreamResponse()


async def _respond(
    request: web.BaseRequest, api: Api, body: Json, response: JsonObject, cuts: Cuts
) -> web.StreamResponse:
    if not body.get("stream"):
        return _json(200, dumps(response))
    return await _stream(request, list(api.events(response, cuts)))


async def _stream(request: web.BaseRequest, events: list[bytes]) -> web.StreamResponse:
    stream = web.StreamResponse(headers={"content-type": f"{_EVENT_STREAM}; charset=utf-8"})
    with suppress(ConnectionError):
        await stream.prepare(request)
        await stream.write(b"".join(events))
    return stream


async def _fail_again(
    request: web.BaseRequest, api: Api, failure: JsonObject
) -> web.StreamResponse:
    status = lenient(failure, "status", int)
    if status is not None and 200 <= status < 600:
        return _json(status, lenient(failure, "body", str) or "")
    if partial := lenient(failure, "partial", dict):
        await _stream(request, list(api.events(partial, checked_cuts(failure.get("cuts"))))[:-1])
    return _abort(request)
