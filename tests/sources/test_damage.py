"""What a crashed writer leaves behind: every whole record is kept, and the damage is named."""

import gzip
import json

import pytest

import unspool
from support import as_lines, header, put, write_lines
from unspool.sources import store

HEAD, FIRST, SECOND = (as_lines([line]) for line in (header(), put("/a", 1), put("/b", {"c": 2})))


def opened(tmp_path, content):
    (tmp_path / "t.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    log = unspool.open(tmp_path / "t.jsonl")
    return log, [(problem.line, problem.severity) for problem in log.problems]


@pytest.mark.parametrize("cut", range(1, len(SECOND) - 1))
def test_a_record_written_after_a_torn_one_is_salvaged(tmp_path, cut):
    log, problems = opened(tmp_path, HEAD + SECOND[:cut] + FIRST)
    frame = log.timeline().at("end")
    assert (frame.state, frame.trust, problems) == ({"a": 1}, "uncertain", [(2, "error")])


@pytest.mark.parametrize("cut", range(1, len(SECOND) - 1))
def test_a_torn_last_line_is_reported_and_no_part_of_it_is_a_step(tmp_path, cut):
    log, problems = opened(tmp_path, HEAD + FIRST + SECOND[:cut])
    frame = log.timeline().at("end")
    assert (frame.step, frame.state, frame.trust, problems) == (
        1,
        {"a": 1},
        "exact",
        [(3, "error")],
    )


@pytest.mark.parametrize("damage", [b"\0" * 4096, b"\xff\xfe{\n", b"not json\n", b"7\n"])
def test_damage_between_records_costs_none_of_them(tmp_path, damage):
    log, problems = opened(tmp_path, (HEAD + FIRST).encode() + damage + SECOND.encode())
    assert (log.timeline().at("end").state, problems) == ({"a": 1, "b": {"c": 2}}, [(3, "error")])
    assert [log.timeline().at(at).trust for at in (1, "end")] == ["exact", "uncertain"]


def test_two_whole_records_on_a_line_are_no_damage(tmp_path):
    log, problems = opened(tmp_path, HEAD + FIRST.strip() + SECOND)
    assert (log.timeline().at("end").state, problems) == ({"a": 1, "b": {"c": 2}}, [])


def test_a_snapshot_ends_the_doubt(tmp_path):
    log, _ = opened(
        tmp_path, HEAD + "{torn\n" + as_lines([{"type": "snapshot", "state": {"z": 1}}])
    )
    assert (log.timeline().at("end").trust, log.timeline().at("end").reason) == ("exact", None)


def test_a_damaged_line_may_be_any_thread_s_unless_it_names_one(tmp_path):
    start = as_lines([header("a"), header("b")])
    later = as_lines([put("/x", 1, thread="a"), put("/x", 1, thread="b")])
    for torn, trusts in (('{"type":"pa', "uu"), ('{"thread":"a","source":"b","ty', "ue")):
        log, _ = opened(tmp_path, f"{start}{torn}\n{later}")
        assert "".join(log.timeline(name).at("end").trust[0] for name in "ab") == trusts


def test_the_lines_after_a_damaged_header_are_not_the_previous_thread_s(tmp_path):
    log, problems = opened(tmp_path, HEAD + '{"unspool":1,"type":"thread","id":"b","sta\n' + FIRST)
    assert (log.timeline("t").last_step, log.timeline("b").at("end").state) == (0, {"a": 1})
    assert (log.timeline("b").at("end").trust, problems) == ("uncertain", [(2, "error")])


def test_a_log_without_its_header_is_partial(tmp_path):
    log, _ = opened(tmp_path, FIRST + SECOND)
    assert (log.timeline().format, log.timeline().at("end").trust) == ("unspool", "partial")


def test_a_later_version_is_refused_by_name(tmp_path):
    with pytest.raises(
        unspool.UnspoolError, match="line 1: unspool log version 2 is not supported"
    ):
        opened(tmp_path, as_lines([{**header(), "unspool": 2}]) + FIRST)


def test_cut_arrays_and_archives_keep_their_whole_records(tmp_path):
    records = [header(), *(put(f"/k{number}", number) for number in range(3000))]
    array, archive = (
        json.dumps(records, indent=1).encode(),
        gzip.compress(as_lines(records).encode()),
    )
    for content in (array[: len(array) // 2], archive[: len(archive) // 2]):
        log, problems = opened(tmp_path, content)
        state = log.timeline().at("end").state
        assert len(state) > 1000
        assert state == {f"k{number}": number for number in range(len(state))}
        assert "error" in dict(map(reversed, problems))


def test_bytes_that_change_underneath_are_never_replayed(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MEMORY_BYTES", 0)
    path = write_lines(tmp_path / "t.jsonl", [header(), put("/a", 1)])
    timeline = unspool.open(path).timeline()
    write_lines(path, [header(), put("/a", 2)])
    with pytest.raises(
        unspool.UnspoolError, match=r"t\.jsonl:1: the file changed after it was read"
    ):
        timeline.at(1)


def test_damage_after_a_whole_record_says_where_it_starts(tmp_path):
    log, problems = opened(tmp_path, HEAD + FIRST.rstrip() + " oops\n")
    assert (problems, log.timeline().at("end").state) == ([(2, "error")], {"a": 1})
    assert "after a whole record, the rest is not valid JSON" in log.problems[0].message


def test_an_event_stream_saved_with_its_http_headers(tmp_path):
    headers = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
    log, problems = opened(tmp_path, f"{headers}data: {HEAD}\ndata: {FIRST}\n")
    assert (problems, log.timeline().at(1).state, log.timeline().step(1).line) == ([], {"a": 1}, 6)
