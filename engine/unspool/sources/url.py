"""The URL of a PostgreSQL database, in a form that cannot show its password."""

import os
import re
from collections.abc import Iterable
from typing import Self
from urllib.parse import quote, unquote

from unspool.errors import SourceError

# SQLAlchemy's form, as in `postgresql+psycopg://`, names a driver too.
_SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_ANY_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_HOST = r"(?:\[[^\]@/]*\]|[^:,@/\[\]]*)(?::\d*)?"
_PLACE = re.compile(rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/(?P<database>[^@]*))?")
_PASSWORD_SETTING = re.compile(r"(?:^|\s)password\s*=")
# The parameters that say which database is meant and how to reach it. Any other may be a secret.
_SHOWN_PARAMETERS = frozenset(
    {"host", "hostaddr", "port", "dbname", "user", "service", "passfile"}
    | {"sslmode", "sslrootcert", "sslcert", "sslkey", "channel_binding", "target_session_attrs"}
)
_ONLY_SEARCH_PATH = re.compile(r'(?:-c ?|--)search_path=[\w,"$]+')
_VARIABLES = {"host": "PGHOST", "hostaddr": "PGHOSTADDR", "port": "PGPORT", "dbname": "PGDATABASE"}
MALFORMED = (
    "it is not a valid URL; the form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE, "
    "with libpq's parameters, and with any of @ / ? & % in a password percent-encoded (%40 for @)"
)


class DatabaseUrl(str):
    """As text, it is the database's name, which may be shown and stored: it has no secret.

    Only `conninfo`, which is for the driver, has the password.
    """

    conninfo: str

    def __new__(cls, given: str) -> Self:
        if isinstance(given, cls):
            return given
        rest = given.partition("://")[2]
        url = super().__new__(cls, f"postgresql://{_without_secrets(rest)}")
        url.conninfo = f"postgresql://{rest}"
        return url


def is_database_url(given: object) -> bool:
    return isinstance(given, str) and _SCHEME.match(given) is not None


def is_url(text: str) -> bool:
    return _ANY_URL.match(text) is not None


def is_connection_string(text: str) -> bool:
    """Whether it is libpq's other form, `host=… password=…`, and has a password."""
    return _PASSWORD_SETTING.search(text) is not None


def _without_secrets(rest: str) -> str:
    """A URL, after its scheme, is split as libpq splits it.

    It is refused where libpq would take part of a badly escaped password for a host or a
    database: that part would be sent out, and shown in errors.
    """
    credentials = found[0] if (found := re.match(r"[^@/]*@", rest)) else ""
    place, _, query = rest.removeprefix(credentials).partition("?")
    user = credentials.removesuffix("@").partition(":")[0]
    pairs = [each.partition("=") for each in query.split("&") if each]
    parts = _PLACE.fullmatch(place)
    if (
        parts is None
        or "?" in user
        or re.search(r"\?\w+=", credentials)
        or re.search(r"[\0\ud800-\udfff]", rest)
        or not all(re.fullmatch(r"\w+", key) and equals for key, equals, _ in pairs)
        or any("@" in value and not key.endswith(("user", "password")) for key, _, value in pairs)
    ):
        raise SourceError(f"postgresql://…: {MALFORMED}")
    shown = {key: value for key, _, value in pairs if _is_shown(key, unquote(value))}
    hosts = parts["hosts"]
    in_place = {"host": hosts.partition(":")[0], "port": ":" in hosts, "dbname": parts["database"]}
    shown |= _from_environment([*shown, *(key for key in in_place if in_place[key])])
    query = "&".join(f"{key}={value}" for key, value in shown.items())
    return f"{user and f'{user}@'}{place}{query and f'?{query}'}"


def _is_shown(key: str, value: str) -> bool:
    return key in _SHOWN_PARAMETERS or bool(key == "options" and _ONLY_SEARCH_PATH.fullmatch(value))


def _from_environment(given: Iterable[str]) -> dict[str, str]:
    """What libpq's variables add to a URL, so that one name never stands for two databases."""
    given = set(given)
    # A service's own settings come before the variables.
    by_service = "service" in given or os.environ.get("PGSERVICE")
    variables = {"service": "PGSERVICE"} if by_service else _VARIABLES
    values = {key: os.environ.get(name) for key, name in variables.items() if key not in given}
    return {key: quote(os.fsencode(value), "/,:") for key, value in values.items() if value}


def without_secrets(url: str) -> str:
    """Any URL as it may be shown: with no password, query or fragment."""
    scheme, _, rest = url.partition("://")
    # A password may hold any character unescaped, so all up to the last @ counts as credentials.
    credentials, _, place = rest.rpartition("@")
    if "?" in credentials.partition(":")[0] or "=" in credentials.partition("?")[2]:
        return f"{scheme}://…"  # The @ may be in the query, or the ? in the password.
    user = credentials.partition(":")[0]
    return f"{scheme}://{user and f'{user}@'}{re.split('[?#]', place)[0]}"


def hide_passwords(text: str, arguments: Iterable[str]) -> str:
    """`text`, which may quote a URL that was given where a command expects something else.

    It may have cut the URL short, so whatever starts as the URL does, up to its secret, is taken
    for it.
    """
    for argument in arguments:
        if found := _SCHEME.search(argument):
            url = argument[found.start() :]
            secret = re.search(r"://[^:/@]*:(?=.*@)|password=", url)
            for form in (repr(url)[1:-1], url) if secret else ():
                start = re.escape(url[: secret.end()]) if secret else ""
                text = re.sub(f"{re.escape(form)}|{start}\\S*", f"{found[0]}…", text)
    return text
