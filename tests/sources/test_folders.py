import json
import uuid

import pytest

import unspool
from support import FIXTURES, header, put, write_lines
from unspool.adapter import CERTAIN
from unspool.formats import FORMAT_NAMES
from unspool.formats.unspool_log import UnspoolLog
from unspool.sources.folder import files_in
from unspool.sources.open_file import OpenFile
from unspool.sources.sample import growing_samples
from unspool.workspace.registry import all_formats


def test_a_folder_may_mix_every_format():
    formats = {timeline.format for timeline in unspool.open(FIXTURES).timelines.values()}
    assert formats == set(FORMAT_NAMES)


def test_files_that_are_no_log_are_passed_over(tmp_path):
    write_lines(tmp_path / "run.jsonl", [header(), put("/a", 1)])
    others = {
        "package.json": b'{"name": "x"}',
        "a.png": b"\x89PNG\0\0",
        "empty.jsonl": b"",
        "n.md": b"# hi",
    }
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "loop").symlink_to(tmp_path)
    log = unspool.open(tmp_path)
    assert (list(log.timelines), log.problems) == (["t"], [])


def test_choosing_a_thread(tmp_path):
    lines = [header("plan"), header("planner", parent="plan"), header("other", parent="plan")]
    log = unspool.open(write_lines(tmp_path / "run.jsonl", lines))
    assert [log.timeline(name).id for name in (None, "plan", "plann", "o")] == [
        "plan",
        "plan",
        "planner",
        "other",
    ]
    with pytest.raises(
        unspool.UnspoolError, match=r"several threads start with 'pl'.*plan, planner"
    ):
        log.timeline("pl")


def test_parent_links_in_a_circle_are_reported_and_survived(tmp_path):
    log = unspool.open(
        write_lines(tmp_path / "run.jsonl", [header("a", parent="b"), header("b", parent="a")])
    )
    assert [timeline.id for timeline, _ in log.workspace.catalog.tree()] == ["a", "b"]
    assert ["circle" in problem.message for problem in log.problems] == [True]


def test_a_thousand_transcripts_are_listed_and_read_only_when_needed(tmp_path):
    ids = [str(uuid.UUID(int=number)) for number in range(1, 1001)]
    for session in ids:
        said = {"role": "user", "content": f"task of {session}"}
        line = {
            "type": "user",
            "uuid": "u",
            "parentUuid": None,
            "sessionId": session,
            "message": said,
        }
        (tmp_path / f"{session}.jsonl").write_text(json.dumps(line) + "\n")
    log = unspool.open(tmp_path)

    def read():
        return sum(bool(log.workspace.bytes_read(each)) for each in log.timelines.values())

    assert (sorted(log.timelines), read()) == (ids, 0)
    assert log.timeline(ids[-1]).at("end").messages[0].content == f"task of {ids[-1]}"
    assert read() == 1


def test_in_a_folder_of_one_format_the_others_are_seldom_asked(tmp_path, monkeypatch):
    [session] = (FIXTURES / "claude-code").glob("*.jsonl")
    for number in range(40):
        id = str(uuid.UUID(int=number))
        (tmp_path / f"{id}.jsonl").write_text(session.read_text().replace(session.stem, id))
    write_lines(tmp_path / "z.jsonl", [header("last")])
    asked, detect = [], UnspoolLog.detect
    monkeypatch.setattr(UnspoolLog, "detect", lambda *given: asked.append(1) or detect(*given))
    assert unspool.open(tmp_path).timeline("last").format == "unspool"
    assert len(asked) < 30


def test_no_two_built_in_formats_are_certain_of_one_file():
    for path in files_in(FIXTURES):
        with OpenFile(path) as file:
            for sample in growing_samples(file, named=False):
                assert sum(each.detect(sample) >= CERTAIN for each in all_formats()) <= 1, path
