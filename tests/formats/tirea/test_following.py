"""A thread file that is rewritten while it is followed."""

import pytest

import unspool
from formats.tirea.builders import (
    line_of,
    message,
    outline,
    run_patch,
    run_record,
    run_value,
    save,
    save_run,
    stored,
    thread,
    write,
)
from support import canonical, replace_by_rename
from unspool.formats.tirea import FORMAT, thread_file

ASK, ANSWER = message("user", "ask", "r"), message("assistant", "answer", "r", 0)
STARTED = thread([ASK], [run_patch("r"), write("x", 1)], version=1)
DONE = {"x": 2, "__run": run_value("r", "done")}


class Watched:
    def __init__(self, path, following):
        self.path, self.following = path, following
        self.timeline = following.log.timeline()

    def becomes(self, value):
        steps = self.timeline.last_step
        replace_by_rename(self.path, stored(value))
        self.following.until(lambda: self.timeline.last_step != steps)
        return outline(self.timeline)[steps:]


@pytest.fixture
def watch(tmp_path, follow):
    def start(value):
        path = save(tmp_path, value)
        return Watched(path, follow(path))

    return start


def test_a_snapshot_erases_nothing_from_the_timeline(watch):
    watched = watch(STARTED)
    assert watched.becomes(thread([ASK], [run_patch("r", "done")], DONE, 2)) == ["snapshot", "p2"]
    timeline = watched.timeline
    assert [timeline.at(at).value("/x") for at in ("patch:1", "end")] == [1, 2]
    assert timeline.step(4).summary == "new base state; 2 patches erased from the file"
    assert timeline.at("end").run.status == "Completed"


def test_versions_that_were_missed_are_named_and_leave_a_partial_state(watch):
    watched = watch(STARTED)
    assert watched.becomes(thread([ASK, ANSWER], [], DONE, 4)) == ["answer", "snapshot"]
    assert [watched.timeline.at(step).trust for step in (3, 4, 5)] == ["exact", "partial", "exact"]
    assert watched.timeline.step(5).summary.endswith("2 versions not seen")


def test_order_is_a_guess_only_across_several_commits(watch):
    watched = watch(thread())
    watched.becomes(thread([ASK], [write("x")], version=1))
    watched.becomes(thread([ASK, ANSWER], [write("x"), write("y")], version=3))
    assert [bool(watched.timeline.step(at).inferred) for at in ("patch:0", "patch:1")] == [
        False,
        True,
    ]


def test_a_change_of_type_alone_is_a_change(watch):
    watched = watch(thread([], [write("x", 1)]))
    assert watched.becomes(thread([], [write("x", True)], version=1)) == ["snapshot", "p1"]
    assert watched.timeline.at("end").value("/x") is True


def test_a_rewrite_that_drops_messages(watch):
    watched = watch(thread([ASK, ANSWER], [write("x", 1)], version=5))
    other = message("assistant", "other")
    assert watched.becomes(thread([ASK, other], [], {"y": 1}, 0)) == ["restore", "other"]
    end = watched.timeline.at("end")
    assert ([each.content for each in end.messages], end.state) == (["ask", "other"], {"y": 1})
    assert watched.timeline.at(3).messages[-1].content == "answer"


def test_a_run_record_that_comes_later_gives_what_opening_gives(watch, tmp_path):
    watched = watch(STARTED)
    save_run(tmp_path, run_record("r", termination_code="error", input_tokens=9))
    watched.following.until(lambda: watched.timeline.at("end").run.status == "Failed")
    afresh = unspool.open(watched.path).timeline()
    assert watched.timeline.last_step == afresh.last_step == 3
    assert watched.timeline.at("end").run == afresh.at("end").run


def test_a_half_written_version_is_a_problem_until_it_is_whole(watch):
    watched = watch(STARTED)
    later = thread([ASK, ANSWER], STARTED["patches"], version=2)
    watched.path.write_text(stored(later)[:200])
    watched.following.until(lambda: watched.following.log.problems)
    assert watched.timeline.last_step == 3
    assert watched.becomes(later) == ["answer"]
    assert watched.following.log.problems == []


def test_a_first_version_that_was_half_written_is_read_again(tmp_path, follow):
    whole, path = thread([ASK, ANSWER], [write("x")], {"base": 1}), tmp_path / "t.json"
    path.write_text(stored(whole).partition("answer")[0])
    watched = Watched(path, follow(path))
    watched.becomes(whole)
    end = watched.timeline.at("end")
    assert outline(watched.timeline) == ["ask", "answer", "p0"]
    assert (canonical(end.state), end.trust) == (canonical({"base": 1, "x": True}), "exact")


def test_a_new_version_folds_and_locates_only_what_is_new(watch, monkeypatch):
    messages = [message("user", f"number {n}") for n in range(500)]
    patches = [write("n", n) for n in range(500)]
    watched, folded, fold = watch(thread(messages, patches)), [], FORMAT.fold

    def counting(doc, record, note):
        folded.append(record)
        return fold(doc, record, note)

    monkeypatch.setattr(watched.timeline.history, "_fold_record", counting)
    monkeypatch.setattr(thread_file, "read_document", lambda data: pytest.fail("parsed twice"))
    later = thread([*messages, ANSWER], [*patches, write("n", "last")], version=1)
    watched.becomes(later)
    assert folded == [ANSWER, write("n", "last")]
    assert watched.timeline.step("end").line == line_of(stored(later), '"last"') - 8
