"""The environment that leads an agent's model calls to the proxy, and where they then go."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from unspool.errors import Refusal
from unspool.values.preview import clip

# By provider: the variables that name its base URL. LangChain prefers the second of each.
BASE_URL_VARIABLES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"),
}
DEFAULT_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
PLACEHOLDER_KEY = "unspool-replay-placeholder"
# Read by hook/sitecustomize.py, which cannot import this.
HOOK_VARIABLE = "UNSPOOL_HOOK"
HOOK_ROUTE, URL_HEADER = "hook", "x-unspool-url"
_HOOK_FOLDER = Path(__file__).with_name("hook")
_LOOPBACK = "127.0.0.1"
_MODEL_KEY = re.compile(
    r"(OPENAI|AZURE_OPENAI|ANTHROPIC|OPENROUTER|GROQ|MISTRAL|TOGETHER|FIREWORKS|DEEPSEEK|XAI|GEMINI"
    r"|COHERE|CEREBRAS|PERPLEXITY)_(API_KEY|AUTH_TOKEN)"
)
_KEY_NAME = re.compile(r"[A-Z][A-Z0-9_]*(KEY|TOKEN)")
_DOT_ENV_FILES = (".env", ".env.local")


def parse_upstream(text: str) -> tuple[str, str]:
    name, _, url = text.partition("=")
    name = "openai" if name in ("chat", "responses") else name
    if name not in BASE_URL_VARIABLES or not is_http_url(url):
        raise Refusal(
            "--upstream takes openai=URL or anthropic=URL, as in openai=http://localhost:8080/v1"
        )
    return name, url


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def host_of(url: str) -> str:
    """The part of a URL that can hold no key."""
    return urlsplit(url).netloc.rpartition("@")[2]


def joined_url(provider: str, base: str, rest: str) -> str:
    """Some Anthropic clients have /v1 in the base URL, and others in the path."""
    base, question, query = base.partition("?")
    base = base.rstrip("/")
    if provider == "anthropic":
        base, rest = base.removesuffix("/v1"), "/v1" + rest.removeprefix("/v1")
    return base + rest + (("&" if "?" in rest else question) + query if query else "")


class Upstreams:
    """Where the calls go that reach the proxy through a base-URL variable."""

    def __init__(
        self, environment: Mapping[str, str], chosen: Mapping[str, str], folder: Path
    ) -> None:
        # The user's own value of each variable, or None.
        self.own = {
            name: chosen.get(provider) or environment.get(name) or None
            for provider, names in BASE_URL_VARIABLES.items()
            for name in names
        }
        self._folder = folder

    def url(self, variable: str, rest: str) -> str:
        """Raises `Refusal` where the call, and its key, might go to the wrong host."""
        provider, names = next(it for it in BASE_URL_VARIABLES.items() if variable in it[1])
        base = next(filter(None, (self.own[name] for name in (variable, *names))), None)
        if base is None and (found := self._in_dot_env(names)):
            raise Refusal(
                f"{found}, which the variable that unspool set has overridden, so the call was "
                f"not sent; say where it goes with --upstream {provider}=URL"
            )
        if base is not None and not is_http_url(base):
            raise Refusal(f"{variable} is not an http or https URL")
        return joined_url(provider, base or DEFAULT_URLS[provider], rest)

    def _in_dot_env(self, names: Iterable[str]) -> str | None:
        assigned = re.compile(
            rf"^\W*(?<![#] )(?<![#])(?:export +)?({'|'.join(names)}) *= *\S", re.M
        )
        for path in (self._folder / name for name in _DOT_ENV_FILES):
            if path.is_file() and (found := assigned.search(path.read_text(errors="replace"))):
                return f"{clip(str(path))} sets {found[1]}"
        return None


def agent_environment(
    proxy: str, upstreams: Upstreams, *, hook: bool, offline: bool
) -> dict[str, str]:
    """What to add to the user's environment. `proxy` is the proxy's URL, with its token."""
    added = {name: f"{proxy}/{name}" for name in upstreams.own}
    for name in BASE_URL_VARIABLES["openai"]:
        added[name] += "/v1"
    # Or HTTP_PROXY would take the calls that are meant for us.
    excepted = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if excepted != "*":
        added["no_proxy"] = added["NO_PROXY"] = ",".join(filter(None, (excepted, _LOOPBACK)))
    if hook:
        folders = (str(_HOOK_FOLDER), os.environ.get("PYTHONPATH"))
        added["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        added[HOOK_VARIABLE] = json.dumps({"proxy": proxy, "own": upstreams.own})
    if offline:
        added["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    return added


def placeholder_keys(recorded_variables: Iterable[str]) -> dict[str, str]:
    """An SDK needs a key to start, and a call that bypasses the proxy must not be billed."""
    names = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", *filter(_MODEL_KEY.fullmatch, os.environ)]
    return dict.fromkeys(
        [*names, *filter(_KEY_NAME.fullmatch, recorded_variables)], PLACEHOLDER_KEY
    )
