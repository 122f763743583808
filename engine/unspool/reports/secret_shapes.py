"""What a secret or a home folder looks like in text. These are guesses, made to err on hiding."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from unspool.recording.masking import MASKED
from unspool.rerun.secrets import names_a_secret

# The start of a word, also after an escaped line end or a terminal's colour code.
_EDGE = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=[\d\[]m))"
_KEYS = (
    r"sk-(?:ant|proj|or|svcacct|live|test)-[\w-]{4,}",
    rf"(?=sk-){_EDGE}sk-[\w-]{{12,}}",
    r"[sr]k_(?:live|test)_\w{8,}|whsec_\w{16,}",
    r"gh[pousr]_[A-Za-z0-9]{16,}|github_pat_\w{16,}|glpat-[\w-]{16,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|ya29\.[\w-]{20,}",
    r"xox[abeprs]-[\w-]{10,}|(?<=hooks\.slack\.com/services/)[\w/]{20,}",
    r"(?:hf|npm|gsk)_[A-Za-z0-9]{30,}|xai-[A-Za-z0-9]{30,}|pypi-AgE[\w-]{30,}",
    rf"(?=eyJ){_EDGE}eyJ[\w-]{{8,2000}}+\.[\w-]{{8,}}+(?:\.[\w-]*)?",
)
_PEM = r"[A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# Each pattern's only group is the secret.
_SHAPES = {
    "private key": re.compile(rf"(-----BEGIN {_PEM}(?s:.*?)(?:-----END {_PEM}|\Z))"),
    "API key": re.compile(f"({'|'.join(_KEYS)})"),
    "bearer token": re.compile(
        r"(?i:bearer) +((?=[\w.~+/-]{0,99}\d)[\w.~+/=-]{6,}|[\w.~+/=-]{16,})"
    ),
    "URL password": re.compile(r"://[^\s:/@\"']{0,200}+:(?!\d+(?:/|\b[^@\w]))([^\s\"']{1,200})@"),
    "password": re.compile(
        r"(?:\bcurl\b[^\n|;]{0,200}?\s(?:-u|--user)[ =]?[\"']?[^\s:]{1,100}+:"
        r"|\bmysql\w{0,5}\b[^\n|;]{0,200}?\s-p(?!\d+:\d)[\"']?"
        r"|(?i:<(?:password|secret|api-?key|token)>))"
        r"(?![$<\[])([^\s\"'<]{1,200})"
    ),
}
# The last lines of a private key, as in the context of a diff.
_END_OF_A_KEY = re.compile(
    rf"(?<![\w+/=])((?:[A-Za-z0-9+/=]{{4,80}}+\r?\n[ +-]?){{1,100}}+)-*END {_PEM}"
)
KEY_LINE = re.compile("[A-Za-z0-9+/]{32,}")
_SECRET_WORD = re.compile("key|token|secret|pass|pwd|credential|auth|cookie", re.IGNORECASE)
_VALUE = r"""(?P<quote>\\*["'])(?P<quoted>(?:(?!(?P=quote))(?:\\.|.))*+)|(?P<bare>[^\s"'`&,;\\]+)"""
_AFTER_A_NAME = re.compile(
    rf"""(?:\\*["']\]?)?(?P<sign>[ \t]*(?::=|=>|=(?!=)|:(?!:))[ \t]*| +)(?:{_VALUE})"""
)
_NAME = re.compile(r"(?<![\w.-])[\w.-]{3,80}+(?=[\\\"' \t:=])")
_REST_OF_HEADER = re.compile(r"""[^\r\n"'\\]*""")
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_PASSWORD = re.compile(r"(?:password|passwd|passphrase|[-_.]pass|[-_.]pwd|secret)s?$")
_WHICH_ONE = re.compile(
    r"(?:[-_](?:base|prod|production|dev|staging|test|live|old|new|local|\d+))+$"
)
# What stands before a name that starts its line, as in a .env or YAML file, or a diff of one.
_START_OF_A_SETTING = re.compile(r"(?:^|\n)(?: *\d+[\t→])?[ \t+-]*(?:export )?$")
_REST_OF_A_WORD = re.compile(r"(?:[^\s\"'`\\]|\\(?=[^\snrt\\\"']))*+")
_REST_OF_A_PHRASE = re.compile(r"(?: ?[^\s\"'`\\#])*")
_LOOKED_UP = re.compile(
    r"\$(?:[{(]|[A-Z\d_]+$|[a-z_]+$)|[<{\[(*]|[a-z_.]+[(\[]"
    r"|(?:self|os|args|config|settings|process)\.[A-Za-z_]"
)
_ORDINARY_NAME = re.compile(
    r"^key$|(?:^|[-_.])(?:sig|signature)$|\.key$"
    r"|(?:sort|cache|primary|foreign|partition|public|idempotency|row|object|state)[-_]key$"
    r"|(?:max|page|next|eos|bos|pad|progress)[-_]token$"
)
_CODE = re.compile(
    r"[$<{\[(*]|[\w.]+[(\[]|(?:self|os|args|config|settings|process)\.[A-Za-z_]"
    r"|(?:str|string|int|bool|bytes|none|null|nil|true|false|undefined|await|new)\b[):]*$",
    re.IGNORECASE,
)
_LONGEST_INDENT = 40
_USER = r"[\w-]+(?:\.[\w-]+)*"
HOME = re.compile(
    rf"(?=[/A-Z-]){_EDGE}(?:/(?:home|Users)/{_USER}|/root(?=/)|[A-Z]:(?:\\+|/)Users(?:\\+|/){_USER}"
    # As Claude Code names a project's folder.
    r"|(?<!-)-(?:home|Users)-\w+)"
)
HOME_IN_A_POINTER = re.compile(rf"(?<=/)~1(?:home|Users)~1{_USER}")


class Found(NamedTuple):
    """A secret's place in a text, and what sort it is."""

    start: int
    end: int
    sort: str


@lru_cache(4096)
def is_secret_name(name: str) -> bool:
    if len(name) > 80 or not _SECRET_WORD.search(name):
        return False
    words = _CAMEL_HUMP.sub("_", name).lower().lstrip("-")
    words = _WHICH_ONE.sub("", words)
    is_named_so = names_a_secret(words) or words.endswith(("api_keys", "cookies"))
    return bool(_PASSWORD.search(words)) or (is_named_so and not _ORDINARY_NAME.search(words))


def is_password_name(name: str) -> bool:
    return bool(_PASSWORD.search(name.lower()))


def secrets_in(text: str) -> list[Found]:
    """In order, and with no overlaps."""
    found = [
        Found(*match.span(1), sort)
        for sort, shape in _SHAPES.items()
        for match in shape.finditer(text)
    ]
    if "PRIVATE KEY" in text:
        ends = _END_OF_A_KEY.finditer(text)
        found += [
            Found(it.start(), it.start() + len(it[1].rstrip("\r\n +-")), "private key")
            for it in ends
        ]
    found += _named_values(text) if _SECRET_WORD.search(text) else ()
    merged: list[Found] = []
    for each in sorted(found, key=lambda each: each.start):
        if merged and each.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(each.end, merged[-1].end))
        elif each.end > each.start and text[each.start : each.end] != MASKED:
            merged.append(each)
    return merged


def _named_values(text: str) -> Iterator[Found]:
    """As in `password=…`, `"token": "…"`, `Cookie: …` and `--api-key …`."""
    reached = 0
    for match in _NAME.finditer(text):
        name = match[0]
        if match.start() < reached or not is_secret_name(name):
            continue
        given = _AFTER_A_NAME.match(text, match.end())
        if given is None:
            continue
        before = text[max(0, match.start() - _LONGEST_INDENT) : match.start()]
        is_in_a_pointer = before.endswith("/") and given["quote"]
        if given["sign"].isspace() and not (name.startswith("--") or is_in_a_pointer):
            continue
        start, end = given.span("bare" if given["bare"] else "quoted")
        if given["bare"] and name.lower().endswith(("authorization", "cookie")):
            end = (_REST_OF_HEADER.match(text, start) or given).end()
        elif given["bare"] and name.isupper() and given["sign"] == "=" and _is_a_setting(before):
            end = (_REST_OF_A_WORD.match(text, start) or given).end()
            if _LOOKED_UP.match(text[start:end]) or text[start:end] in ("None", "True", "False"):
                continue
        elif given["bare"]:
            end = start + len(given["bare"].rstrip(")}"))
            if not _may_be_secret(name, given["sign"], text[start:end]):
                continue
            if is_password_name(name) and given["sign"] == ": " and _is_a_setting(before):
                end = (_REST_OF_A_PHRASE.match(text, start) or given).end()
        reached = end
        yield Found(start, end, f"value of {name.lstrip('-')}")


def _is_a_setting(before: str) -> bool:
    return _START_OF_A_SETTING.search(before) is not None


def _may_be_secret(name: str, sign: str, value: str) -> bool:
    """For a value with no quotes, which is often code or prose."""
    if _CODE.match(value) or value.startswith("--"):
        return False
    if sign == "=" or sign.isspace() or is_password_name(name):
        return True
    return len(value) >= 16 or (len(value) >= 6 and any(map(str.isdigit, value)))
