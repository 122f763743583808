"""A database that holds a format's records as text is not a log of that format."""

import contextlib
import sqlite3

import pytest

from support import FIXTURES
from unspool.sources.sample import Sampler
from unspool.workspace.registry import format_named


def sample_of(path):
    sampler = Sampler(path, named=True)
    sampler.push(path.read_bytes())
    return sampler.pause(final=True)


@pytest.mark.parametrize("name", ["ag-ui", "behest", "swink"])
def test_a_format_does_not_claim_a_database_for_the_text_in_it(tmp_path, name):
    log, path = min((FIXTURES / name).rglob("*.jsonl")), tmp_path / "runs.db"
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("create table runs (log text)")
        database.execute("insert into runs values (?)", (log.read_text(),))
    assert format_named(name).detect(sample_of(log)) > 0
    assert format_named(name).detect(sample_of(path)) == 0
