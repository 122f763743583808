import shutil

import pytest

import unspool
from formats.codex.rollout_lines import (
    CHILD,
    FORK,
    LEGACY,
    PARENT,
    conversation,
    count,
    fixture,
    meta,
    numbered,
    opened,
    said,
    typed,
    written,
)
from support import append_lines, as_lines


def base(thread_id, ordinal):
    return {"history_base": {"thread_id": thread_id, "end_ordinal_exclusive": ordinal}}


def texts(timeline):
    return [text for _, text in conversation(timeline)]


def test_a_named_session_brings_its_sub_agents_and_nothing_else():
    log = unspool.open(fixture(PARENT))
    assert {name: each.parent for name, each in log.timelines.items()} == {
        PARENT: None,
        CHILD: PARENT,
    }


def test_sub_agents_of_later_days_and_their_own_are_found(tmp_path):
    def spawned(thread_id, parent):
        return [
            meta(thread_id, source={"subagent": {"thread_spawn": {"parent_thread_id": parent}}})
        ]

    path = written(tmp_path / "2020/01/31", [meta()])
    written(tmp_path / "2020/02/03", spawned(CHILD, PARENT))
    written(tmp_path / "2020/02/03", spawned(FORK, CHILD))
    written(tmp_path / "2020/02/03", spawned(LEGACY, "a stranger"))
    assert list(unspool.open(path).timelines) == [PARENT, CHILD, FORK]


def test_what_a_sub_agent_inherits_is_context_and_not_counted():
    agent = unspool.open(fixture(CHILD)).timeline()
    assert (agent.id, agent.origin, agent.title) == (
        CHILD,
        None,
        "Skipper: Check the Sunday sailings.",
    )
    assert [each.content for each in agent.context] == [
        "The last ferry leaves at 24:15. Mend that."
    ]
    assert texts(agent) == ["Check the Sunday sailings.", "None runs past midnight."]
    assert agent.at("end").run.prompt_tokens == 70


def test_a_native_fork_has_its_parents_steps_and_only_its_own_tokens():
    parent, fork = (unspool.open(fixture(each)).timeline() for each in (PARENT, FORK))
    assert fork.origin.brief() == {"thread": PARENT, "step": 18, "kind": "fork"}
    for step in range(1, 19):
        assert fork.step(step).record == parent.step(step).record
        assert fork.at(step).messages == parent.at(step).messages
    assert fork.at("end").state == parent.at(18).state
    assert texts(fork)[-3:] == ["It now leaves at 00:15.", "Write it as 0:15 instead.", "Done."]
    assert fork.at("end").run.prompt_tokens == 400


def test_a_fork_without_its_parent_is_partial(tmp_path):
    log = unspool.open(shutil.copy(fixture(FORK), tmp_path))
    frame = log.timeline().at("end")
    assert (frame.trust, len(frame.messages), frame.run.prompt_tokens) == ("partial", 2, 400)
    (problem,) = log.problems
    assert problem.line == 1
    assert f"parent thread {PARENT} is missing" in problem.message


@pytest.mark.parametrize("place", ["sessions/2026/03/01", "archived_sessions", "renamed"])
def test_the_parent_is_found_where_codex_or_a_user_put_it(tmp_path, place):
    folder = tmp_path / "sessions/2026/03/02"
    folder.mkdir(parents=True)
    (tmp_path / place).mkdir(parents=True)
    copy = folder / "before.txt" if place == "renamed" else tmp_path / place / fixture(PARENT).name
    copy.write_bytes(fixture(PARENT).read_bytes().replace(b"\n", b"\r\n"))
    fork = unspool.open(shutil.copy(fixture(FORK), folder)).timeline()
    assert (fork.at("end").trust, fork.origin.step) == ("exact", 18)


def test_a_fork_of_a_fork_and_of_a_parent_without_ordinals(tmp_path):
    start = [meta(), *typed("one")]
    written(tmp_path, [*start, said("assistant", "not inherited")])
    by_bytes = {"thread_id": PARENT, "end_byte_offset": len(as_lines(start))}
    written(
        tmp_path, numbered([meta(CHILD, history_base=by_bytes), *typed("two"), *typed("no")], 3)
    )
    last = opened(tmp_path, numbered([meta(FORK, **base(CHILD, 6)), *typed("three")], 6)).timeline()
    assert texts(last) == ["one", "two", "three"]
    assert last.origin.brief() == {"thread": CHILD, "step": 2, "kind": "fork"}


@pytest.mark.parametrize(
    ("parent", "cause"),
    [
        ([meta(**base(FORK, 3)), *typed("one"), *typed("two")], "in a loop"),
        ([meta(), *typed("one")], "it ends before ordinal 4"),
    ],
)
def test_a_parent_that_loops_or_is_cut_short_is_reported(tmp_path, parent, cause):
    written(tmp_path, numbered(parent))
    log = opened(tmp_path, numbered([meta(FORK, **base(PARENT, 5)), *typed("own")], 5))
    assert [cause in problem.message for problem in log.problems] == [True]
    assert texts(log.timeline())[0] == "one"
    assert log.timeline().at("end").trust == "partial"


def test_an_id_is_never_a_path(tmp_path):
    outside = written(tmp_path, numbered([meta(), *typed("private")]))
    for thread_id in (f"../{outside.name}", str(outside), "*"):
        log = opened(
            tmp_path / "in", numbered([meta(FORK, **base(thread_id, 3)), *typed("own")], 3)
        )
        assert texts(log.timeline()) == ["own"]


def test_damage_in_the_parent_is_reported_with_its_file(tmp_path):
    parent = written(tmp_path, numbered([meta(), *typed("one")]))
    parent.write_text(parent.read_text() + "{broken\n" + as_lines(numbered(typed("two"), 4)))
    log = opened(tmp_path, numbered([meta(FORK, **base(PARENT, 6)), *typed("own")], 6))
    assert [(each.file, each.line) for each in log.problems] == [(str(parent), 4)]
    assert texts(log.timeline()) == ["one", "two", "own"]


def test_a_legacy_fork_does_not_count_the_lines_that_it_copied(tmp_path):
    copied = [meta(), *typed("one"), said("assistant", "a"), count(100, 110)]
    lines = [meta(FORK, forked_from_id=PARENT), *copied, *typed("two"), count(7, 127)]
    (warning,) = opened(tmp_path, lines).problems
    assert "counted here too" in warning.message
    written(tmp_path, copied)
    log = opened(tmp_path, lines)
    assert (texts(log.timeline()), log.problems) == (["one", "a", "two"], [])
    assert log.timeline().at("end").run.prompt_tokens == 7


def test_a_native_fork_is_followed_from_its_first_line(tmp_path, follow):
    written(tmp_path, numbered([meta(), *typed("one")]))
    path = written(tmp_path, numbered([meta(FORK, **base(PARENT, 3))], 3))
    following = follow(path)
    assert texts(following.log.timeline()) == ["one"]
    append_lines(path, numbered(typed("two"), 4))
    following.until(lambda: following.log.timeline().last_step == 2)
    assert texts(following.log.timeline()) == ["one", "two"]
