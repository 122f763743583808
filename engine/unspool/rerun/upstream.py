"""Calling a provider."""

import os
import ssl
from collections.abc import Mapping
from functools import cache

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from unspool.errors import describe_os_error
from unspool.rerun.environment import URL_HEADER, host_of

# They describe one hop, or an encoding that aiohttp has undone.
_NOT_FORWARDED = frozenset(
    {"host", "connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "expect"}
    | {"content-length", "content-encoding", "accept-encoding", "proxy-authorization", URL_HEADER}
)
_CERTIFICATE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
ERRORS = (aiohttp.ClientError, OSError, TimeoutError)


def forwarded(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict(each for each in headers.items() if each[0].lower() not in _NOT_FORWARDED)


def open_session(seconds_of_silence: float | None = None) -> aiohttp.ClientSession:
    """By default with no limit on time or connections: those are the agent's to set."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_read=seconds_of_silence),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Content-Type"),
        max_field_size=65536,
    )


async def send(
    session: aiohttp.ClientSession, method: str, url: str, headers: Mapping[str, str], body: bytes
) -> aiohttp.ClientResponse:
    target, sent = URL(url, encoded=True), forwarded(headers)
    if target.raw_user:
        sent.popall("Authorization", None)
    return await session.request(
        method,
        target,
        headers=sent,
        data=body or None,
        # A redirect would take the key to a host that nobody has named.
        allow_redirects=False,
        proxy=_proxy_for(target.scheme, target.raw_host or ""),
        ssl=_trusted() if target.scheme == "https" else True,
    )


@cache
def _proxy_for(scheme: str, host: str) -> str | None:
    """As `trust_env` would give, but that also reads .netrc, on a thread, for every call."""
    from urllib.request import getproxies, proxy_bypass

    proxy = None if proxy_bypass(host) else getproxies().get(scheme)
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


@cache
def _trusted() -> ssl.SSLContext:
    """The system's authorities, SSL_CERT_FILE, and those that the agent's runtime is told of."""
    context = ssl.create_default_context()
    for path in filter(os.path.isfile, (os.environ.get(it, "") for it in _CERTIFICATE_VARIABLES)):
        context.load_verify_locations(path)
    return context


def describe_error(error: BaseException, url: str) -> str:
    """Without the error's own text, which may quote the URL."""
    host = host_of(url)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"the certificate of {host} is not trusted; name its authority in SSL_CERT_FILE"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = os.strerror(error.errno or 0).lower() if (error.errno or 0) > 0 else None
        return f"{host} cannot be reached: {cause or describe_os_error(error.os_error)}"
    return f"the connection to {host} broke ({type(error).__name__})"
