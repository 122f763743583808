import os

import pytest

import unspool
from support import append_lines, as_lines, header, put, replace_by_rename, write_lines


@pytest.fixture(params=["events", "polling alone"], autouse=True)
def noticing(request, monkeypatch, private_home):
    if request.param == "polling alone":
        monkeypatch.setenv("UNSPOOL_POLL", "1")


@pytest.fixture
def path(tmp_path):
    return write_lines(tmp_path / "run.jsonl", [{"i": 1}])


def states(timeline):
    return [step.record if step.kind != "marker" else step.summary for step in timeline.steps()]


def append_bytes(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_a_line_is_shown_once_it_is_whole(path, follow):
    followed = follow(path)
    append_bytes(path, b'{"t":"caf\xc3')
    followed.until(lambda: followed.log.problems)
    assert followed.log.timeline().last_step == 1
    append_bytes(path, b'\xa9"}\n')
    followed.until(lambda: not followed.log.problems)
    assert states(followed.log.timeline()) == [{"i": 1}, {"t": "café"}]


def test_a_whole_record_does_not_wait_for_its_newline(path, follow):
    followed = follow(path)
    append_bytes(path, b'{"i":2}')
    followed.until(lambda: followed.log.timeline().last_step == 2)
    append_bytes(path, b'\n{"i":3}\n')
    followed.until(lambda: followed.log.timeline().last_step == 3)
    assert [step.line for step in followed.log.timeline().steps()] == [1, 2, 3]


@pytest.mark.parametrize("opened", ["file", "folder"])
def test_rotation_drains_the_old_file_and_leaves_a_marker(path, follow, opened):
    followed = follow(path if opened == "file" else path.parent)
    append_lines(path, [{"i": 2}])
    path.rename(path.with_name("run.1.jsonl"))
    write_lines(path, [{"i": 3}])
    followed.until(lambda: followed.log.timeline().last_step == 4)
    assert states(followed.log.timeline()) == [{"i": 1}, {"i": 2}, "the file was rotated", {"i": 3}]
    assert len(followed.log.timelines) == 1


def test_records_lost_at_a_rotation_make_later_frames_uncertain(tmp_path, follow):
    path = write_lines(tmp_path / "run.jsonl", [header()])
    followed = follow(path)
    append_bytes(path, b'{"type":"patch","ops":[')
    path.rename(old := tmp_path / "old")
    write_lines(path, [put("/a", 1), {"type": "snapshot", "state": {}}])
    timeline = followed.log.timeline()
    followed.until(lambda: timeline.last_step == 4)
    assert [timeline.at(step).trust for step in (3, 4)] == ["uncertain", "exact"]
    append_lines(old, [put("/late", 1)])
    append_lines(path, [put("/b", 1)])
    followed.until(
        lambda: any("after it was rotated" in each.message for each in followed.log.problems)
    )


@pytest.mark.parametrize("count", [1, 50], ids=["shorter", "longer"])
def test_an_overwritten_file_starts_a_marked_new_run(tmp_path, follow, count):
    def adding(key):
        return [{"op": "add", "path": f"/{key}", "value": 1}]

    path = write_lines(tmp_path / "run.jsonl", map(adding, "abc"))
    followed = follow(path)
    old = followed.log.timeline()
    write_lines(path, [adding("new")] * count)
    followed.until(lambda: old.retired and followed.log.timeline().last_step == count)
    new = followed.log.timeline()
    assert (new.id, new.at("end").state) == ("run", {"new": 1})
    assert "overwritten" in new.step(0).summary
    assert (old.id, old.at("end").state) == ("run~overwritten", {"a": 1, "b": 1, "c": 1})


def test_an_overwrite_that_differs_only_in_the_middle_is_noticed(tmp_path, follow):
    lines = [header(), *(put("/n", number) for number in range(10_000))]
    path = write_lines(tmp_path / "run.jsonl", lines)
    followed = follow(path)
    lines[8001] = put("/m", 8000)
    replace_by_rename(path, as_lines(lines))
    followed.until(lambda: followed.log.timeline().at("end").state == {"n": 9999, "m": 8000})


def test_a_longer_copy_renamed_into_place_just_goes_on(path, follow):
    followed = follow(path)
    replace_by_rename(path, as_lines([{"i": 1}, {"i": 2}]))
    followed.until(lambda: followed.log.timeline().last_step == 2)
    assert list(followed.log.timelines) == ["run"]


def test_a_file_that_does_not_exist_yet(tmp_path, follow):
    followed = follow(tmp_path / "later" / "run.jsonl")
    (tmp_path / "later").mkdir()
    write_lines(tmp_path / "later" / "run.jsonl", [header(), put("/a", 1)])
    followed.until(lambda: followed.log.timelines and followed.log.timeline().last_step == 1)


def test_new_files_in_a_folder_and_its_new_subfolders(path, follow):
    followed = follow(path.parent)
    (path.parent / "deep").mkdir()
    (path.parent / "notes.txt").write_text("no log")
    write_lines(path.parent / "deep" / "b.jsonl", [header("run")])
    followed.until(lambda: len(followed.log.timelines) == 2)
    assert list(followed.log.timelines) == ["run", "run@deep/b.jsonl"]
    assert list(unspool.open(path.parent).timelines) == list(followed.log.timelines)


def test_a_link_is_followed_to_its_target(path, tmp_path_factory, follow):
    link = tmp_path_factory.mktemp("links") / "link.jsonl"
    link.symlink_to(path)
    followed = follow(link)
    append_lines(path, [{"i": 2}])
    followed.until(lambda: followed.log.timeline().last_step == 2)


def test_an_old_file_is_live_when_it_grows_and_not_while_it_is_first_read(tmp_path, follow):
    path = write_lines(tmp_path / "t.jsonl", [header(), *(put("/n", n) for n in range(3000))])
    os.utime(path, (0, 0))
    followed, marks = follow(), []
    followed.workspace.add(path)
    while followed.workspace.work():
        marks += map(followed.workspace.is_live, followed.log.timelines.values())
    assert len(marks) > 3 and not any(marks)
    append_lines(path, [put("/n", "new")])
    os.utime(path, (0, 0))
    followed.until(lambda: followed.workspace.is_live(followed.log.timeline()))


def test_a_shorter_copy_of_a_file_with_no_header_does_not_repeat_its_records(tmp_path, follow):
    lines = [put("/list", []), put("/list/-", 1), put("/list/-", 2)]
    path = write_lines(tmp_path / "run.jsonl", lines)
    followed = follow(path)
    old = followed.log.timeline()
    replace_by_rename(path, as_lines(lines[:2]))
    followed.until(lambda: old.retired)
    assert (old.last_step, followed.log.timeline().last_step) == (3, 2)


@pytest.mark.parametrize("has_empty_successor", [False, True])
def test_a_renamed_file_is_followed_until_another_takes_its_place(
    path, follow, has_empty_successor
):
    followed, renamed = follow(path), path.with_name("renamed")
    path.rename(renamed)
    if has_empty_successor:
        path.touch()
    for step in (2, 3, 4):
        append_lines(renamed, [{"i": step}])
        followed.until(lambda step=step: followed.log.timeline().last_step == step)
    assert states(followed.log.timeline())[-1] == {"i": 4}
