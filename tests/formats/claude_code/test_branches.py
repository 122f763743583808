import json
import random

import pytest

import unspool
from formats.claude_code.transcript_lines import (
    FIXTURE,
    SESSION,
    attachment,
    opened,
    prompt,
    reply,
    result,
    texts,
    use,
)
from support import append_lines, write_lines


def threads(log):
    return {name.removeprefix(SESSION): texts(each) for name, each in log.timelines.items()}


def test_the_session_keeps_its_id_and_the_abandoned_branch_its_step_numbers():
    log = unspool.open(FIXTURE)
    live, left = log.timeline(), log.timeline(f"{SESSION}~u2")
    assert left.origin.brief() == {"thread": SESSION, "step": 13, "kind": "branch"}
    assert [each.step(13).line for each in (live, left)] == [15, 15]
    assert [each.step(14).record["uuid"] for each in (live, left)] == ["u3", "u2"]


def test_parallel_calls_are_no_branches_in_whatever_order_they_are_answered(tmp_path):
    lines = [prompt("u", None), use("a1", "u", "c1", id="m"), result("r1", "a1", "c1", "one")]
    lines += [use("a2", "a1", "c2", id="m"), use("a3", "a2", "c3", id="m")]
    lines += [result("r3", "a3", "c3", "three"), prompt("skill", "r3", isMeta=True)]
    lines += [attachment("t", "a2"), result("r2", "a2", "c2", "two"), reply("end", "r2")]
    log = opened(tmp_path, lines)
    assert threads(log) == {"": ["u", "", "one", "three", "skill", "two", "end"]}
    assert len(log.timeline().at("end").messages[1].tool_calls) == 3


def test_a_rewind_into_a_reply_keeps_all_its_blocks_and_results(tmp_path):
    lines = [prompt("u", None), use("a1", "u", "c1", id="m"), use("a2", "a1", "c2", id="m")]
    lines += [result("r1", "a1", "c1", "one"), prompt("old", "r1"), result("r2", "a2", "c2", "two")]
    assert threads(opened(tmp_path, [*lines, prompt("new", "a1")])) == {
        "": ["u", "", "one", "two", "new"],
        "~old": ["u", "", "one", "old", "two"],
    }


def test_lines_that_lead_up_to_the_new_prompt_go_with_it(tmp_path):
    lines = [prompt("u", None), reply("a", "u"), prompt("hint1", "a", isMeta=True)]
    lines += [prompt("old", "hint1"), prompt("hint2", "a", isMeta=True), prompt("new", "hint2")]
    assert threads(opened(tmp_path, lines)) == {
        "": ["u", "a", "hint2", "new"],
        "~hint1": ["u", "a", "hint1", "old"],
    }


def test_a_second_first_prompt_is_a_rewind_to_the_start(tmp_path):
    log = opened(tmp_path, [prompt("old", None), reply("a", "old"), prompt("new", None)])
    assert threads(log) == {"": ["new"], "~old": ["old", "a"]}
    assert log.timeline().at("end").run.total_usage["output_tokens"] == 10


def test_going_back_to_an_abandoned_branch_makes_it_live_again(tmp_path):
    lines = [prompt("u", None), reply("b", "u"), reply("c", "u"), prompt("d", "b")]
    assert threads(opened(tmp_path, lines)) == {"": ["u", "b", "d"], "~c": ["u", "c"]}


def test_replayed_lines_are_taken_once(tmp_path):
    first = [prompt("u", None), reply("a", "u", "hello", id="m")]
    again = [first[0], reply("a2", "u", "hello", id="m", out=0), prompt("v", "a2")]
    log = opened(tmp_path, first + again)
    assert (threads(log), log.problems) == ({"": ["u", "hello", "v"]}, [])
    assert log.timeline().at("end").run.total_usage["output_tokens"] == 10


def test_a_line_written_before_its_parent_is_put_after_it(tmp_path):
    lines = [prompt("u", None), result("r", "a", "c"), use("a", "u", "c"), reply("end", "r")]
    log = opened(tmp_path, lines)
    assert (threads(log), log.problems) == ({"": ["u", "", "ok", "end"]}, [])


@pytest.mark.parametrize(
    ("links", "cause"),
    [
        ({"a": None, "b": "gone", "c": "b"}, "parent gone is not among the earlier lines"),
        ({"a": None, "b": "c", "c": "b"}, "parent c leads back to it in a loop"),
        ({"a": None, "b": "b", "c": "b"}, "parent b leads back to it in a loop"),
    ],
)
def test_broken_links_are_reported_and_survived(tmp_path, links, cause):
    log = opened(tmp_path, [prompt(*link) for link in links.items()])
    assert threads(log) == {"": ["a", "b", "c"]}
    assert [(each.line, each.message) for each in log.problems] == [(2, f"the line's {cause}")]
    timeline = log.timeline()
    assert [timeline.at(step).trust for step in (1, 2, 3)] == ["exact", "partial", "partial"]
    assert cause in timeline.step(2).inferred


@pytest.mark.parametrize("seed", range(40))
def test_the_threads_are_the_paths_to_the_leaves_of_a_random_tree(tmp_path, seed):
    rng, parents, lines, replies = random.Random(seed), {}, [], 0
    for number in range(30):
        uuid, known = f"n{number}", [None, *parents]
        parents[uuid] = link = known[-1] if rng.random() < 0.6 else rng.choice(known)
        if rng.random() < 0.3:
            lines.append(attachment(f"before-{uuid}", link, text=uuid))
            link = f"before-{uuid}"
        lines.append(rng.choice([prompt, reply])(uuid, link))
        replies += lines[-1]["type"] == "assistant"

    def path(uuid):
        return [*path(parents[uuid]), uuid] if uuid else []

    log = opened(tmp_path, lines)
    leaves = parents.keys() - parents.values()
    assert sorted(threads(log).values()) == sorted(map(path, leaves))
    assert texts(log.timeline()) == path("n29")
    for timeline in log.timelines.values():
        records = [step.record for step in timeline.steps()]
        uuids = [None, *(record["uuid"] for record in records)]
        assert [record["parentUuid"] for record in records] == uuids[:-1]
    assert log.timeline().at("end").run.total_usage["output_tokens"] == 10 * replies
    for name, branch in log.timelines.items():
        if branch.origin:
            shared, above = branch.origin.step, log.timelines[branch.origin.thread]
            assert name == f"{SESSION}~{branch.step(shared + 1).record['uuid']}"
            assert branch.step(shared).line == above.step(shared).line


def test_following_a_line_at_a_time_gives_what_opening_gives(tmp_path, follow):
    first, *rest = map(json.loads, FIXTURE.read_text().splitlines())
    path = write_lines(tmp_path / FIXTURE.name, [first])
    following, held = follow(path), None
    for number, line in enumerate(rest, 2):
        append_lines(path, [line])
        following.until(lambda n=number: following.lines_read(path) == n)
        held = held or following.log.timelines.get(SESSION)

    def everything(log):
        frames = {name: each.at("end") for name, each in log.timelines.items()}
        return {
            name: (frame.timeline.title, list(frame.timeline.steps()), frame.messages, frame.run)
            for name, frame in frames.items()
        }

    assert everything(following.log) == everything(unspool.open(path))
    assert following.log.timeline() is held


@pytest.mark.parametrize("marks", [[{}, {}, {}], [{"requestId": each} for each in "abc"]])
def test_replies_that_share_an_id_are_counted_apart(tmp_path, marks):
    use = {"type": "tool_use", "id": "t", "name": "Bash", "input": {}}
    answer = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t"}]}
    lines = [
        prompt("u", None),
        reply("a", "u", use, id="same", stop="tool_use", **marks[0]),
        prompt("r", "a") | {"message": answer},
        reply("b", "r", id="same", **marks[1]),
        prompt("v", "b"),
        reply("c", "v", id="same", **marks[2]),
    ]
    end = opened(tmp_path, lines).timeline().at("end")
    assert (len(end.messages), end.run.iteration, end.run.total_usage["output_tokens"]) == (
        6,
        3,
        30,
    )


def test_a_reply_that_was_copied_from_another_session_is_not_counted(tmp_path):
    lines = [prompt("u", None), reply("a", "u", requestSessionId="earlier"), prompt("v", "a")]
    end = opened(tmp_path, [*lines, reply("b", "v", out=7)]).timeline().at("end")
    assert end.run.total_usage["output_tokens"] == 7
