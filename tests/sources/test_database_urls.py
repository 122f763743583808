"""Naming a database without its password. Nothing here connects to one."""

import os

import pytest

from support import FIXTURES, run_cli
from unspool.errors import SourceError
from unspool.sources.url import DatabaseUrl

LOG = next((FIXTURES / "langgraph").glob("*.sqlite"))


@pytest.fixture(autouse=True)
def no_libpq_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("postgres://ann:s3cret@db:6432/runs", "ann@db:6432/runs"),
        ("postgresql+psycopg://ann:s3?cr:et#@[::1]/runs", "ann@[::1]/runs"),
        ("postgresql://:s3cret@one:1,two:2", "one:1,two:2"),
        ("postgresql://db/runs?password=a@s3cret&sslmode=require", "db/runs?sslmode=require"),
        ("postgresql:///runs?sslpassword=s3cret&user=a@b&host=/run", "/runs?user=a@b&host=/run"),
        ("postgresql://db/?options=-csearch_path%3Da", "db/?options=-csearch_path%3Da"),
        ("postgresql://db/?options=-capp.key%3Ds3cret", "db/"),
    ],
)
def test_the_name_says_which_database_and_holds_no_secret(given, name):
    url = DatabaseUrl(given)
    assert (f"{url}", repr(url)) == (f"postgresql://{name}", repr(f"postgresql://{name}"))
    assert url.conninfo.partition("://")[2] == given.partition("://")[2]
    assert DatabaseUrl(str(url)) == url


@pytest.mark.parametrize(
    "rest",
    [
        "ann:a@s3cret@db/runs",
        "ann:a@b/s3cret?#@db/runs",
        "ann:12/s3cret@db/runs",
        "ann:s3cret/runs",
        "ann:1/a?host=s3cret@db/runs",
        "db?password=a@s3cret",
        "db:5432?password=a@s3cret",
        "db/runs?password=a&s3cret",
    ],
)
def test_a_url_whose_password_could_pass_for_something_else_is_refused(rest):
    with pytest.raises(SourceError, match="percent-encoded") as refusal:
        DatabaseUrl(f"postgresql://{rest}")
    assert "s3cret" not in str(refusal.value)


def test_a_url_in_the_wrong_place_is_not_quoted_with_its_password(tmp_path):
    url = f"postgresql://ann:s3cret{'s3cret' * 20}@/runs?host={tmp_path}"
    for arguments in [
        ("threads", LOG, url),
        ("state", LOG, "--thread", url),
        ("blame", LOG, url, "--thread", "order"),
        ("state", LOG, "--thread", "order", f"--at={url}"),
        ("record", LOG, "--out", url),
        (f"host={tmp_path} password=s3cret",),
    ]:
        result = run_cli(*arguments)
        assert result.returncode == 2 and "postgresql://" in result.stderr, result
        assert "s3cret" not in result.stderr
