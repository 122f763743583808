"""What rewinds cost, counted in work, and that branches which share their steps lose nothing."""

from dataclasses import fields
from pathlib import Path
from unittest.mock import patch

import pytest

import unspool
from formats.claude_code.random_transcripts import random_lines
from formats.claude_code.transcript_lines import opened
from unspool.adapter import ThreadWriter
from unspool.formats.claude_code import ClaudeCode
from unspool.replay.branches import BranchHistory
from unspool.values import editor

TURNS, REWINDS = 200, 25


@pytest.fixture
def lines(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from transcripts import session_lines

    return list(session_lines(1, TURNS, REWINDS))


def test_rewinds_fold_little_again(tmp_path, lines):
    with patch.object(ClaudeCode, "fold", autospec=True, side_effect=ClaudeCode.fold) as fold:
        assert len(opened(tmp_path, lines).timelines) == REWINDS + 1
    assert fold.call_count < 1.3 * sum("uuid" in line for line in lines)


def test_a_step_is_held_once_until_its_branch_is_opened(tmp_path, lines):
    log = opened(tmp_path, lines)
    histories = [each.history for each in log.timelines.values()]
    assert not log.problems
    assert all(each.at("end").state["cwd"] for each in log.timelines.values())

    def held(holders, name):
        return sum(len(vars(each).get(name, ())) for each in holders)

    holders = [*histories, *(each.own for each in histories if type(each) is BranchHistory)]
    assert held(holders, "refs") == 1 + sum("uuid" in line for line in lines)
    assert held(holders, "hints") < len(lines)
    calls = sum("toolUseResult" in line for line in lines)
    assert held([each.index for each in holders], "calls") == calls


def by_copying(thread, step, id, last):
    branch = thread.branch(thread.last, id)
    thread.rebase(branch, step)
    branch.truncate(last)
    return branch


def everything(log):
    def whole(timeline):
        history = timeline.history
        names = [each.name for each in fields(history.index)]
        names += ["writes", "append_steps", "append_indexes", "calls_by_id"]
        frames = map(timeline.at, range(timeline.last_step + 1))
        return (
            (timeline.title, timeline.origin, history.refs, history.kinds, history.hints),
            [getattr(history.index, name) for name in names],
            [(each.state, each.messages, each.run, each.trust) for each in frames],
        )

    return log.problems, {name: whole(each) for name, each in log.timelines.items()}


@pytest.mark.parametrize("seed", range(25))
def test_shared_branches_equal_copied_ones(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(editor, "GROWING_LIST_LENGTH", 1)
    shared = opened(tmp_path, random_lines(seed))
    with (
        patch.object(ThreadWriter, "abandon", by_copying),
        patch.object(ThreadWriter, "expect_return"),
    ):
        copied = unspool.open(tmp_path)
    assert any(type(each.history) is BranchHistory for each in shared.timelines.values())
    assert everything(shared) == everything(copied)
