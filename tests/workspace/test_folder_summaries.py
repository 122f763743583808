"""Summaries of a large folder's threads, and their cache."""

import os
import shutil
import weakref
from operator import attrgetter

import pytest

from file_sessions import Session
from indexing import index_small_logs
from support import FIXTURES, append_lines
from unspool.slices import collector_paused
from unspool.storage import cache
from unspool.storage.prices import Prices, prices_file
from unspool.workspace import feed, scheduler, workspace
from unspool.workspace.log import open_log
from unspool.workspace.summaries import summary_of

INFO = attrgetter("title", "parent", "parent_call", "origin", "project")


@pytest.fixture
def folded(monkeypatch):
    folded = index_small_logs(monkeypatch)
    monkeypatch.setattr(feed, "_SMALLEST_INDEXED", 2**40)
    monkeypatch.setattr(scheduler, "_EAGER_FILES", 0)
    return folded


@pytest.fixture
def folder(tmp_path):
    [session] = (FIXTURES / "claude-code").glob("*.jsonl")
    for number in range(4):
        id = f"{number}{session.stem[1:]}"
        (tmp_path / f"{id}.jsonl").write_text(session.read_text().replace(session.stem, id))
    return tmp_path


def summaries(path, *, by_reading=False):
    with open_log(path) as log:
        prices = Prices()
        if by_reading:
            log.read_all()
        else:
            list(log.workspace.visit(prices, only_to_summarise=True))
        return {id: (*INFO(each), summary_of(each, prices)) for id, each in log.timelines.items()}


def test_summaries_equal_those_of_a_full_read_and_are_not_worked_out_twice(folder, folded):
    expected = summaries(folder, by_reading=True)
    assert len(expected) >= 4 and all(each[-1].steps for each in expected.values())
    assert summaries(folder) == expected
    folded.clear()
    assert summaries(folder) == expected
    assert folded == []


def test_the_first_files_of_a_large_folder_are_not_read_again_either(folder, monkeypatch, folded):
    monkeypatch.setattr(scheduler, "_EAGER_FILES", 2)
    expected = summaries(folder, by_reading=True)
    assert summaries(folder) == expected
    with monkeypatch.context() as inside:
        inside.setattr(Prices, "rates", lambda *_: pytest.fail("a price was looked up"))
        folded.clear()
        assert (summaries(folder), folded) == (expected, [])
    for path in folder.glob("*.jsonl"):
        path.write_text(path.read_text().replace("claude-", "xlaude-"))
    assert expected != summaries(folder) == summaries(folder, by_reading=True)


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_files_that_are_read_together_are_summarised_alike(tmp_path, folded, name):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    expected = summaries(folder, by_reading=True)
    assert [summaries(folder), summaries(folder)] == [expected, expected]


def test_only_a_changed_file_is_read_again_even_at_the_same_size_and_time(folder, folded):
    before = summaries(folder)
    path = min(folder.glob("*.jsonl"))
    status = path.stat()
    path.write_text(
        path.read_text().replace('"model":"c', '"model":"x').replace(': "claude-', ': "xlaude-')
    )
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    folded.clear()
    after = summaries(folder)
    assert 0 < sum(folded) <= status.st_size == path.stat().st_size
    assert before != after == summaries(folder, by_reading=True)


def test_a_file_that_has_grown_is_summarised_again(folder, folded):
    before = summaries(folder)
    append_lines(min(folder.glob("*.jsonl")), [{"type": "custom-title", "customTitle": "New"}])
    assert before != summaries(folder) == summaries(folder, by_reading=True)


@pytest.mark.parametrize("facts", ['{"description": "Prices"}', '{"toolUseId": "another"}'])
def test_a_sub_agents_facts_that_come_later_are_not_hidden_by_the_cache(tmp_path, folded, facts):
    session = Session()
    session.sub_agent("mender")[0].run("ls")
    session.save(tmp_path)
    [beside] = tmp_path.rglob("*.meta.json")
    beside.unlink()
    before = summaries(tmp_path)
    beside.write_text(facts)
    assert before != summaries(tmp_path) == summaries(tmp_path, by_reading=True)


def test_new_prices_are_not_hidden_by_the_cache(folder, folded):
    before = summaries(folder)
    prices_file().parent.mkdir(parents=True)
    model = next(iter(before.values()))[-1].model
    prices_file().write_text(f'{{"{model}": {{"input": 900, "output": 900}}}}')
    assert before != summaries(folder) == summaries(folder, by_reading=True)


def test_damaged_summaries_and_a_cache_that_is_off_only_cost_time(folder, monkeypatch, folded):
    expected = summaries(folder)
    for path, status in cache.cached_files():
        os.truncate(path, status.st_size - 1)
    assert summaries(folder) == expected
    cache.trim(0)
    monkeypatch.setenv(cache.SIZE_VARIABLE, "0")
    assert summaries(folder) == expected
    assert cache.cached_files() == []


def test_visited_threads_are_put_away_and_can_still_be_read(folder, folded):
    with open_log(folder) as log:
        visited = {it.id: it.at("end").messages for it in log.workspace.visit(Prices()) if it}
        assert not any(each.history_so_far.last for each in log.timelines.values())
        assert {id: each.at("end").messages for id, each in log.timelines.items()} == visited


def test_the_readers_of_visited_files_are_freed_on_the_way(folder, monkeypatch, folded):
    monkeypatch.setattr(workspace, "_VISITS_BETWEEN_COLLECTIONS", 2)
    with open_log(folder) as log, collector_paused():
        groups = log.workspace._scheduler.groups.values()
        readers = [weakref.ref(group.context.reader) for group in groups]
        list(log.workspace.visit(Prices()))
        assert [each() for each in readers] == [None] * 4


def test_the_problems_of_a_file_are_remembered(folder, folded):
    with min(folder.glob("*.jsonl")).open("a") as file:
        file.write('{"type": "user", "mess\n{"type": "custom-title", "customTitle": "New"}\n')
    expected = open_log(folder).problems
    for _ in range(2):
        with open_log(folder) as log:
            list(log.workspace.visit(Prices(), only_to_summarise=True))
            assert log.workspace.problems() == expected != []
