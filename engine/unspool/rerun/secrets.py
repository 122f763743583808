"""Keeping API keys and masked values out of a recording."""

import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import parse_qsl, unquote, urlsplit

from unspool.recording.masking import MASKED, Mask
from unspool.rerun.apis.base import objects_in
from unspool.rerun.environment import is_http_url
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

# A shorter value, such as a local server's dummy key, would also be found in ordinary words.
_SHORTEST_SECRET = 8
_NAMES_A_SECRET = re.compile(
    r"(?:^|[-_.])(?:(?:api|access|secret)?key|token|secret|password|passwd|credentials?"
    r"|auth|authorization|cookie|sig|signature)$",
    re.IGNORECASE,
)
_NO_SECRET = ("idempotency-key", "max-token", "cache-key", "sort-key")
_PROVIDER_KEY = re.compile(r"\bsk-[\w-]{8,}")
_IN_A_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_ASSIGNMENT = re.compile(r"""([\w.-]+)(=["']?|:[ ]*(?:Bearer[ ]+)?)([^\s&"']+)""")
# The APIs' own structure. A user who masks `name` does not mean the names of their tools.
_PROTOCOL_KEYS = frozenset(
    {"role", "type", "id", "name", "model", "content", "text", "input", "output", "arguments"}
    | {"function", "tool_calls", "tool_call_id", "tool_use_id", "call_id", "message", "messages"}
    | {"choices", "status", "summary", "thinking", "signature", "description", "parameters"}
    | {"tools", "system", "instructions", "usage", "index", "object", "created", "source"}
)
# Members that hold the agent's own data, where any key is masked.
_PAYLOAD_KEYS = ("input", "arguments", "metadata", "headers", "result")


def names_a_secret(name: str) -> bool:
    return bool(_NAMES_A_SECRET.search(name)) and not name.lower().endswith(_NO_SECRET)


class Secrets:
    """The values that no line may hold: keys, which it learns, and those of the masked keys."""

    def __init__(self, masked: Iterable[str], environment: Mapping[str, str]) -> None:
        self.mask = Mask(masked)
        # The variables whose values were seen in headers. `replay` gives them placeholders.
        self.key_variables: set[str] = set()
        self._values: list[str] = []
        self._variables = {
            value: name for name, value in environment.items() if names_a_secret(name)
        }
        for name, value in environment.items():
            if name.upper().endswith(("_API_KEY", "_AUTH_TOKEN")):
                self._learn(value)

    def mask_too(self, keys: Iterable[Json]) -> None:
        """From now on, also those that the agent's own `Recorder` masks."""
        self.mask = Mask([*self.mask.keys, *map(str, keys)])

    def learn(self, headers: Mapping[str, str], url: str) -> None:
        """Take note of the keys in a request, so that an answer which quotes one is scrubbed."""
        parts = urlsplit(url)
        for name, value in (*headers.items(), *parse_qsl(parts.query)):
            if names_a_secret(name):
                self._learn(key := value.rpartition(" ")[2])
                if key in self._variables:
                    self.key_variables.add(self._variables[key])
        self._learn(unquote(parts.password or ""))

    def learn_from_body(self, body: JsonObject) -> None:
        """A body holds the keys of the MCP servers that the provider is to call."""
        servers = [*objects_in(body, "mcp_servers"), *objects_in(body, "tools")]
        for server in (each for each in servers if each.get("type") in ("mcp", "url", None)):
            fields = server | (lenient(server, "headers", dict) or {})
            url = lenient(server, "server_url", str) or lenient(server, "url", str) or ""
            texts = {name: value for name, value in fields.items() if type(value) is str}
            self.learn(texts, url if is_http_url(url) else "")

    def _learn(self, value: str) -> None:
        if len(value) >= _SHORTEST_SECRET and value not in self._values:
            self._values = sorted([*self._values, value], key=len, reverse=True)

    def without_keys(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASKED)
        return text

    def text(self, text: str) -> str:
        return str(self.mask.value(self.without_keys(text)))

    def value(self, value: Json) -> Json:
        """A request or a response, or a part of one, as it may be stored."""
        return self._hidden(value, is_schema=False)

    def _hidden(self, value: Json, *, is_schema: bool) -> Json:
        if type(value) is str:
            return self.text(value)
        if type(value) is list:
            return [self._hidden(item, is_schema=False) for item in value]
        if type(value) is not dict:
            return value
        hidden = {}
        for key, item in value.items():
            if self.mask.hides(key) and not is_schema and key not in _PROTOCOL_KEYS:
                item = MASKED
            elif self.mask.keys and key == "logprobs" and item:
                item = None  # Their tokens would spell out what the text has lost.
            elif key in _PAYLOAD_KEYS and not is_schema:
                item = self.mask.value(item)
            hidden[key] = self._hidden(item, is_schema=key == "properties")
        return hidden

    def command(self, words: Sequence[str]) -> list[str]:
        """A command line without the keys in it, which here are also found by their names."""

        def assignment(found: re.Match[str]) -> str:
            return f"{found[1]}{found[2]}{MASKED}" if self._is_secret(found[1]) else found[0]

        scrubbed = []
        for before, word in zip(["", *words], words, strict=False):
            if before.startswith("-") and self._is_secret(before) and not word.startswith("-"):
                word = MASKED
            for value in self._variables:
                word = word.replace(value, MASKED) if len(value) >= _SHORTEST_SECRET else word
            word = _PROVIDER_KEY.sub(MASKED, _IN_A_URL.sub(MASKED, self.text(word)))
            for separator in "?&":
                parts = word.split(separator)
                word = separator.join(_ASSIGNMENT.sub(assignment, part) for part in parts)
            scrubbed.append(word)
        return scrubbed

    def _is_secret(self, name: str) -> bool:
        name = name.lstrip("-")
        return names_a_secret(name) or any(map(self.mask.hides, (name, name.replace("-", "_"))))
