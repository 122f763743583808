"""The index on disk saves work, and nothing that is wrong with it changes an answer."""

import errno
import gzip
import json
import os
import random
import shutil
import stat
import subprocess
import sys

import pytest

import unspool
from histories import random_history, small_keyframes
from indexing import everything_in, index_small_logs, pack_small_keyframes, without_an_index
from support import (
    FIXTURES,
    PATIENCE_SECONDS,
    append_lines,
    call,
    canonical,
    header,
    put,
    say,
    write_lines,
)
from unspool.errors import BadRecord, UnspoolError
from unspool.formats.unspool_log import UnspoolLog
from unspool.formats.unspool_log.threads import UnspoolReader
from unspool.storage import cache
from unspool.workspace import caching

POINTERS = ("", "/a", "/a/0", "/b", "/b/c", "/c/a")
QUERIES = ("message", "x", "changed:/a", "changed:/b/*", "kind:error")


@pytest.fixture
def folded(monkeypatch):
    return index_small_logs(monkeypatch)


@pytest.fixture
def log(tmp_path):
    return counter_log(tmp_path / "log.jsonl")


def counter_log(path, steps=300):
    return write_lines(path, [header(), *(put("/n", 1000 + step) for step in range(steps))])


def indexes():
    return [path for path, _ in cache.cached_files()]


def end_of(path):
    with unspool.open(path) as opened:
        assert opened.problems == []
        return opened.timeline().at("end").state


def is_read_whole(path, folded, state=None):
    folded.clear()
    assert end_of(path) == (state or {"n": 1299})
    return sum(folded) >= path.stat().st_size - len(folded)


# Equal answers


@pytest.mark.parametrize("seed", range(12))
def test_frames_blame_and_search_are_equal_with_the_index_as_a_log_grows(
    tmp_path, monkeypatch, folded, seed
):
    (pack_small_keyframes if seed % 2 else small_keyframes)(monkeypatch, [2, 3, 7][seed % 3])
    chance, path = random.Random(seed), tmp_path / "log.jsonl"
    states, _ = random_history(path, seed, 90)
    lines = path.read_bytes().splitlines(keepends=True)
    for count in (*sorted(chance.sample(range(20, 90), 2)), len(lines)):
        path.write_bytes(b"".join(lines[:count]))
        expected = without_an_index(monkeypatch, path, POINTERS, QUERIES)
        for _ in range(2):
            folded.clear()
            assert everything_in(path, POINTERS, QUERIES) == expected
        assert sum(folded) <= path.stat().st_size / 10
    assert expected["threads"]["t"]["states"] == list(map(canonical, states[::-1]))


@pytest.mark.parametrize("name", ["unspool", "claude-code", "codex"])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.95])
def test_each_format_that_resumes_gives_equal_answers(tmp_path, monkeypatch, folded, name, share):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    whole = {path: path.read_bytes() for path in folder.rglob("*.jsonl")}
    for path, data in whole.items():
        lines = data.splitlines(keepends=True)
        path.write_bytes(b"".join(lines[: max(3, int(len(lines) * share))]))
    everything_in(folder)
    assert indexes()
    for path, data in whole.items():
        path.write_bytes(data)
    asked = (folder, [""], ["the", "kind:call"])
    expected, size = without_an_index(monkeypatch, *asked), sum(map(len, whole.values()))
    for _ in range(2):
        folded.clear()
        assert everything_in(*asked) == expected
    assert sum(folded) < size / 5


def test_damage_odd_values_and_several_threads_come_back(tmp_path, monkeypatch, folded):
    odd = {"big": -(2**200), "one": 1.0, "lone": "\ud800", "far": float("inf"), "": [{}]}
    path = write_lines(
        tmp_path / "log.jsonl",
        [
            header("a", odd, title="First", context=[say("user", "earlier")]),
            call("c", "look", at=odd),
            say("tool", "no", tool_call_id="c", is_error=True, usage={"input_tokens": 5}),
            header("b", parent="a"),
            put("/x", odd),
            put("/no/such", 1, thread="a"),
            {"unspool": 2, "type": "thread", "id": "later"},
        ],
    )
    with path.open("a") as file:
        file.write('{"type": "patch", "thread": "b", "ops": [\n' + json.dumps(header("b")) + "\n")
    expected = without_an_index(monkeypatch, path, [""])
    assert len(expected["problems"]) == 3
    everything_in(path)
    folded.clear()
    assert everything_in(path, [""]) == expected
    assert folded == []


@pytest.mark.parametrize("cut", [1, 2, 20])
def test_a_last_line_that_was_unfinished_is_read_once_it_is_whole(log, monkeypatch, folded, cut):
    whole = log.read_bytes()
    log.write_bytes(whole[:-cut])
    for _ in range(2):
        assert everything_in(log) == without_an_index(monkeypatch, log)
    log.write_bytes(whole)
    append_lines(log, [put("/m", 1)])
    assert everything_in(log) == without_an_index(monkeypatch, log)


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress,
        lambda data: data.decode().encode("utf-16"),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"[" + b",\n".join(data.splitlines()) + b"]",
    ],
)
def test_a_file_saved_in_another_form_is_equal_too(log, monkeypatch, folded, saved):
    log.write_bytes(saved(log.read_bytes()))
    expected = without_an_index(monkeypatch, log)
    assert [everything_in(log), everything_in(log)] == [expected, expected]


def test_following_goes_on_from_the_index(log, folded, follow):
    end_of(log)
    following = follow(log)
    folded.clear()
    timeline = following.log.timeline()
    assert (timeline.last_step, list(following.log.timelines)) == (300, ["t"])
    append_lines(log, [put("/n", "new")])
    following.until(lambda: timeline.last_step == 301)
    assert [timeline.at(step).state["n"] for step in (1, 300, 301)] == [1000, 1299, "new"]
    assert sum(folded) < 100


# Work saved


def test_an_unchanged_log_is_not_folded_again(log, folded):
    assert is_read_whole(log, folded)
    folded.clear()
    assert end_of(log) == {"n": 1299}
    assert folded == []


def test_a_small_append_is_all_that_is_folded_and_the_index_is_not_written_again(log, folded):
    end_of(log)
    before, size = indexes()[0].read_bytes(), log.stat().st_size
    append_lines(log, [put("/n", step) for step in range(3)])
    folded.clear()
    assert end_of(log) == {"n": 2}
    assert 0 < sum(folded) <= log.stat().st_size - size
    assert indexes()[0].read_bytes() == before


def test_keyframes_are_read_from_the_index_only_when_needed(tmp_path, monkeypatch, folded):
    path = counter_log(tmp_path / "log.jsonl", 20_000)
    end_of(path)
    parts, part = [], cache.CacheReader.part
    monkeypatch.setattr(cache.CacheReader, "part", lambda it, at: parts.append(at) or part(it, at))
    timeline = unspool.open(path).timeline()
    assert len(parts) < 15 < len(timeline.history._keyframes)
    for step in random.Random(1).sample(range(1, 20_000), 20):
        before = timeline.history.replayed_records
        assert timeline.at(step).state == {"n": 999 + step}
        assert timeline.history.replayed_records - before <= 1020


@pytest.mark.parametrize("seed", range(6))
def test_branches_come_back_from_the_index_and_go_on(tmp_path, folded, monkeypatch, seed):
    chance, lines = random.Random(seed), []
    for at in range(80):
        parent = chance.randrange(at) if at and chance.random() < 0.3 else at - 1
        ids = {"uuid": f"u{at}", "parentUuid": f"u{parent}" if at else None, "sessionId": "s"}
        lines.append({"type": "user", "message": {"role": "user", "content": f"p{at}"}, **ids})

    def frames(path):
        return {
            id: [[it.content for it in each.at(at).messages] for at in range(each.last_step + 1)]
            for id, each in unspool.open(path).timelines.items()
        }

    path = write_lines(tmp_path / "s.jsonl", lines[:60])
    first = frames(path)
    assert indexes() and len(first) > 5 and frames(path) == first
    append_lines(path, lines[60:])
    resumed, again = frames(path), frames(path)
    monkeypatch.setenv("UNSPOOL_CACHE_MB", "0")
    assert resumed == again == frames(path)


def test_a_small_log_gets_no_index(log):
    end_of(log)
    assert not cache.cache_folder().exists()


# Never believed blindly


@pytest.mark.parametrize("old", [1000, 1150, 1299])
def test_other_content_of_the_same_size_and_time_is_noticed(log, folded, old):
    end_of(log)
    status = log.stat()
    with log.open("r+b") as file:
        file.seek(file.read().index(b"%d" % old))
        file.write(b"7777")
    os.utime(log, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert unspool.open(log).timeline().at(old - 999).state == {"n": 7777}


def test_a_log_that_has_become_shorter_is_read_anew(log, folded):
    end_of(log)
    assert is_read_whole(counter_log(log, 200), folded, {"n": 1199})


def test_a_torn_or_flipped_index_only_costs_time(log, folded):
    end_of(log)
    [index] = indexes()
    sound, chance = index.read_bytes(), random.Random(1)
    torn = [sound[:size] for size in (0, 7, 16, 24, len(sound) // 2, len(sound) - 1)]
    places = [0, len(sound) - 1, len(sound) - 9, *chance.sample(range(len(sound)), 25)]
    flipped = [sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :] for at in places]
    for damaged in (*torn, *flipped, sound + b"\0", chance.randbytes(5000)):
        index.write_bytes(damaged)
        assert is_read_whole(log, folded)
        assert not is_read_whole(log, folded), "it is written again"


def test_the_index_of_another_log_is_not_taken(log, folded):
    end_of(log)
    [index] = indexes()
    other = shutil.copy(log, log.with_name("other.jsonl"))
    end_of(other)
    [foreign] = set(indexes()) - {index}
    foreign.replace(index)
    assert is_read_whole(log, folded)


@pytest.mark.parametrize("parts", [[], [b""], [b"not packed"]])
def test_a_whole_cache_file_that_is_no_index_is_not_taken(log, folded, parts):
    end_of(log)
    with cache.CacheWriter(cache.cache_folder(), indexes()[0].stem, 10**6) as file:
        list(map(file.add, parts))
        file.commit()
    assert is_read_whole(log, folded)


@pytest.mark.parametrize(
    "change",
    [
        (caching, "__version__", "99"),
        (UnspoolLog, "version", 99),
        (caching, "_files_signature", lambda _: "edited code"),
        (cache, "_MAGIC", b"unspool cache 9\n"),
    ],
)
def test_an_index_of_another_version_is_not_taken(log, monkeypatch, folded, change):
    end_of(log)
    monkeypatch.setattr(*change)
    assert is_read_whole(log, folded)


def test_a_reader_that_fails_to_resume_starts_again(log, monkeypatch, folded):
    end_of(log)

    def fail(*_):
        raise BadRecord("no")

    monkeypatch.setattr(UnspoolReader, "resume", fail)
    assert is_read_whole(log, folded)
    assert list(unspool.open(log).timelines) == ["t"]


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_bytes(b"")])
def test_an_index_that_is_harmed_while_open_changes_no_frame(tmp_path, monkeypatch, folded, harm):
    small_keyframes(monkeypatch, 5)
    lines = [header(state={"list": []})]
    for step in range(100):
        lines += [put("/list/-", step), say("user", f"message {step}")]
    path = write_lines(tmp_path / "log.jsonl", lines)
    end_of(path)
    timeline = unspool.open(path).timeline()
    harm(indexes()[0])
    for count in (70, 3, 100, 41):
        frame = timeline.at(2 * count)
        assert (frame.state, len(frame.messages)) == ({"list": list(range(count))}, count)


def test_an_index_that_is_harmed_while_followed_does_not_stop_the_log(
    tmp_path, monkeypatch, folded, follow
):
    small_keyframes(monkeypatch, 5)
    lines = [header(state={"list": []}), *(put("/list/-", step) for step in range(100))]
    path = write_lines(tmp_path / "log.jsonl", lines)
    end_of(path)
    following = follow(path)
    indexes()[0].write_bytes(b"")
    for last in (200, 300):
        append_lines(path, [put("/list/-", step) for step in range(last - 100, last)])
        following.until(lambda last=last: following.log.timeline().last_step == last)
    assert following.log.problems == []
    for timeline in (following.log.timeline(), unspool.open(path).timeline()):
        assert timeline.at(50).state == {"list": list(range(50))}


def test_several_processes_at_once_leave_one_sound_index(tmp_path, folded):
    path = counter_log(tmp_path / "log.jsonl", 30_000)
    code = (
        "import sys, unspool\nfrom unspool.storage import cache\n"
        "from unspool.workspace import feed\nfeed._SMALLEST_INDEXED = 0\n"
        "for _ in range(4):\n cache.trim(0)\n for _ in range(2):\n"
        "  assert unspool.open(sys.argv[1]).timeline().at(20_000).state == {'n': 20_999}"
    )
    running = [subprocess.Popen([sys.executable, "-c", code, path]) for _ in range(3)]
    assert [each.wait(PATIENCE_SECONDS) for each in running] == [0, 0, 0]
    assert [each.suffix for each in indexes()] == [".cache"]
    assert not is_read_whole(path, folded, {"n": 30_999})


# The cache folder


@pytest.mark.parametrize("writes_allowed", [0, 1, 3])
def test_a_full_disk_leaves_nothing_behind(log, monkeypatch, folded, writes_allowed):
    allowed, write = iter(range(writes_allowed)), cache.CacheWriter._write

    def write_until_full(writer, data):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(writer, data)

    monkeypatch.setattr(cache.CacheWriter, "_write", write_until_full)
    assert is_read_whole(log, folded)
    assert indexes() == []


def test_a_read_only_cache_is_still_read(log, monkeypatch, folded):
    end_of(log)
    real_open = os.open

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    # Permissions would not stop root, who runs the tests in some containers.
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(
        os,
        "open",
        lambda at, flags, *more: (refuse if flags & os.O_CREAT else real_open)(at, flags),
    )
    assert not is_read_whole(log, folded)
    assert is_read_whole(counter_log(log, 200), folded, {"n": 1199})


def test_a_cache_folder_that_cannot_be_made_only_costs_time(log, monkeypatch, folded):
    monkeypatch.setenv("XDG_CACHE_HOME", str(log))
    assert is_read_whole(log, folded) and is_read_whole(log, folded)


def test_the_cache_is_the_owner_s_alone(log, folded):
    before = os.umask(0)
    try:
        end_of(log)
    finally:
        os.umask(before)
    [index] = indexes()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (index.parent, index)] == [0o700, 0o600]
    index.chmod(0o666)
    assert is_read_whole(log, folded)


def test_the_cap_drops_what_was_used_longest_ago(tmp_path, monkeypatch, folded):
    paths, files = [counter_log(tmp_path / f"{name}.jsonl") for name in "abcd"], []
    for age, path in enumerate(paths[:3]):
        end_of(path)
        files += set(indexes()) - set(files)
        os.utime(files[-1], (age, age))
    limit = files[0].stat().st_size * 7 // 2
    monkeypatch.setattr(cache, "size_limit", lambda: limit)
    end_of(paths[0])
    end_of(paths[3])
    assert [each.exists() for each in files] == [True, False, True]
    assert len(indexes()) == 3


def test_an_index_larger_than_the_cap_is_not_kept(log, monkeypatch, folded):
    monkeypatch.setattr(cache, "size_limit", lambda: 200)
    end_of(log)
    assert indexes() == []


def test_what_a_killed_process_left_is_dropped_once_it_is_old(log, folded):
    cache.cache_folder().mkdir(parents=True)
    old, fresh, other = (cache.cache_folder() / it for it in ("a.cache.1", "b.cache.2", "notes"))
    for each in (old, fresh, other):
        each.touch()
    for each in (old, other):
        os.utime(each, (0, 0))
    end_of(log)
    assert [each.exists() for each in (old, fresh, other)] == [False, True, True]


def test_a_cache_that_is_off_is_neither_read_nor_written(log, monkeypatch, folded):
    end_of(log)
    kept = indexes()
    monkeypatch.setenv(cache.SIZE_VARIABLE, "0")
    assert is_read_whole(log, folded)
    end_of(counter_log(log.with_name("other.jsonl")))
    assert indexes() == kept


@pytest.mark.parametrize("size", ["lots", "-1", "1.5"])
def test_a_cap_that_is_no_number_is_named(log, monkeypatch, folded, size):
    monkeypatch.setenv(cache.SIZE_VARIABLE, size)
    with pytest.raises(UnspoolError, match="UNSPOOL_CACHE_MB must be a whole number"):
        end_of(log)
