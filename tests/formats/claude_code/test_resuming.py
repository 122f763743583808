"""A reader that is saved and resumed after every line reads what one reader does."""

import json
import shutil
from unittest.mock import patch

import pytest

import unspool
from formats.claude_code.random_transcripts import random_lines
from formats.claude_code.transcript_lines import FIXTURE, SESSION, prompt
from support import write_lines
from unspool.adapter import BadRecord
from unspool.adapter.testing import _Restarting, no_format_bugs
from unspool.formats.claude_code import FORMAT
from unspool.formats.claude_code.reader import TranscriptReader
from unspool.formats.claude_code.tree import Tree


@no_format_bugs()
def everything(path):
    with unspool.open(path) as log:
        return sorted(map(str, log.problems)), {
            name: (
                (each.title, each.origin, each.parent, each.parent_call, each.project),
                (list(each.steps()), each.history.hints, each.history.index),
                (each.at("end").state, each.at("end").messages, each.at("end").run),
            )
            for name, each in log.timelines.items()
        }


def assert_restarts_change_nothing(path):
    expected = everything(path)
    with (
        patch.object(FORMAT, "reader", lambda context: _Restarting(TranscriptReader, context)),
        patch.object(Tree, "resumed", wraps=Tree.resumed) as resumed,
    ):
        assert everything(path) == expected
    assert resumed.call_count > 10


@pytest.mark.parametrize("seed", range(25))
def test_random_transcripts(tmp_path, seed):
    assert_restarts_change_nothing(write_lines(tmp_path / FIXTURE.name, random_lines(seed)))


@pytest.mark.parametrize("folder", ["samples", "more"])
def test_real_transcripts(upstream, folder):
    assert_restarts_change_nothing(upstream / "claude-code" / folder)


def test_a_damaged_line_straight_after_resuming_is_a_step(tmp_path):
    path = write_lines(tmp_path / FIXTURE.name, random_lines(1))
    with path.open("a") as file:
        file.write('{"type": "user", "mess\n' + json.dumps(prompt("last", "n0")) + "\n")
    assert_restarts_change_nothing(path)


def test_no_tree_is_built_for_a_file_that_has_not_grown():
    reader = unspool.open(FIXTURE).timeline(SESSION).history.request_source
    saved, again = json.loads(json.dumps(reader.save())), TranscriptReader(reader.context)
    with patch.object(Tree, "resumed") as resumed:
        again.resume(saved)
        list(again.caught_up())
        assert again.save() == saved
    resumed.assert_not_called()


def test_a_sub_agent_is_not_resumed_once_its_description_has_changed(tmp_path):
    folder = shutil.copytree(FIXTURE.with_suffix("") / "subagents", tmp_path / "subagents")
    reader = unspool.open(folder / "agent-b7e21c0.jsonl").timeline().history.request_source
    saved = reader.save()
    TranscriptReader(reader.context).resume(saved)
    (folder / "agent-b7e21c0.meta.json").write_text('{"description": "Another task"}')
    with pytest.raises(BadRecord, match=r"meta\.json"):
        TranscriptReader(reader.context).resume(saved)
