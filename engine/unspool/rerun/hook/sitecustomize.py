"""Sends a Python agent's model calls to unspool's proxy, whatever base URL its code names.

`unspool run` puts this folder on PYTHONPATH, so Python runs this file at start-up. The agent's
Python may be old and may lack unspool, so this uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import copy
import functools
import importlib.machinery
import importlib.util
import json
import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_URL_HEADER = "x-unspool-url"
_MODEL_CALL = re.compile(r"/(?:(chat/completions)|(responses)|messages)/?$")
# What else the providers' own SDKs call. `run` counts these, and `replay` refuses them.
_OTHER_CALL = re.compile(
    r"/(?:embeddings|moderations|completions|count_tokens|images|audio|conversations|responses"
    r"|models|files|vector_stores)(?:/|$)"
)
_SDK = re.compile(r"OpenAI|Anthropic|Agents/|pydantic-ai|langchain", re.IGNORECASE)
# These never reach a network.
_IN_PROCESS = ("MockTransport", "ASGITransport", "WSGITransport", "_TestClientTransport")


class _Redirector:
    def __init__(self, proxy: str) -> None:
        self._origin = proxy.rpartition("/")[0] + "/"
        self.url = proxy + "/hook"

    def is_ours(self, url: object) -> bool:
        return str(url).startswith(self._origin)

    def takes(self, method: str, url: object, headers: Any, body: object) -> bool:
        path = str(url).partition("?")[0]
        if self.is_ours(url):
            return False
        found = _MODEL_CALL.search(path)
        body = body.encode("utf-8", "replace") if isinstance(body, str) else body
        if found and method == "POST" and isinstance(body, bytes):
            has_model, has_messages = b'"model"' in body, b'"messages"' in body
            if has_messages if found[1] else has_model and (found[2] or has_messages):
                return True
        agent = headers.get("User-agent") or ""
        return bool(
            "X-stainless-lang" in headers and _SDK.search(agent) and _OTHER_CALL.search(path)
        )

    def patch_httpx(self, httpx: Any) -> None:
        """At the client, since patching transports would miss other backends, such as aiohttp."""

        def redirected(client: Any, request: Any) -> Any:
            body = getattr(request, "_content", None)
            in_process = type(getattr(client, "_transport", None)).__name__ in _IN_PROCESS
            if in_process or not self.takes(request.method, request.url, request.headers, body):
                return request
            headers = httpx.Headers(request.headers)
            headers[_URL_HEADER], headers["host"] = str(request.url), self._origin.split("/")[2]
            content = {"stream": request.stream} if body is None else {"content": body}
            return httpx.Request(
                request.method, self.url, headers=headers, extensions=request.extensions, **content
            )

        send, send_async = httpx.Client.send, httpx.AsyncClient.send

        @functools.wraps(send)
        def sending(client: Any, request: Any, **options: Any) -> Any:
            response = send(client, sent := redirected(client, request), **options)
            if sent is not request:
                response.request = request
            return response

        @functools.wraps(send_async)
        async def sending_async(client: Any, request: Any, **options: Any) -> Any:
            response = await send_async(client, sent := redirected(client, request), **options)
            if sent is not request:
                response.request = request
            return response

        httpx.Client.send, httpx.AsyncClient.send = sending, sending_async
        for kind in (httpx.Client, httpx.AsyncClient):
            if hasattr(kind, "_transport_for_url"):
                kind._transport_for_url = self._past_any_proxy(kind._transport_for_url)

    def _past_any_proxy(self, choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        return lambda client, url: client._transport if self.is_ours(url) else choose(client, url)

    def patch_requests(self, sessions: Any) -> None:
        send = sessions.Session.send

        @functools.wraps(send)
        def sending(session: Any, request: Any, **options: Any) -> Any:
            if self.takes(request.method, request.url, request.headers, request.body):
                request = request.copy()
                request.headers[_URL_HEADER], request.url = request.url, self.url
                options["proxies"] = {}
            return send(session, request, **options)

        sessions.Session.send = sending

    def patch_urllib(self, module: Any) -> None:
        open_url = module.OpenerDirector.open

        @functools.wraps(open_url)
        def opening(opener: Any, fullurl: Any, data: Any = None, *rest: Any, **options: Any) -> Any:
            request = module.Request(fullurl) if isinstance(fullurl, str) else fullurl
            body = request.data if data is None else data
            if body is not None and self.takes("POST", request.full_url, request.headers, body):
                fullurl = copy.copy(request)
                fullurl.unredirected_hdrs = {
                    **request.unredirected_hdrs,
                    _URL_HEADER: request.full_url,
                }
                fullurl.unredirected_hdrs.pop("Host", None)
                fullurl.full_url = self.url
            return open_url(opener, fullurl, data, *rest, **options)

        module.OpenerDirector.open = opening


def _patch_subprocess(own: dict[str, str | None], ours: dict[str, str], module: Any) -> None:
    """A program that is given an environment of its own would not inherit our variables."""
    start = module.Popen.__init__

    @functools.wraps(start)
    def starting(process: Any, *arguments: Any, **options: Any) -> None:
        given = options.get("env")
        given = given and {os.fsdecode(name): os.fsdecode(given[name]) for name in given}
        # Where the agent has chosen other base URLs for it, its calls must go there.
        if given and all((given.get(name) or None) == own[name] for name in own):
            options["env"] = {**given, **ours}
        start(process, *arguments, **options)

    module.Popen.__init__ = starting


class _AfterImport:
    """An import hook that patches a module once it has loaded, so that none is imported for us."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches
        for name in [name for name in patches if name in sys.modules]:
            patches.pop(name)(sys.modules[name])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._patches:
            return None
        finders = (
            each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")
        )
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader, self._patches[name])  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any, patch: Callable[[Any], None]) -> None:
        self._loader, self._patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        try:
            self._patch(module)
        except Exception as error:
            sys.stderr.write(f"unspool: warning: {module.__name__} is not recorded: {error}\n")


def _install(settings: dict[str, Any]) -> None:
    redirector = _Redirector(settings["proxy"])
    # The agent sees the user's own values, so its SDKs and its .env behave as they always do.
    # Programs that it starts still get ours.
    own = settings["own"]
    ours = {name: os.environ[name] for name in own if redirector.is_ours(os.environ.get(name))}
    for name, url in ours.items():
        del os.environ[name]
        os.environ.update({name: own[name]} if own[name] else {})
        os.putenv(name, url)
    patches: dict[str, Callable[[Any], None]] = {
        "httpx": redirector.patch_httpx,
        "httpx2": redirector.patch_httpx,
        "requests.sessions": redirector.patch_requests,
        "subprocess": functools.partial(_patch_subprocess, own, ours),
        "urllib.request": redirector.patch_urllib,
    }
    sys.meta_path.insert(0, _AfterImport(patches))


def _run_the_shadowed_sitecustomize() -> None:
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if "UNSPOOL_HOOK" in os.environ:
        _install(json.loads(os.environ["UNSPOOL_HOOK"]))
    _run_the_shadowed_sitecustomize()
