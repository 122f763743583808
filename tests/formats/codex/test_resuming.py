"""A reader that is saved and resumed after every line gives what one reader gives."""

import json
import random
from unittest.mock import patch

import pytest

import unspool
from formats.codex.rollout_lines import (
    CHILD,
    FORK,
    PARENT,
    call,
    count,
    event,
    line,
    meta,
    name_of,
    numbered,
    output,
    said,
    typed,
    usage_record,
    written,
)
from formats.codex.step_facts import file_events, flagged
from formats.codex.test_content import REFUSAL, RUNNING, exited, plan, shell
from support import append_lines, write_lines
from unspool.adapter import BadRecord
from unspool.adapter.testing import no_format_bugs
from unspool.formats.codex import FORMAT
from unspool.formats.codex.threads import ThreadReader


class Restarting:
    def __init__(self, context, restarts):
        self.reader, self.restarts = ThreadReader(context), restarts

    def __getattr__(self, name):
        return getattr(self.reader, name)

    def record(self, record, ref):
        self.reader.record(record, ref)
        # A fork is ready to be saved once it has a line of its own, and has caught up.
        list(self.reader.caught_up())
        if (saved := self.reader.save()) is not None:
            self.reader = ThreadReader(self.reader.context)
            self.reader.resume(json.loads(json.dumps(saved)))
            self.restarts.append(ref)


def everything(path):
    with no_format_bugs(), unspool.open(path) as log:
        return [str(each) for each in log.problems], {
            id: (
                (each.title, each.parent, each.parent_call, each.origin, each.context),
                [(step.kind, step.summary, step.error) for step in each.steps()],
                {
                    step: hint._replace(skipped=len(hint.skipped))
                    for step, hint in each.history.hints.items()
                },
                [(f.state, f.run) for f in map(each.at, range(each.last_step + 1))],
                each.at("end").messages,
                file_events(each),
                flagged(each, "bookkeeping"),
            )
            for id, each in log.timelines.items()
        }


def restarts_that_change_nothing(path):
    expected, restarts = everything(path), []
    with patch.object(FORMAT, "reader", lambda context: Restarting(context, restarts)):
        assert everything(path) == expected
    return len(restarts)


def random_lines(chance, length):
    def pieces():
        id, n = chance.choice("abc"), chance.randrange(1, 4)
        changes = {f"/f{n}": {"type": "delete", "content": "x\n"}}
        return [
            typed(f"Go {n}"),
            typed(f"Go {n}")[::-1],
            [said("user", f"Go {n}")],
            [said("user", "<some_tag>x</some_tag>"), event("user_message", message="<some_tag>")],
            [said("assistant", "Done")],
            [count(10 * n, 100 * n)],
            [usage_record(id, 10 * n)],
            [line("turn_context", model=id)],
            [event("task_started")],
            [event("thread_rolled_back", num_turns=1)],
            [plan(id, f"Sail {n}"), output(id, chance.choice([REFUSAL, "Plan updated"]))],
            [shell("cat a.py", id), output(id, RUNNING)],
            [call(id, "write_stdin", session_id=7), output(id, exited("x\n"))],
            [shell("rm a.py", id)],
            [output(id, exited(""))],
            [event("exec_command_end", call_id=id, command=["make"], exit_code=n - 1)],
            [event("exec_command_end", call_id="inner", command=["make"], exit_code=0)],
            [event("patch_apply_end", call_id=id, changes=changes)],
            [line("compacted", message="So far")],
        ]

    return [each for _ in range(length) for each in chance.choice(pieces())]


def base(ordinal):
    return {"history_base": {"thread_id": PARENT, "end_ordinal_exclusive": ordinal}}


@pytest.mark.parametrize("seed", range(25))
def test_random_histories_with_a_fork_a_sub_agent_and_a_revert(tmp_path, seed):
    chance = random.Random(seed)
    own, fork, child, reverted = (random_lines(chance, n) for n in (40, 15, 15, 15))
    written(tmp_path, numbered([meta(), *own]))
    written(tmp_path, numbered([meta(FORK, **base(20)), *fork], 20))
    header = meta(CHILD, parent_thread_id=PARENT, subagent_history_start_ordinal=8)
    written(tmp_path, numbered([header, *child]))
    name = name_of(f"{PARENT}_{PARENT[:-1]}f")
    write_lines(tmp_path / name, numbered([meta(**base(10)), *reverted], 10))
    assert restarts_that_change_nothing(tmp_path) == 4 + len([*own, *fork, *child, *reverted])


def test_a_fork_that_copied_its_parent_is_saved_once_the_copy_has_ended(tmp_path):
    copied = [*typed("Go"), said("assistant", "Done"), count(10, 20)]
    written(tmp_path, [meta(), *copied])
    own = [*typed("On"), said("assistant", "Again"), count(30, 60), *copied]
    path = written(tmp_path, [meta(FORK, forked_from_id=PARENT), *copied, *own])
    assert restarts_that_change_nothing(path) == 1 + len(copied)


@pytest.mark.parametrize("folder", ["samples", "more"])
def test_rollouts_that_codex_wrote(upstream, folder):
    assert restarts_that_change_nothing(upstream / "codex" / folder) > 500


def last_reader(path):
    readers = []

    def make(context):
        readers.append(ThreadReader(context))
        return readers[-1]

    with patch.object(FORMAT, "reader", make):
        unspool.open(path).timeline()
    return readers[-1]


def test_a_fork_is_not_resumed_if_what_it_read_of_its_parent_has_changed(tmp_path):
    parent = written(tmp_path, numbered([meta(), *typed("Go")]))
    fork = written(tmp_path, numbered([meta(FORK, **base(3)), *typed("On")], 3))
    reader = last_reader(fork)
    saved = reader.save()
    append_lines(parent, typed("More"))
    ThreadReader(reader.context).resume(saved)
    parent.write_text(parent.read_text().replace("Go", "No"))
    with pytest.raises(BadRecord, match=f"{parent.name}.* has changed"):
        ThreadReader(reader.context).resume(saved)
    parent.unlink()
    with pytest.raises(BadRecord, match=parent.name):
        ThreadReader(reader.context).resume(saved)
    assert last_reader(fork).save() is None
