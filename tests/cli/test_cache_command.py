from indexing import index_small_logs
from support import FIXTURES, json_rows, run_cli
from unspool.storage.cache import cache_folder, cached_files
from unspool.workspace.log import open_log


def test_it_shows_the_cache_and_clears_only_that(monkeypatch):
    assert "0.0 MiB in 0 files" in run_cli("cache").stdout
    index_small_logs(monkeypatch)
    open_log(FIXTURES / "unspool" / "trip.jsonl").close()
    [(_, status)] = cached_files()
    (cache_folder() / "notes.txt").write_text("not unspool's")
    assert json_rows(run_cli("cache", "--json")) == [
        {"folder": str(cache_folder()), "files": 1, "bytes": status.st_size, "max_bytes": 2**31}
    ]
    assert "Deleted 1 file" in run_cli("cache", "--clear").stderr
    assert [each.name for each in cache_folder().iterdir()] == ["notes.txt"]


def test_it_says_when_the_cache_is_off_or_its_cap_is_no_number(monkeypatch):
    monkeypatch.setenv("UNSPOOL_CACHE_MB", "0")
    assert "cap     off" in run_cli("cache").stdout
    monkeypatch.setenv("UNSPOOL_CACHE_MB", "2 GB")
    refused = run_cli("cache")
    assert refused.returncode == 2 and "must be a whole number" in refused.stderr


def test_it_fails_if_something_cannot_be_deleted():
    (cache_folder() / "folder.cache").mkdir(parents=True)
    refused = run_cli("cache", "--clear")
    assert refused.returncode == 2 and "1 file could not be deleted" in refused.stderr
